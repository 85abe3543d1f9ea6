"""Regret by trial, for people and for models, as tables and as figures."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from jaxcomp.reports.figures.layout import add_legend, make_logarithmic, panel_for_each
from jaxcomp.reports.sections import COLOURS, DASHES, Plot
from jaxcomp.studies.bandits.people.reading import TASKS, TRIALS, Study
from jaxcomp.studies.bandits.people.regret import final_trials
from jaxcomp.studies.bandits.pool.files import ARMS, FOLDERS

CELL = ["rule", "curriculum"]
CONDITIONS = {True: "curriculum", False: "no curriculum"}
CELLS = [(rule, curriculum) for curriculum in CONDITIONS for rule in FOLDERS.values()]
PALETTE = (*COLOURS[:6], "#999999", "#8C510A", "#5E3C99")  # black is for people
MARKERS = "osD^vP*Xh"
REGRET_AXIS = {"ylabel": "Mean regret", "ylim": (0, None)}
TRIAL_AXES = {"xticks": range(1, TRIALS + 1), "xlabel": "Trial of the final sub-task", **REGRET_AXIS}


def summarise(
    frame: pd.DataFrame, by: list[str], column: str = "regret", level: float = 0.95
) -> pd.DataFrame:
    """The mean of `column` in each group, with Student's interval over the group's `n` rows."""
    groups = frame.groupby(by)[column]
    mean, n = groups.mean(), groups.count()
    margin = stats.t.ppf((1 + level) / 2, n - 1) * groups.sem()
    low = (mean - margin).clip(lower=0 if column == "regret" else None)
    return pd.DataFrame({column: mean, "low": low, "high": mean + margin, "n": n}).reset_index()


def people_curves(study: Study) -> pd.DataFrame:
    """Regret by trial on the last task and on all tasks. Each participant counts once."""
    final = final_trials(study)
    last = final[final.task == max([TASKS - 1, *final.task.unique()])]
    both = pd.concat([last.assign(tasks="last"), final.assign(tasks="all")])
    by = ["tasks", *CELL, "trial"]
    each = both.groupby([*by, "person"], as_index=False)[["regret", "chance"]].mean()
    return summarise(each, by).assign(chance=each.groupby(by).chance.mean().to_numpy())


def cell(frame: pd.DataFrame, rule: str, curriculum: bool) -> pd.DataFrame:
    return frame[(frame.rule == rule) & (frame.curriculum == curriculum)]


def _draw(
    ax: Any, curve: pd.DataFrame, x: str, label: str, style: int, y: str = "regret", **options: Any
) -> None:
    """One line with its intervals, if `curve` has any rows."""
    if curve.empty:
        return
    looks = {"color": PALETTE, "linestyle": DASHES, "marker": MARKERS}
    options = {name: values[style % len(values)] for name, values in looks.items()} | options
    errors = [(curve[y] - curve.low).fillna(0), (curve.high - curve[y]).fillna(0)]
    ax.errorbar(curve[x], curve[y], errors, label=label, markersize=4, capsize=2, **options)


def _cell_panels(frame: pd.DataFrame, **options: Any) -> tuple[Any, list[tuple[tuple[str, bool], Any]]]:
    """A titled panel for each rule and condition that `frame` has."""
    figure, axes = panel_for_each([key for key in CELLS if len(cell(frame, *key))], **options)
    for (rule, curriculum), ax in axes:
        ax.set_title(f"{rule.capitalize()}, {CONDITIONS[curriculum]}")
    return figure, axes


def _plot(name: str, caption: str, figure: Any, data: pd.DataFrame, **axes_settings: Any) -> Plot:
    """Finish every panel alike, and put one legend below them all."""
    handles: dict[str, Any] = {}
    for ax in figure.axes:
        ax.set(**axes_settings)
        handles |= {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    add_legend(figure, handles)
    return Plot(name, caption, figure, data)


def figure_3(curves: pd.DataFrame) -> Plot:
    """The paper's Figure 3 c and d, which show the last task, above the same for all tasks."""
    figure, axes = panel_for_each(list(product(("last", "all"), FOLDERS.values())), sharey=True)
    for (tasks, rule), ax in axes:
        shown = curves[(curves.tasks == tasks) & (curves.rule == rule)]
        for style, (curriculum, label) in enumerate(CONDITIONS.items()):
            _draw(ax, cell(shown, rule, curriculum), "trial", label, style)
        if len(shown):
            ax.axhline(np.average(shown.chance, weights=shown.n), color="grey", linestyle=":", label="chance")
        else:
            ax.text(0.5, 0.5, "no participants", transform=ax.transAxes, ha="center")
        ax.set_title(f"{rule.capitalize()}, {'last task' if tasks == 'last' else 'all tasks'}")
    caption = "People's regret, with 95% intervals over participants."
    return _plot("people-regret", caption, figure, curves, **TRIAL_AXES)


