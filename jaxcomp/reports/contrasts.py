"""One set of runs against another. Each is a series of a metric's values, indexed by seed."""

import numpy as np
import pandas as pd
from scipy import stats

from jaxcomp.reports.stats import Estimate


def difference(first: pd.Series, second: pd.Series) -> Estimate:
    """The mean of `first` less that of `second`, with Student's interval.

    Runs of one seed share their random draws, so they are paired. The interval is the paired one if all
    seeds are shared, Welch's if none is, and lies in between otherwise.
    """
    a, b = first.dropna().astype(float), second.dropna().astype(float)
    gap, runs = float(a.mean() - b.mean()), min(len(a), len(b))
    if runs < 2:
        return Estimate(gap, -np.inf, np.inf, runs)
    paired = a.align(b, join="inner")
    pairs = len(paired[0])
    varies = all(side.nunique() > 1 for side in paired)
    correlation = paired[0].corr(paired[1]) if varies else 0.0
    error_a, error_b = a.sem(), b.sem()
    covariance = correlation * error_a * error_b * pairs / np.sqrt(len(a) * len(b))
    variance = error_a**2 + error_b**2 - 2 * covariance
    if variance <= 0:
        return Estimate(gap, gap, gap, runs)
    welch = (error_a**2 + error_b**2) ** 2 / (error_a**4 / (len(a) - 1) + error_b**4 / (len(b) - 1))
    paired_share = 2 * pairs / (len(a) + len(b))
    freedom = paired_share * (pairs - 1) + (1 - paired_share) * welch
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(variance)
    # The metric's range may be no wider than this. The cut keeps 0 inside, so it never makes a finding.
    widest = max(a.max(), b.max()) - min(a.min(), b.min())
    return Estimate(gap, gap - margin, gap + margin, runs).within(-widest, widest)


def probability_higher(first: pd.Series, second: pd.Series) -> Estimate:
    """The probability that a run of `first` is above one of `second`. A tie counts half.

    Its variance is at most that of a share of as many trials as the smaller side has runs, whatever the two
    distributions. So it gets Wilson's interval for that share, which has a width even if every run wins.
    """
    a, b = first.dropna().to_numpy(float), np.sort(second.dropna().to_numpy(float))
    if not (runs := min(len(a), len(b))):
        return Estimate(np.nan, -np.inf, np.inf, 0)
    share = float((b.searchsorted(a, "left") + b.searchsorted(a, "right")).mean() / (2 * len(b)))
    if runs < 2:
        return Estimate(share, -np.inf, np.inf, runs)
    weight = stats.norm.ppf(0.975) ** 2 / runs
    centre = (share + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, centre - margin, centre + margin, runs).within(0, 1)
