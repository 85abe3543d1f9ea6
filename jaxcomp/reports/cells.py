"""A sweep's results by cell, and their ranking. Importing it loads neither JAX nor Matplotlib."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcomp.sweeps.read.results import load, load_curves
from jaxcomp.sweeps.store.folder import Folder

if TYPE_CHECKING:
    from jaxcomp.sweeps.read.trained import TrainedFolder

ENVIRONMENT_STEPS = "environment_steps"
RANKING = (
    "Cells rank by how seldom their runs gave no finite {0}, then finished ones first, then by mean {0}."
)


class Scale(NamedTuple):
    """How to read a metric. `sign` is 1 if higher is better, -1 if lower is, and 0 if that is not known."""

    sign: int
    low: float
    high: float
    worst: float  # what a run without a finite value counts as; NaN if there is no worst

    def fill(self, values: pd.Series) -> pd.Series:
        return finite(values).fillna(self.worst)


@dataclass(frozen=True, eq=False)
class Cell:
    """The runs of one sweep that differ only in their seed. There may be none yet."""

    sweep: "Results"
    number: int
    values: Mapping[str, Any]

    @property
    def label(self) -> str:
        settings = self.sweep.label({key: self.values[key] for key in self.sweep.varied})
        return ": ".join(filter(None, [self.sweep.name, settings])) or "all runs"

    def rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Its part of a frame from `Results.by_cell`."""
        return frame.loc[self.number : self.number]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Its finished runs, indexed by seed."""
        return self.rows(self.sweep.table).set_index("seed")


class Results:
    """A sweep's cells in the order of its grid, and a `table` of their finished runs, indexed by cell.

    In a comparison, `name` tells it from the other sweeps, and `compared` lists them all.
    """

    def __init__(self, folder: str | os.PathLike[str], name: str = "") -> None:
        self.folder, self.name, self.compared = Folder(folder), name, [self]
        self.plan = plan = self.folder.plan()
        self._scales: dict[str, Scale] = {}
        self.axes = [key for key, values in plan.grid.items() if len(values) > 1]
        self.is_search = bool(plan.sampled) and not plan.is_tuning
        self.varied = [*self.axes, "sample", *plan.sampled] if self.is_search else self.axes
        self.levels = plan.grid | ({"sample": list(range(plan.samples[-1]))} if self.is_search else {})
        planned = [static | own for group, static in enumerate(plan.groups) for own in plan.cells(group)]
        frame = pd.DataFrame(planned, columns=plan.keys)
        order = self._codes(frame).argsort()
        self._planned = self._codes(frame)[order]  # a later rung lacks most combinations
        self.cells = [Cell(self, number, planned[index]) for number, index in enumerate(order)]
        self.settings = self.by_cell(frame)  # a row for each cell
        self.table = self.by_cell(load(folder))
        self.ranking = plan.ranking if plan.ranking and plan.ranking.metric in self.table else None
        self.metrics = self.metrics_of(self.table)
        self.finished = np.bincount(self.table.index, minlength=len(self.cells))
        requested = sum(span.size for span in self.folder.requested(plan)) // len(self.cells)
        self.seeds = max(requested, self.table["seed"].nunique())

    @cached_property
    def trained(self) -> "TrainedFolder":
        """One for all figures, since it finds out much by tracing."""
        from jaxcomp.sweeps.read.trained import TrainedFolder

        return TrainedFolder(self.folder.path)

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's place among all combinations of `levels`."""
        codes = np.zeros(len(frame), int)
        for key, values in self.levels.items():
            # A table holds a seed of "none" as NaN.
            listed = pd.Index([np.nan if value is None else value for value in values])
            codes = codes * len(values) + listed.get_indexer(frame[key].fillna(np.nan))
        return codes

    def by_cell(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rows of runs or curves, indexed and sorted by the number of their cell."""
        return frame.set_axis(self._planned.searchsorted(self._codes(frame))).sort_index(kind="stable")

    def metrics_of(self, frame: pd.DataFrame) -> list[str]:
        """That of the ranking comes first."""
        names = frame.columns.drop(["seed", "status", "step", *self.plan.keys], errors="ignore")
        return sorted(names, key=lambda name: not self.ranking or name != self.ranking.metric)

    @property
    def inner_episodes(self) -> list[str]:
        """The metrics that give each inner episode's return, in order."""
        return sorted(
            (x for x in self.metrics if re.fullmatch(r"return_[1-9]\d*", x)), key=lambda x: int(x[7:])
        )

    def listed(self, metrics: Sequence[str]) -> list[str]:
        """Those with panels of their own. Inner episodes share a figure, and steps are an axis."""
        elsewhere = {*self.inner_episodes, ENVIRONMENT_STEPS}
        return [*metrics[:1], *(name for name in metrics[1:] if name not in elsewhere)]

    def label(self, values: Mapping[str, Any]) -> str:
        return ", ".join(
            f"{key}={value:.3g}" if key in self.plan.sampled else f"{key}={text(value)}"
            for key, value in values.items()
        )

    @cached_property
    def curves(self) -> pd.DataFrame:
        curves = self.by_cell(load_curves(self.folder.path))
        # On its way to NaN a run passes through values that would flatten all other curves.
        curves[self.metrics] = curves[self.metrics].where(curves["status"] == "ok", axis=0)
        return curves

    def sign(self, metric: str) -> int:
        if self.plan.ranking and metric == self.plan.ranking.metric:
            return self.plan.ranking.sign
        return {"higher": 1, "lower": -1, None: 0}[self.plan.metric(metric).better]

    def scale(self, metric: str) -> Scale:
        """One for all the compared sweeps. The worst is the end of the declared range, or of the runs."""
        if metric not in self._scales:
            self._scales[metric] = self._scale(metric)
        return self._scales[metric]

    def _scale(self, metric: str) -> Scale:
        signs = {sweep.sign(metric) for sweep in self.compared} - {0}
        sign = signs.pop() if len(signs) == 1 else 0
        declared = [sweep.plan.metric(metric) for sweep in self.compared]
        seen = finite(pd.concat([sweep.table.get(metric, pd.Series(dtype=float)) for sweep in self.compared]))
        # Runs beyond a declared range show it to be wrong, and must not be cut to it.
        low = np.nanmin([seen.min(), *(each.low for each in declared)])
        high = np.nanmax([seen.max(), *(each.high for each in declared)])
        end, reached = {1: (low, seen.min()), -1: (high, seen.max()), 0: (np.nan, np.nan)}[sign]
        return Scale(sign, low, high, end if np.isfinite(end) else reached)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The metrics of `table`, with the worst in place of each value that is not finite."""
        return pd.DataFrame({name: self.scale(name).fill(self.table[name]) for name in self.metrics})

    @cached_property
    def means(self) -> pd.DataFrame:
        """Each cell's mean `scores`. NaN where no run gave a value."""
        has_value = finite(self.table[self.metrics]).groupby(level=0).count() > 0
        return self.scores.groupby(level=0).mean().where(has_value).reindex(range(len(self.cells)))

    @cached_property
    def places(self) -> pd.DataFrame:
        """For each cell, where the user listed its value of each key of `levels`."""
        places = np.unravel_index(self._planned, [len(values) for values in self.levels.values()])
        return pd.DataFrame(dict(zip(self.levels, places, strict=True)))

    def pool(self, metric: str, keys: Sequence[str]) -> pd.Series:
        """The means of the cells that may be pooled to show the effect of `keys`.

        Each level of `keys` must pool the same other settings, or the effect of those would pass for theirs.
        A level at which no run gave a value has no part in this.
        """
        means = self.means[metric]
        level = self.places.groupby(list(keys)).ngroup()
        others = (self.places * ~self.places.columns.isin(keys)).groupby(list(self.levels)).ngroup()
        levels = level[means.notna()].unique()
        means = means.fillna(self.scale(metric).worst)[level.isin(levels) & (self.finished > 0)].dropna()
        return means[means.groupby(others).transform("size") == len(levels)]

    def ranked(self, cells: Sequence[Cell]) -> list[Cell]:
        """Those with finished runs, from the best by `RANKING`. With no ranking they keep their order."""
        started = [cell for cell in cells if self.finished[cell.number]]
        if not self.ranking:
            return started
        scores = (self.ranking.sign * finite(self.table[self.ranking.metric])).groupby(level=0)
        lost, costs = (1 - scores.count() / scores.size()).to_dict(), (-scores.mean().fillna(0)).to_dict()
        # A mean of fewer runs has more room for luck.
        is_unfinished = self.finished < self.seeds
        return sorted(started, key=lambda x: (lost[x.number], is_unfinished[x.number], costs[x.number]))

    def choose(self, cells: Sequence[Cell], count: int) -> list[Cell]:
        """At most `count` cells: the best, or with no ranking an even spread over the grid."""
        if len(cells) <= count:
            return list(cells)
        ranked = self.ranked(cells)
        if self.ranking or len(ranked) <= count:
            return ranked[:count]
        return [ranked[round(index)] for index in np.linspace(0, len(ranked) - 1, count)]

    def picked(self, shown: Sequence[Cell]) -> Sequence[Cell]:
        """The cells from `choose`, if it took them from more for their results, which then flatter them."""
        return shown if self.ranking and len(shown) < len(self.cells) else ()

    def note(self, shown: Sequence[Cell]) -> str:
        """A caption's sentence on which cells `choose` gave, if it left any out."""
        if len(shown) == len(self.cells):
            return ""
        which = f"the best by {self.ranking.metric}" if self.ranking else "spread evenly over those with runs"
        return f" Shown are {len(shown)} of {len(self.cells):,} cells, {which}."


def rank_cells(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """The cells with finished runs, from the best: their keys, `runs`, `diverged` and each metric's mean.

    In a mean, a diverged run counts as the worst. The index is a cell's place in the grid, which is also the
    order if the sweep has no ranking.
    """
    sweep = Results(folder)
    counts = (sweep.table["status"] == "diverged").groupby(level=0).agg(runs="size", diverged="sum")
    table = pd.concat([sweep.settings, counts, sweep.means], axis=1, join="inner")
    return table.loc[[cell.number for cell in sweep.ranked(sweep.cells)]]


def finite(values: Any) -> Any:
    """A series or frame with NaN for infinities. An overflow is no score, whatever its sign."""
    return values.astype(float).replace([-np.inf, np.inf], np.nan)


def text(value: Any) -> str:
    """A setting's value, to the digits that training's single precision keeps."""
    return f"{value:.7g}" if isinstance(value, float) else str(value)
