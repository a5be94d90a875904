"""How people turn out where two models decide differently, and where the score is furthest from the truth."""

from collections import defaultdict

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import exact_reach, z_of
from fairness_lib.audit.proof import SIDE_CONFIDENCE
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.slices import conditions_on
from fairness_lib.audit.weighted_means import effective_trials, group_means
from fairness_lib.limits import MIN_PEOPLE_SHOWN
from fairness_lib.records.evaluation import Outcomes, Segment, Swaps

MOST_SEGMENTS = 5


def swaps(before: AuditRows, after: AuditRows, confidence: float | None) -> Swaps | None:
    """Return how those turn out whom only the later model favours, and those whom only the earlier does."""
    if after.kind.regression:
        return None
    error_rate = 1 - (confidence or SIDE_CONFIDENCE)
    return {
        "swapped_in": _outcomes(after, after.outcomes & ~before.outcomes, error_rate),
        "swapped_out": _outcomes(after, before.outcomes & ~after.outcomes, error_rate),
    }


def segments(
    before: AuditRows, after: AuditRows, features: pd.DataFrame, confidence: float | None
) -> list[Segment]:
    """Return the segments whose mean score is furthest outside their label rate's range, one to a feature.

    The ranges hold together at `confidence`, so that true chances rarely have any such segment.
    """
    assert after.labels is not None
    known = ~np.isnan(after.labels)
    # With the audit's totals, a segment would give away the few people outside it.
    tried = [each for each in conditions_on(features) if _are_many(after, known & ~each[1])]
    error_rate = (1 - (confidence or SIDE_CONFIDENCE)) / max(len(tried), 1)

    def mean(values: Array | None, rows: Array) -> float:
        assert values is not None
        return float(np.average(values[rows], weights=None if after.weights is None else after.weights[rows]))

    worst: dict[str, Segment] = {}
    misses: defaultdict[str, float] = defaultdict(float)
    for condition, rows in tried:
        found = _outcomes(after, rows, error_rate)
        if found["low"] is None or found["high"] is None:
            continue
        feature, score = condition["feature"], mean(after.scores, rows & known)
        if (miss := max(found["low"] - score, score - found["high"])) > misses[feature]:
            misses[feature] = miss
            worst[feature] = {
                "condition": condition,
                **found,
                "mean_score": score,
                "baseline_mean_score": mean(before.scores, rows & known),
                "selection_rate": mean(after.outcomes, rows),
                "baseline_selection_rate": mean(before.outcomes, rows),
            }
    return [worst[feature] for feature in sorted(worst, key=lambda name: -misses[name])[:MOST_SEGMENTS]]


def _are_many(rows: AuditRows, among: Array) -> bool:
    people = among.sum() if rows.clusters is None else len(pd.unique(rows.clusters[among]))
    return bool(people >= MIN_PEOPLE_SHOWN)


def _outcomes(rows: AuditRows, among: Array, error_rate: float) -> Outcomes:
    """Count some rows, and bound their rate of the favourable label, unless few people have a label."""
    assert rows.labels is not None
    known = among & ~np.isnan(rows.labels)
    found = Outcomes(rows=int(among.sum()), labelled=int(known.sum()), label_rate=None, low=None, high=None)
    if not _are_many(rows, known):
        return found
    weights, clusters = (each if each is None else each[known] for each in (rows.weights, rows.clusters))
    means = group_means(rows.labels[known], np.zeros(found["labelled"], np.intp), 1, weights, clusters)
    trials = means.rows if weights is None and clusters is None else effective_trials(means)
    rate = float(means.mean[0])
    down, up = exact_reach(rate, trials[0], z_of(1 - error_rate / 2))
    return {**found, "label_rate": rate, "low": float(rate - down), "high": float(rate + up)}
