"""The threshold solver against brute force."""

from itertools import product

import numpy as np
import pytest

from fairness_lib import Rule
from fairness_lib.mitigation.search.solvers import CutoffCurve, solve

DEFINITIONS = {
    "demographic_parity": lambda d, y: [d.mean()],
    "equal_opportunity": lambda d, y: [d[y].mean()],
    "false_positive_rate": lambda d, y: [d[~y].mean()],
    "equalized_odds": lambda d, y: [d[y].mean(), d[~y].mean()],
    "predictive_parity": lambda d, y: [y[d].mean() if d.any() else np.nan],
    "accuracy": lambda d, y: [(d == y).mean()],
    "f1": lambda d, y: [2 * (d & y).sum() / (d.sum() + y.sum())],
}


def holds(rule, rates):
    high, low = np.max(rates, axis=0), np.min(rates, axis=0)
    within = high - low <= rule.limit + 1e-12 if rule.min_ratio is None else rule.limit * high <= low + 1e-12
    return within.all() and low[0] >= (rule.min_rate or 0)


@pytest.mark.parametrize("metric", DEFINITIONS)
@pytest.mark.parametrize("limit", [{"max_gap": 0.1}, {"min_ratio": 0.8}, {"max_gap": 0.2, "min_rate": 0.55}])
def test_solver_equals_brute_force(metric, limit):
    rule = Rule(metric, by=["g"], **limit)
    for seed in range(6):
        random, groups = np.random.default_rng(seed), []
        for shift in random.normal(size=2 + seed % 2):
            labels = np.r_[True, False, random.random(random.integers(8, 20)) < 0.5]
            groups.append((np.round(labels + shift + random.normal(size=len(labels))), labels))

        def outcome(scores, labels, cutoff):
            return ((scores >= cutoff) == labels).sum(), DEFINITIONS[metric](scores >= cutoff, labels)

        options = [[outcome(s, y, cutoff) for cutoff in [*np.unique(s), np.inf]] for s, y in groups]
        totals = [
            sum(o[0] for o in choice) for choice in product(*options) if holds(rule, [o[1] for o in choice])
        ]
        curves = [CutoffCurve.of(s, y, np.ones(len(y)), 2.0 * y - 1) for s, y in groups]
        cutoffs = solve(curves, [rule], [[np.zeros(len(groups))] * len(rule.rates)])
        if not totals:
            assert cutoffs is None
            continue
        found = [outcome(s, y, cutoff) for (s, y), cutoff in zip(groups, cutoffs, strict=True)]
        assert np.isfinite(cutoffs).all()
        assert holds(rule, [o[1] for o in found])
        assert sum(o[0] for o in found) == max(totals)


@pytest.mark.parametrize(("limit", "gap"), [(0.10, 0.10), (0.05, 0.05)])
def test_rates_of_45_and_55_are_a_gap_of_ten_points(limit, gap):
    scores = np.arange(20.0)
    curves = [
        CutoffCurve.of(scores, scores >= first, np.ones(20), 2.0 * (scores >= first) - 1) for first in (11, 9)
    ]
    cutoffs = solve(curves, [Rule("demographic_parity", by=["g"], max_gap=limit)], [[np.zeros(2)]])
    assert np.ptp([(scores >= cutoff).mean() for cutoff in cutoffs]) == pytest.approx(gap)
