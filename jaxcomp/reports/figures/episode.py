"""One episode of a sweep's best run, step by step."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxcomp.reports.cells import Results, finite
from jaxcomp.reports.sections import COLOURS, Plot, Section, Table, panels
from jaxcomp.sweeps.read.episode import MOST_STEPS, first_episode

TITLE = "One episode of the best run"
WIDEST = 12  # a vector with more entries than this is left out of the table


def sections(sweep: Results) -> Iterator[Section]:
    """One section if the sweep has a best run and that plays episodes, and else none."""
    if not sweep.ranking:
        return
    scores = sweep.ranking.sign * finite(sweep.table[sweep.ranking.metric])
    if not scores.count():
        return
    cell, seed = sweep.cells[scores.index[best := scores.argmax()]], int(sweep.table["seed"].iloc[best])
    try:
        steps = first_episode(sweep.trained, cell.values, seed)
    except Exception as error:  # the rest of a report needs neither weights nor the user's code
        yield Section(TITLE, [f"It cannot be played here. {error}"])
        return
    if not steps:
        return
    run = f"seed {seed}" + f" with {cell.label}" * bool(sweep.varied)
    caption = f"The first evaluation episode of {run}, up to {MOST_STEPS} steps."
    if "policy" in steps:
        caption += " Shading is each action's probability."
    if "inner_episode" in steps:
        caption += " Dotted lines part the inner episodes."
    table = _table(steps)
    yield Section(TITLE, [Plot("episode", caption, _figure(steps), table), Table("Its steps.", table, True)])


def _table(steps: Mapping[str, np.ndarray]) -> pd.DataFrame:
    columns: dict[str, Any] = {"time": np.arange(len(steps["reward"]))}
    for name, values in steps.items():
        if values.ndim == 1:
            columns[name] = values
        elif values[0].size <= WIDEST:
            columns |= {f"{name}_{i}": each for i, each in enumerate(values.reshape(len(values), -1).T)}
    return pd.DataFrame(columns)


def _figure(steps: Mapping[str, np.ndarray]) -> Any:
    names = [name for name in ("observation", "action", "reward", "value") if name in steps]
    figure, axes = panels(len(names), sharex=True)
    figure.set_size_inches(9, 0.5 + 1.4 * len(names))
    shading = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}
    starts = np.flatnonzero(np.diff(steps.get("inner_episode", [0])))
    for name, ax in zip(names, axes, strict=True):
        values = steps[name].reshape(len(steps[name]), -1).astype(float)
        if name == "observation":
            ax.imshow(values.T, cmap="Greys", **shading)
        elif name == "action" and "policy" in steps:
            ax.imshow(steps["policy"].reshape(len(values), -1).T, cmap="Blues", vmin=0, vmax=1.5, **shading)
            ax.plot(values, "o", color="black", ms=2.5)
        else:
            ax.plot(values, marker=".", lw=0.8, color=COLOURS[0] if values.shape[1] == 1 else None)
        if ax.images or steps[name].dtype.kind in "iu":
            ax.locator_params(axis="y", integer=True, min_n_ticks=1)
        for start in starts:
            ax.axvline(start + 0.5, color="grey", linestyle=":", lw=1)
        ax.set(ylabel=name)
    axes[-1].set(xlabel="time")
    return figure
