"""Finds labels that are known more often after one decision than after the other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.counts import count_rows
from fairness_lib.audit.intervals import wilson, z_of
from fairness_lib.audit.rates import FN, FP, REFUSED_UNLABELLED, SELECTED_UNLABELLED, TN, TP, divide
from fairness_lib.audit.rows import AuditRows
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.rule import Rule

# Labels are one-sided when one decision has under this share of the other's coverage.
EVEN_COVERAGE = 0.9
FALSE_ALARMS = 0.01
# The quantiles at which numeric predictions are cut in two.
CUTS = (0.1, 0.5, 0.9)


def one_sided(counts: Array, tries: int = 1) -> bool:
    """Return whether labels are one-sided, for everyone or in any group. Counts are indexed [group, cell].

    A lender learns who repays only among those it lent to; every true positive rate is then 1.
    """
    return _uneven(counts.sum(0, keepdims=True), tries) or _uneven(counts, tries)


def labels_follow_outcomes(rows: AuditRows, by: Sequence[str]) -> bool:
    """As `one_sided`, for rows. Numeric predictions count as decisions at each of a few cut-offs."""
    if rows.labels is None or not len(rows) or not (unlabelled := np.isnan(rows.labels)).any():
        return False
    match rows.kind:
        case DecisionKind.YES_OR_NO:
            return one_sided(count_rows(rows, by).counts.sum(0))
        case DecisionKind.NUMERIC:
            plain = AuditRows(rows.outcomes, rows.groups, np.where(unlabelled, np.nan, 0))
            cut = (replace(plain, outcomes=rows.outcomes > at) for at in np.quantile(rows.outcomes, CUTS))
            return any(one_sided(count_rows(each, by).counts.sum(0), len(CUTS)) for each in cut)
        case _:
            assert_never(rows.kind)


def labels_were_selected(selectors: Sequence[AuditRows], rule: Rule) -> bool:
    """Return whether a rule needs labels, and having one goes with any of these sets of decisions."""
    return rule.info.needs_labels and any(labels_follow_outcomes(each, rule.by) for each in selectors)


def _uneven(cells: Array, tries: int) -> bool:
    labelled = cells[:, [TN, FP]] + cells[:, [FN, TP]]
    rows = labelled + cells[:, [REFUSED_UNLABELLED, SELECTED_UNLABELLED]]
    coverage = divide(labelled, rows)
    order = coverage.argsort(1)
    coverage, rows = (np.take_along_axis(table, order, 1) for table in (coverage, rows))
    low, high = wilson(coverage, rows, -z_of(FALSE_ALARMS / 2 / len(cells) / tries))
    fewer, more = coverage.T
    clear = more - fewer > np.hypot(more - low[:, 1], high[:, 0] - fewer)
    none_on_one_side = len(cells) == 1 and fewer[0] == 0 < more[0]
    return bool(none_on_one_side or (clear & (fewer < EVEN_COVERAGE * more)).any())
