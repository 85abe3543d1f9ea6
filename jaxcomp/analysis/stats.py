"""Estimates over runs, each with a 95% interval."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value and its 95% interval, from `runs` runs. A further `diverged` runs gave no number."""

    value: float
    low: float
    high: float
    runs: int
    diverged: int = 0

    def text(self, percent: bool = False) -> str:
        if not self.runs:
            return "no runs"
        show = "{:.1%}".format if percent else "{:.3g}".format
        if np.isinf(self.low):
            return show(self.value)
        return f"{show(self.value)} [{show(self.low)}, {show(self.high)}]"


def _finite(values: ArrayLike) -> tuple[np.ndarray, int]:
    array = np.asarray(values, float).ravel()
    finite = np.isfinite(array)
    return array[finite], int((~finite).sum())


def bootstrap(values: ArrayLike, statistic: Callable[..., np.ndarray]) -> Estimate:
    """A seeded percentile interval of `statistic(sample, axis=...)`. One run has no interval."""
    sample, diverged = _finite(values)
    value = float(statistic(sample, axis=-1)) if len(sample) else np.nan
    if len(sample) < 2:
        return Estimate(value, -np.inf, np.inf, len(sample), diverged)
    low, high = stats.bootstrap(
        (sample,), statistic, n_resamples=RESAMPLES, batch=100, method="percentile", rng=0
    ).confidence_interval
    return Estimate(value, float(low), float(high), len(sample), diverged)


def iqm(values: ArrayLike) -> Estimate:
    """The interquartile mean, with a bootstrap interval."""
    return bootstrap(values, lambda sample, axis: stats.trim_mean(sample, 0.25, axis=axis))


def mean(values: ArrayLike) -> Estimate:
    """The mean with Student's interval, which unlike the bootstrap's stays wide for a handful of runs."""
    sample, diverged = _finite(values)
    if len(sample) < 2:
        return bootstrap(values, np.mean)
    centre, half = float(sample.mean()), float(stats.t.ppf(0.975, len(sample) - 1) * stats.sem(sample))
    return Estimate(centre, centre - half, centre + half, len(sample), diverged)


def share(hits: ArrayLike) -> Estimate:
    """The share of true values, with the exact binomial interval. A diverged run is a miss."""
    sample = np.asarray(hits, bool).ravel()
    if not len(sample):
        return Estimate(np.nan, -np.inf, np.inf, 0)
    low, high = stats.binomtest(int(sample.sum()), len(sample)).proportion_ci()
    return Estimate(float(sample.mean()), low, high, len(sample))


def difference(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The mean of `first` less that of `second`, with Welch's interval. `runs` is the smaller count."""
    a, b = mean(first), mean(second)
    low, high = -np.inf, np.inf
    if min(a.runs, b.runs) > 1 and (a.low < a.high or b.low < b.high):
        low, high = stats.ttest_ind(
            _finite(first)[0], _finite(second)[0], equal_var=False
        ).confidence_interval()
    return Estimate(a.value - b.value, float(low), float(high), min(a.runs, b.runs), a.diverged + b.diverged)
