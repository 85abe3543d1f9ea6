"""How reward rises within a task, beside the reference agents on the same tasks."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcomp.reports import gap
from jaxcomp.reports.cells import Cell
from jaxcomp.reports.figures.layout import add_legend, panel_for_each
from jaxcomp.reports.sections import COLOURS, DASHES, Plot, Section
from jaxcomp.sweeps.read.adaptation import (
    EPISODES,
    FIRST_STEPS,
    MOST_SEEDS,
    Curves,
    Played,
    curves,
    play_references,
)

TITLE = "Adaptation within a task"
CAPTION = (
    f"The mean reward on each step up to {FIRST_STEPS:,}, over up to {EPISODES} evaluation episodes of up to "
    f"{MOST_SEEDS} seeds. Bands hold the middle 90% of the seeds. Each panel is one task, and its reference "
    "agents, in grey, play the episodes of its first cell. A diverged run counts as the worst of the "
    "panel's seeds."
)


class Task(NamedTuple):
    """The cells that play one task, and how its references play the episodes of the first."""

    agents: list[tuple[Cell, Curves]]
    references: dict[str, Played]


def sections(cells: Sequence[Cell], note: str = "") -> Iterator[Section]:
    """The curves, and then the totals beside the references'. Nothing if the agents play no episodes."""
    by_task, notes = defaultdict(list), []
    for sweep in dict.fromkeys(cell.sweep for cell in cells):
        own = [cell for cell in cells if cell.sweep is sweep]
        try:
            for cell, found in zip(own, curves(sweep.trained, [x.values for x in own]), strict=True):
                if found:
                    by_task[found.task].append((cell, found))
        except Exception as error:  # the rest of a report needs neither weights nor the user's code
            notes.append(f"{sweep.name or 'The sweep'} has no such curve here. {error}")
    tasks = [Task(agents, _references(agents)) for agents in by_task.values()]
    if tasks or notes:
        yield Section(TITLE, [*([_plot(tasks, cells, note)] if tasks else []), *notes])
    if panels := [_totals(task) for task in tasks if task.references]:
        yield gap.section(panels)


def _references(agents: list[tuple[Cell, Curves]]) -> dict[str, Played]:
    if not all(found.is_trained for _, found in agents):  # the references are among the cells
        return {}
    first = agents[0][1]
    return play_references(first.references, first.streams)


def _totals(task: Task) -> gap.Panel:
    agents = {
        cell.label: pd.Series(x.played.total, x.seeds, float).reindex([*x.seeds, *x.diverged])
        for cell, x in task.agents
    }
    seeds = task.agents[0][1].seeds
    return gap.Panel(agents, {name: pd.Series(x.total, seeds, float) for name, x in task.references.items()})


def _plot(tasks: list[Task], cells: Sequence[Cell], note: str) -> Plot:
    (figure, axes), handles, data = panel_for_each(list(enumerate(tasks, 1))), {}, []
    styles = dict(zip(cells, zip(COLOURS, DASHES, strict=True), strict=False))
    names = list(dict.fromkeys(name for task in tasks for name in task.references))
    for (panel, (agents, references)), ax in axes:
        worst = pd.concat([pd.DataFrame(found.played.rewards) for _, found in agents]).min().to_numpy()
        lines = []
        for cell, found in agents:
            stand_ins = [worst[: found.played.rewards.shape[1]]] * len(found.diverged)
            lines.append((cell.label, np.vstack([found.played.rewards, *stand_ins]), *styles[cell]))
        for name, played in references.items():
            lines.append((name, played.rewards, "grey", DASHES[names.index(name) % len(DASHES)]))
        for label, rewards, colour, dashes in lines:
            seeds = pd.DataFrame(rewards.astype(float))
            band = pd.DataFrame(
                {"mean": seeds.mean(), "5%": seeds.quantile(0.05), "95%": seeds.quantile(0.95)}
            )
            is_reference, time = colour == "grey", np.arange(len(band))
            style = {"linewidth": 1, "zorder": 1} if is_reference else {}
            (handles[label],) = ax.plot(time, band["mean"], color=colour, linestyle=dashes, **style)
            if not is_reference:
                ax.fill_between(time, band["5%"], band["95%"], color=colour, alpha=0.12, lw=0)
            data.append(band.assign(panel=panel, agent=label, time=time, seeds=seeds.count()))
        ax.set(xlabel="time", ylabel="reward")
        if len(axes) > 1:
            ax.set_title(textwrap.fill(f"The task of {agents[0][0].label}", 44), fontsize="medium")
    if len(axes) == 1:
        figure.set_figwidth(7)
    add_legend(figure, handles, len(cells))
    table = pd.concat(data)[["panel", "agent", "time", "seeds", "mean", "5%", "95%"]]
    return Plot("adaptation", CAPTION + note, figure, table)
