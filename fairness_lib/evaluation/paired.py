"""Compares two sets of decisions about the same people."""

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.engine import layouts
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.verdict import SIDE_CONFIDENCE
from fairness_lib.audit.weighted_means import group_means, student
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.records.evaluation import Contest, GroupChange


def mean_with_bounds(values: Array, clusters: Array | None, policy: Policy) -> tuple[float, float, float]:
    """Return a mean with its lower and upper bounds, each one-sided at the policy's confidence."""
    means = group_means(values, np.zeros(len(values), np.intp), 1, clusters=clusters)
    reach = student(z_of(policy.gate.confidence or SIDE_CONFIDENCE), means.units) * np.sqrt(means.variance)
    return float(means.mean[0]), float((means.mean - reach)[0]), float((means.mean + reach)[0])


def contest(
    rival: Array, candidate: Array, clusters: Array | None, policy: Policy, labels: Array | None = None
) -> Contest:
    """Compare two models, given each row's part in the objective under each.

    Rows whose label is NaN have no part in it, and are no evidence, so they are left out.
    """
    if labels is not None and (known := ~np.isnan(labels)).any():
        rival, candidate = rival[known] * known.mean(), candidate[known] * known.mean()
        clusters = None if clusters is None else clusters[known]
    difference, low, high = mean_with_bounds(candidate - rival, clusters, policy)
    return {
        "rows": len(rival),
        "objective_live": finite_or_none(rival.mean()),
        "objective_candidate": finite_or_none(candidate.mean()),
        "difference": finite_or_none(difference),
        "low": finite_or_none(low),
        "high": finite_or_none(high),
        "worse": high < 0,
    }


def changes(before: AuditRows, after: AuditRows, policy: Policy) -> list[GroupChange]:
    """Count who gained and who lost in each group, since parity can come of only making one worse off."""
    step = after.outcomes.astype(float) - before.outcomes
    benefit = -step if after.better == "lower" else step
    table: list[GroupChange] = []
    for by, strata in layouts(list(after.groups), policy.rule):
        if strata:
            continue
        division = after.divide(by)
        rows, gained, lost, total = (
            np.bincount(division.codes, weights, division.size)
            for weights in (None, benefit > 0, benefit < 0, step)
        )
        table += [
            {
                "by": list(by),
                "group": list(group),
                "rows": int(rows[g]),
                "gained": int(gained[g]),
                "lost": int(lost[g]),
                "mean_change": float(total[g] / rows[g]) if after.kind is DecisionKind.NUMERIC else None,
            }
            for g, group in enumerate(division.groups)
        ]
    return table
