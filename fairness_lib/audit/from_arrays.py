"""Audits from Python, on arrays and frames."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.engine import Audit, audit_tallies, count_all, require_named_groups
from fairness_lib.audit.neighbours import nearest_neighbours
from fairness_lib.audit.rows import AuditRows
from fairness_lib.errors import InputError, suggestion
from fairness_lib.policy.rule import LABEL_FREE_METRICS, REGRESSION_METRICS, Rule
from fairness_lib.policy.training import Standard
from fairness_lib.tables.arguments import as_flags, as_groups, as_numbers, as_weights, require_rising


def audit_decisions(
    decisions: Any,
    groups: pd.DataFrame,
    *,
    rules: Sequence[Rule],
    labels: Any = None,
    scores: Any = None,
    features: pd.DataFrame | None = None,
    weights: Any = None,
    ids: Any = None,
    confidence: float | Literal["none"] | None = 0.95,
    min_group_share: float = 0.02,
    max_unknown_share: float = 0.25,
) -> Audit:
    """Judge yes-or-no decisions, where true or 1 is the one that helps the person.

    Rows are matched by position. `groups` has a column for each attribute, and for each that a rule is
    `within` or `given`. `scores` serve the calibration metric and `features` the individual one.
    Rows that share a value of `ids` count as one person.
    """
    flags = as_flags(decisions, "decisions")
    if features is not None and len(features) != len(flags):
        raise InputError(f"features has {len(features):,} rows, and decisions {len(flags):,}")
    parts = {
        "labels": None if labels is None else as_flags(labels, "labels", len(flags)),
        "scores": None if scores is None else as_numbers(scores, "scores", len(flags)),
        "neighbours": None if features is None else nearest_neighbours(pd.DataFrame(features)),
    }
    standard = _standard(confidence, min_group_share, max_unknown_share)
    return _audit(flags, groups, rules, standard, weights, ids, parts)


def audit_predictions(
    predictions: Any,
    groups: pd.DataFrame,
    *,
    rules: Sequence[Rule],
    better: Literal["higher", "lower"],
    labels: Any = None,
    weights: Any = None,
    ids: Any = None,
    confidence: float | Literal["none"] | None = 0.95,
    min_group_share: float = 0.02,
    max_unknown_share: float = 0.25,
) -> Audit:
    """Judge numeric predictions, as `audit_decisions` judges decisions."""
    if better not in ("higher", "lower"):
        raise InputError(f'better is "higher" or "lower", not {better!r}')
    values = as_numbers(predictions, "predictions")
    parts = {
        "labels": None if labels is None else as_numbers(labels, "labels", len(values)),
        "better": better,
    }
    standard = _standard(confidence, min_group_share, max_unknown_share)
    return _audit(values, groups, rules, standard, weights, ids, parts)


def _standard(confidence: Any, min_group_share: float, max_unknown_share: float) -> Standard:
    return Standard(
        confidence=confidence, min_group_share=min_group_share, max_unknown_share=max_unknown_share
    )


def _audit(
    outcomes: Array,
    groups: Any,
    rules: Any,
    standard: Standard,
    weights: Any,
    ids: Any,
    parts: dict[str, Any],
) -> Audit:
    rules = [rules] if isinstance(rules, Rule) else list(rules or ())
    if not rules or not all(isinstance(rule, Rule) for rule in rules):
        raise InputError(
            'give at least one Rule, such as Rule("demographic_parity", by=["sex"], max_gap=0.1)'
        )
    table = as_groups(groups, len(outcomes))
    for rule in rules:
        for name in (*rule.by, *rule.within, *rule.given):
            if name not in table:
                raise InputError(f"groups has no column {name!r}. {suggestion(name, table)}")
        if (rule.metric in REGRESSION_METRICS) != ("better" in parts):
            raise InputError(
                f"{rule.metric} belongs to {'audit_decisions' if 'better' in parts else 'audit_predictions'}"
            )
        if parts["labels"] is None and rule.metric not in LABEL_FREE_METRICS:
            raise InputError(f"{rule.metric} needs the true outcomes: pass labels=")
        if rule.metric == "calibration" and parts["scores"] is not None:
            require_rising(parts["scores"], outcomes, "scores")
    only_strata = {name for rule in rules for name in rule.within + rule.given} - {
        n for rule in rules for n in rule.by
    }
    rows = AuditRows(
        outcomes,
        table.drop(columns=list(only_strata)),
        strata=table,
        weights=None if weights is None else as_weights(weights, len(outcomes)),
        clusters=None if ids is None else _clusters(ids, len(outcomes)),
        **parts,
    )
    tallies = count_all(rows, rules)
    require_named_groups(tallies, rules)
    return Audit(audit_tallies(tallies, rules, standard, rows=rows))


def _clusters(ids: Any, rows: int) -> Array:
    codes, _ = pd.factorize(pd.Series(np.ravel(ids)))
    if len(codes) != rows or (codes < 0).any():
        raise InputError(f"ids needs a value for each of the {rows:,} rows")
    return codes
