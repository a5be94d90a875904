"""A quick sample of benchmarks/coverage_of_intervals.py, and the exact rate for two groups."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage_of_intervals import CASES, FAIL_AS_OBSERVED, just_over, pass_share, simulate
from fairness_lib.audit.intervals import Estimates, differences, ratios, wilson, z_of

REPEATS = 60
# Chance takes a true 5% beyond this once in 350 samples.
MOST_WRONG = 8


@pytest.mark.parametrize("contrast", [differences, ratios])
@pytest.mark.parametrize("sizes", [(50, 50), (50, 1000), (1000, 50), (400, 400)])
def test_enumerated_wrong_passes_stay_under_five_percent(sizes, contrast):
    """Every possible count of the two groups is laid out as a group of its own."""
    counts = [np.arange(size + 1) for size in sizes]
    trials = np.repeat(sizes, np.add(sizes, 1))
    rates = np.concatenate(counts) / trials
    high = contrast(Estimates("", rates, lambda z: wilson(rates, trials, z))).bounds(z_of(0.95))[1]
    passes = high[: sizes[0] + 1, sizes[0] + 1 :] <= (0.1 if contrast is differences else 0.2)
    assert passes.any()
    for higher in np.linspace(0.11, 1, 90):
        lower = higher - 0.105 if contrast is differences else higher * 0.795
        chances = [stats.binom.pmf(k, n, p) for k, n, p in zip(counts, sizes, (higher, lower), strict=True)]
        assert chances[0] @ passes @ chances[1] <= 0.05


@pytest.mark.parametrize("groups", [2, 4, 8])
@pytest.mark.parametrize("size", [50, 1000, 50_000])
def test_a_gap_just_over_the_limit_seldom_passes(size, groups):
    assert pass_share(just_over(groups, 0.2), size, 300) <= 0.05


def test_a_fair_model_usually_passes_with_eight_groups():
    assert pass_share([0.5] * 8, 1000, 600) >= 0.85


@pytest.mark.parametrize("name", CASES)
def test_no_interval_gives_many_wrong_verdicts(name):
    verdicts = simulate(CASES[name], 100 if "30 features" in name else 400, REPEATS)
    assert verdicts["pass"] <= MOST_WRONG
    assert verdicts["fail"] <= MOST_WRONG or name in FAIL_AS_OBSERVED
