"""The report of any one sweep."""

import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcomp.reports import stats
from jaxcomp.reports.page import write_page
from jaxcomp.reports.sections import COLOURS, Plot, Section, Table, panels
from jaxcomp.sweeps import checkpoints
from jaxcomp.sweeps.plan import Plan
from jaxcomp.sweeps.results import load, load_curves
from jaxcomp.sweeps.status import status
from jaxcomp.sweeps.store import Folder

BEST_RUNS = 10
SHOWN = len(COLOURS)  # grid cells in one figure
Cells = list[tuple[str, pd.DataFrame]]


def report(folder: Path) -> Path:
    plan, table = Folder(folder).plan(), load(folder)
    config = {**plan.parts, **plan.settings, **plan.grid}
    listed = pd.DataFrame({"key": list(config), "value": [str(value) for value in config.values()]})
    # A user's names and values are text, even with dollar signs in them.
    with matplotlib.rc_context({"text.parse_math": False}):
        sections = _sections(plan, table, load_curves(folder)) if len(table) else []
        if len(saved := checkpoints.curves(Folder(folder))):
            sections.append(Section("Unfinished runs", [_curves("unfinished", plan, saved, "as last saved")]))
        sections.append(Section("Config", [Table("A list is an axis of the grid.", listed)]))
        return write_page(folder, plan.experiment, status(folder), sections)


def _sections(plan: Plan, table: pd.DataFrame, curves: pd.DataFrame) -> list[Section]:
    keys, metrics, cells = _varied(plan), _metrics(plan, table), _cells(plan, table)
    spread = Plot(
        "distribution", f"Final values over seeds.{_only(cells)}", _histograms(cells[:SHOWN], metrics)
    )
    sections = [Section("Results", [_summary(cells, metrics), spread])]
    # On its way to NaN a run passes through values that would flatten all other curves.
    healthy = curves[curves["status"] == "ok"]
    if healthy["step"].nunique() > 1:
        sections.append(Section("Curves", [_curves("curves", plan, healthy, "that did not diverge")]))
    if keys:
        caption = (
            "The mean at each value of {}, pooled over the rest of the grid, with its bootstrap interval. "
            "Diverged runs are left out."
        )
        effects = [Plot(f"effect-{key}", caption.format(key), _effect(table, key, metrics)) for key in keys]
        sections.append(Section("Effects of the grid", effects))
    return [*sections, Section("Best runs", _best(table, metrics, plan.settings["best_by"]))]


def _varied(plan: Plan) -> list[str]:
    return [key for key, values in plan.grid.items() if len(values) > 1]


def _metrics(plan: Plan, frame: pd.DataFrame) -> list[str]:
    return [column for column in frame if column not in ("seed", "status", "step", *plan.grid)]


def _only(cells: Cells) -> str:
    return f" The first {SHOWN} of {len(cells)} grid cells are shown." if len(cells) > SHOWN else ""


def _cells(plan: Plan, frame: pd.DataFrame) -> Cells:
    if not (keys := _varied(plan)):
        return [("all runs", frame)]
    return [
        (", ".join(f"{key}={value}" for key, value in zip(keys, values, strict=True)), runs)
        for values, runs in frame.groupby(keys, dropna=False)
    ]


def _summary(cells: Cells, metrics: list[str]) -> Table:
    rows = [
        {
            "metric": metric,
            "cell": label,
            "runs": len(runs),
            "diverged": (runs["status"] == "diverged").sum(),
            "no value": ((runs["status"] == "ok") & runs[metric].isna()).sum(),
            "mean": stats.bootstrap(runs[metric], np.mean).text(),
            "interquartile mean": stats.iqm(runs[metric]).text(),
        }
        for metric in metrics
        for label, runs in cells
    ]
    table = pd.DataFrame(rows)
    if not table["no value"].any():
        del table["no value"]
    return Table("Over the runs that gave a value, with 95% bootstrap intervals.", table)


def _panels(metrics: list[str]) -> tuple[Figure, list[tuple[str, Any]]]:
    figure, axes = panels(math.ceil(len(metrics) / 3), min(len(metrics), 3))
    for ax in axes[len(metrics) :]:
        ax.remove()
    for ax in axes:
        ax.locator_params(axis="x", nbins=4)  # or long numbers overprint
    return figure, list(zip(metrics, axes, strict=False))


def _with_legend(figure: Figure, cells: Cells) -> Figure:
    if len(cells) > 1:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _histograms(cells: Cells, metrics: list[str]) -> Figure:
    figure, axes = _panels(metrics)
    for metric, ax in axes:
        values = [runs[metric].dropna().to_numpy(float) for _, runs in cells]
        pooled = np.concatenate(values)
        low, high = (pooled.min(), pooled.max()) if len(pooled) else (0, 1)
        margin = 0 if low < high else abs(low) / 100 or 0.5
        edges = np.linspace(low - margin, high + margin, 21)
        for (label, _), each in zip(cells, values, strict=True):
            counts = np.histogram(each, edges)[0]
            ax.plot(edges.repeat(2), [0, *counts.repeat(2), 0], label=label)
        ax.set(xlabel=metric, ylabel="runs")
    return _with_legend(figure, cells)


def _curves(name: str, plan: Plan, curves: pd.DataFrame, which: str) -> Plot:
    cells, (figure, axes) = _cells(plan, curves), _panels(_metrics(plan, curves))
    for metric, ax in axes:
        for label, runs in cells[:SHOWN]:
            bands = runs.groupby("step")[metric].quantile([0.05, 0.25, 0.5, 0.75, 0.95]).unstack()
            (line,) = ax.plot(bands[0.5], label=label, marker="o" if len(bands) == 1 else None)
            for low, high in ((0.05, 0.95), (0.25, 0.75)):
                ax.fill_between(
                    bands.index, bands[low], bands[high], color=line.get_color(), alpha=0.15, lw=0
                )
        ax.set(xlabel="step", ylabel=metric)
    caption = f"The median of the runs {which}, with bands for the middle 50% and 90% of them.{_only(cells)}"
    return Plot(name, caption, _with_legend(figure, cells))


def _effect(table: pd.DataFrame, key: str, metrics: list[str]) -> Figure:
    figure, axes = _panels(metrics)
    for metric, ax in axes:
        for value, runs in table.groupby(key, dropna=False):
            mean = stats.bootstrap(runs[metric], np.mean)
            ax.plot([str(value)], [mean.value], "o", color=COLOURS[0])
            ax.plot([str(value)] * 2, [mean.low, mean.high], "-", color=COLOURS[0])
        ax.set(xlabel=key, ylabel=metric)
        ax.margins(x=0.2)
    return figure


def _best(table: pd.DataFrame, metrics: list[str], best_by: str) -> list[Table | str]:
    metric = best_by.removeprefix("-") or metrics[0]
    ranked = table.dropna(subset=metric).sort_values(metric, ascending=best_by.startswith("-"))
    if ranked.empty:
        return [f"No run has a value of {metric}." if any(table["status"] == "ok") else "Every run diverged."]
    if best_by:
        return [
            Table(f"The {'lowest' if best_by.startswith('-') else 'highest'} {metric}.", ranked[:BEST_RUNS])
        ]
    ends = ranked.drop(ranked.index[BEST_RUNS // 2 : -BEST_RUNS // 2])
    return [Table(f"The highest and lowest {metric}, since `best_by` does not say what is best.", ends)]