def models_figure(people: pd.DataFrame, models: pd.DataFrame, names: list[str]) -> Plot:
    """People (all tasks) beside models. A model's place in `names` gives its style."""
    figure, axes = _cell_panels(models, sharey=True)
    for key, ax in axes:
        for name, curve in cell(models, *key).groupby("model"):
            _draw(ax, curve, "trial", name, names.index(name))
        _draw(ax, cell(people, *key), "trial", "people", 0, color="black", linewidth=2.5)
    caption = (
        "People and models on the same reward functions, with 95% intervals over participants or runs. "
        "A model with variants, such as budgets, is shown at the one nearest to people, with no interval."
    )
    data = pd.concat([models, people.assign(model="people")])
    return _plot("people-and-models", caption, figure, data, **TRIAL_AXES)


def likelihood_figure(ranking: pd.DataFrame) -> Plot:
    figure, axes = _cell_panels(ranking, sharex=True)
    for key, ax in axes:
        rows = cell(ranking, *key)[::-1]
        margins = (rows.high - rows.log_likelihood).fillna(0)
        ax.errorbar(rows.log_likelihood, range(len(rows)), xerr=margins, fmt="o")
        ax.set_yticks(range(len(rows)), rows.model)
        ax.axvline(-np.log(ARMS), color="grey", linestyle=":")
    caption = "Held-out fit to choices, with simultaneous 95% intervals over people. Chance is dotted."
    return _plot("people-likelihood", caption, figure, ranking, xlabel="Held-out log-likelihood a choice")


def budget_figure(people: pd.DataFrame, bounded: pd.DataFrame, names: list[str]) -> Plot:
    """Mean regret against the budget, with people's as a band. `people` has one row a cell."""
    figure, axes = _cell_panels(bounded, sharey=True)
    for key, ax in axes:
        make_logarithmic(ax.xaxis)
        for name, curve in cell(bounded, *key).groupby("model"):
            _draw(ax, curve, "budget", name, names.index(name))
        for row in cell(people, *key).itertuples():
            ax.axhline(row.regret, color="black", linestyle="--", label="people")
            ax.axhspan(row.low, row.high, color="black", alpha=0.15, linewidth=0)
    caption = "Regret against the weights' description length, with 95% intervals over runs or participants."
    data = pd.concat([bounded, people.assign(model="people")])
    return _plot("people-budget", caption, figure, data, xlabel="Budget (nats)", **REGRET_AXIS)


def budget_fit_figure(fits: pd.DataFrame, names: list[str]) -> Plot:
    """How much better than its rival a bounded agent predicts people, against its budget."""
    figure, axes = _cell_panels(fits, sharey=True)
    for key, ax in axes:
        make_logarithmic(ax.xaxis)
        for name, curve in cell(fits, *key).groupby("model"):
            _draw(ax, curve, "budget", name, names.index(name), y="gain")
        ax.axhline(0, color="black", linestyle="--", label="the best model with no budget")
    caption = "Held-out fit to choices with one budget for everyone, with paired 95% intervals over people."
    return _plot(
        "people-budget-fit", caption, figure, fits, xlabel="Budget (nats)", ylabel="Gain (nats a choice)"
    )
