"""Intervals cover a known truth about 95% of the time, even with the few runs of a laptop."""

import numpy as np
import pytest

from jaxcomp.reports import stats


def coverage(estimate, truth):
    rng = np.random.default_rng(0)
    return np.mean([(found := estimate(rng)).low <= truth <= found.high for _ in range(200)])


@pytest.mark.parametrize("estimate", [stats.bounded_mean, stats.iqm])
def test_an_interval_of_the_fewest_runs_covers_the_truth(estimate):
    assert 0.9 <= coverage(lambda rng: estimate(rng.normal(size=stats.FEWEST_TO_COVER)), 0) < 1


@pytest.mark.parametrize("estimate", [stats.bounded_mean, stats.iqm])
@pytest.mark.parametrize("values", [[500, 500, 500, 499, 492.5], [0, 0, 0.01, 3], [0.2, 0.99], [0.1] * 3])
def test_an_interval_stays_among_the_runs(estimate, values):
    found = estimate([*values, np.nan])
    assert min(values) <= found.low <= found.value <= found.high <= max(values)
    assert (found.runs, found.diverged) == (len(values), 1)


def test_a_cut_leaves_the_rest_alone():
    assert stats.bounded_mean(range(30)) == stats.mean(range(30))
    assert stats.mean([1, 2, 3]).within(low=0) == pytest.approx((2, 0, 4.4841, 3, 0), abs=1e-4)
    assert stats.bounded_mean([0.5]).text() == "0.5" and stats.bounded_mean([]).text() == "no runs"


@pytest.mark.parametrize(("gap", "truth"), [(0, 0), (2, 0.5)])
def test_the_share_of_variance_recovers_a_known_one(gap, truth):
    def estimate(rng, runs=3):
        return stats.variance_share(list(rng.normal([[0], [gap]], size=(2, runs))))

    assert 0.9 <= coverage(estimate, truth) < 1
    assert estimate(np.random.default_rng(0), 2000)[:3] == pytest.approx((truth,) * 3, abs=0.04)


def test_groups_without_noise_have_a_share_of_variance():
    assert stats.variance_share([np.zeros(3), np.zeros(3)]).low == 0
    assert stats.variance_share([np.zeros(3), np.ones(3)])[:3] == pytest.approx((1, 1, 1), abs=1e-3)


def test_a_difference_of_shares_has_an_interval_even_without_hits():
    assert (
        coverage(lambda rng: stats.share_difference(rng.random(20) < 0.3, rng.random(6) < 0.1), 0.2) >= 0.95
    )
    none = stats.share_difference(np.zeros(7000), np.zeros(50_000))
    assert -1e-4 < none.low < 0 < none.high < 1e-3
    assert stats.share_difference([], [True]).text() == "no runs"


@pytest.mark.parametrize(
    ("ends", "text"),
    [
        ((2.9312, 2.881, 2.974), "2.93 [2.88, 2.97]"),
        ((1234.56, 1233.1, 1236.02), "1234.6 [1233.1, 1236.0]"),
        ((-4e-6, -7e-5, 8e-5), "0.00000 [-0.00007, 0.00008]"),
        ((2e-9, 1e-9, 3e-9), "2e-09 [1e-09, 3e-09]"),
        ((0.12345, -np.inf, np.inf), "0.123"),
    ],
)
def test_an_estimate_shows_the_digits_that_its_interval_bears(ends, text):
    assert stats.Estimate(*ends, runs=5).text() == text


def test_a_percentage_stays_within_a_hundred():
    assert stats.Estimate(0.9, 0.5, 1.3, runs=3).text(percent=True) == "90.0% [50.0%, 100.0%]"


def test_a_difference_has_welchs_interval_and_counts_diverged_runs():
    """With no spread in the second sample, Welch's interval is the first's own: 4.3027 standard errors."""
    found = stats.difference([1, 2, 3, np.nan], [0.0] * 9 + [np.inf])
    margin = 4.3027 / np.sqrt(3)
    assert found == pytest.approx((2, 2 - margin, 2 + margin, 3, 2), abs=1e-3)


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert stats.iqm([0, 1, 2, 4, 8, 16, 32, 64]).value == (2 + 4 + 8 + 16) / 4


def test_a_bootstrap_gives_the_same_interval_every_time():
    values = np.random.default_rng(0).normal(size=30)
    assert stats.iqm(values) == stats.iqm(values)


def test_the_share_of_variance_leaves_out_what_chance_explains():
    """The sums of squares are 13.5 between and 4 within, so chance explains a mean square of 1."""
    found = stats.variance_share([np.array([1.0, 2, 3]), np.array([4.0, 5, 6])])
    assert found.value == pytest.approx((13.5 - 1) / 17.5)
