"""Builds the audit document from tallies."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Document, finite_or_none
from fairness_lib.audit import wording
from fairness_lib.audit.comparisons import Comparison, compare, excess_limit, panels, row_places
from fairness_lib.audit.counts import Tally, count_rows
from fairness_lib.audit.groups import group_table, regression_table
from fairness_lib.audit.judged_groups import absent_groups
from fairness_lib.audit.label_coverage import ONE_SIDED, needs_both_sides, one_sided
from fairness_lib.audit.rates import RATES
from fairness_lib.audit.rows import AuditRows, spoken
from fairness_lib.audit.verdict import ROUNDING, SIDE_CONFIDENCE, VERDICTS, Judgement, judge, worst
from fairness_lib.errors import InputError
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard

# The attributes of a table of counts, and the columns that it is stratified by.
Layout = tuple[tuple[str, ...], tuple[str, ...]]
Tallies = Mapping[Layout, Tally]


@dataclass(frozen=True)
class Audit:
    _document: Document

    @property
    def verdict(self) -> str:
        return self._document["verdict"]

    def to_dict(self) -> Document:
        return copy.deepcopy(self._document)


def layout_of(rule: Rule) -> Layout:
    return rule.by, rule.within + rule.given


def layouts(attributes: Sequence[str], rules: Sequence[Rule]) -> list[Layout]:
    plain: list[Layout] = [
        (by, ()) for by in [*((name,) for name in attributes), *(rule.by for rule in rules)]
    ]
    return list(dict.fromkeys([*plain, *map(layout_of, rules)]))


def count_all(rows: AuditRows, rules: Sequence[Rule]) -> dict[Layout, Tally]:
    return {layout: count_rows(rows, *layout) for layout in layouts(list(rows.groups), rules)}


def require_named_groups(tallies: Tallies, rules: Sequence[Rule]) -> None:
    for rule in rules:
        for problem in absent_groups(rule, tallies[rule.by, ()].groups):
            raise InputError(problem)


def audit_rows(
    rows: AuditRows, rules: Sequence[Rule], standard: Standard, population: Tallies | None = None
) -> Document:
    """`population` counts all rows before splitting: it decides which groups are judged."""
    return audit_tallies(count_all(rows, rules), rules, standard, population, rows)


def audit_tallies(
    tallies: Tallies,
    rules: Sequence[Rule],
    standard: Standard,
    population: Tallies | None = None,
    rows: AuditRows | None = None,
) -> Document:
    everyone = population or tallies
    tallies = {
        key: tally.arranged(everyone[key].strata, everyone[key].groups) for key, tally in tallies.items()
    }
    comparisons = [
        list(compare(rule, tallies[layout_of(rule)], everyone[layout_of(rule)], standard, rows))
        for rule in rules
    ]
    tries, regression = sum(map(len, comparisons)), rows is not None and rows.better is not None
    judged = [
        _rule_entry(rule, parts, tallies[layout_of(rule)], standard, tries, regression=regression)
        for rule, parts in zip(rules, comparisons, strict=True)
    ]
    whole = next(iter(tallies.values()))
    totals = whole.weighted.sum((0, 1))
    document = {
        "format": 1,
        "verdict": worst(entry["verdict"] for entry in judged),
        "confidence": standard.confidence,
        "rows": len(rows) if rows is not None and rows.repeats is None else int(whole.counts.sum()),
        "accuracy": finite_or_none(float(RATES["accuracy"].of(totals))),
        "balanced_accuracy": finite_or_none((RATES["tpr"].of(totals) + 1 - RATES["fpr"].of(totals)) / 2),
        "selection_rate": finite_or_none(float(RATES["selection_rate"].of(totals))),
        "rules": judged,
        "groups": [
            entry
            for (by, strata), tally in tallies.items()
            if not strata
            for entry in _groups(by, tally, everyone[by, strata], rules, standard, rows)
        ],
        "warnings": conflicting_rules(rules, tallies),
    }
    return document | _regression_figures(rows) if rows is not None and regression else document


def _groups(
    by: tuple[str, ...],
    tally: Tally,
    population: Tally,
    rules: Sequence[Rule],
    standard: Standard,
    rows: AuditRows | None,
) -> list[Document]:
    own = [rule for rule in rules if rule.by == by]
    reference = next((rule.reference for rule in own if rule.reference is not None), None)
    named = tuple(name for rule in own for name in rule.must_judge)
    plain = Rule("demographic_parity", by=by, max_gap=0, must_judge=named, reference=reference)
    _, _, panel = next(panels(plain, tally, population, standard))
    confidence = standard.confidence or SIDE_CONFIDENCE
    if rows is not None and rows.better:
        return regression_table(by, rows, row_places(plain, rows, tally)[1], panel, confidence)
    return group_table(by, tally, 0, panel, confidence, reference)


def _rule_entry(
    rule: Rule,
    comparisons: list[Comparison],
    tally: Tally,
    standard: Standard,
    tries: int,
    *,
    regression: bool,
) -> Document:
    parts = []
    for comparison in comparisons:
        judgement = judge(
            comparison.contrasts, comparison.panel, excess_limit(rule), standard.confidence, tries
        )
        part = _finding(rule, comparison, _with_provisos(rule, comparison, judgement, tally), tally)
        if rule.within:
            part["stratum"] = list(comparison.stratum)
        if rule.within and not (rule.given or regression):
            confidence = standard.confidence or SIDE_CONFIDENCE
            part["groups"] = group_table(
                rule.by, tally, comparison.layers[0], comparison.panel, confidence, rule.reference
            )
        parts.append(part)
    head = rule.model_dump(mode="json") | {"description": rule.describe(), "estimated": tally.estimated}
    if not rule.within:
        return head | parts[0]
    sign = 1 if rule.min_ratio is None else -1
    decisive = max(parts, key=lambda part: (VERDICTS.index(part["verdict"]), sign * (part["observed"] or 0)))
    widest = max if rule.min_ratio is None else min
    return {
        **head,
        **{key: value for key, value in decisive.items() if key not in ("groups", "stratum")},
        **{
            key: widest((p[key] for p in parts if p[key] is not None), default=None)
            for key in ("observed", "low", "high")
        },
        "observed_breach": any(part["observed_breach"] for part in parts),
        "warnings": [f"In {spoken(p['stratum'])}: {text}" for p in parts for text in p["warnings"]][:5],
        "reason": wording.reason_within(decisive, parts),
        "unjudged": [
            list(name) for name in sorted({tuple(name) for part in parts for name in part["unjudged"]})
        ],
        "strata": parts,
    }


def _with_provisos(rule: Rule, comparison: Comparison, judgement: Judgement, tally: Tally) -> Judgement:
    if tally.estimated:
        note = "These figures are estimates from group probabilities, not measurements."
        return replace(judgement, verdict="inconclusive", obstacles=[note, *judgement.obstacles])
    if needs_both_sides(rule) and one_sided(tally.counts[comparison.layers].sum(0)):
        return replace(judgement, verdict="inconclusive", obstacles=[ONE_SIDED, *judgement.obstacles])
    if rule.min_rate is None:
        return judgement
    estimates = comparison.contrasts[0].estimates
    notes = [
        f"The {estimates.phrase} of {spoken(tally.groups[g])} is {estimates.values[g]:.1%}, under min_rate."
        for g in _under_floor(rule, comparison)
    ]
    return (
        replace(judgement, verdict="fail", obstacles=[*notes, *judgement.obstacles]) if notes else judgement
    )


def _under_floor(rule: Rule, comparison: Comparison) -> list[int]:
    below = comparison.contrasts[0].estimates.values < (rule.min_rate or -np.inf) - ROUNDING
    return list(np.flatnonzero(below & comparison.panel.judged))


def _finding(rule: Rule, comparison: Comparison, judgement: Judgement, tally: Tally) -> Document:
    observed, low, high = judgement.observed, judgement.low, judgement.high
    if rule.min_ratio is not None:
        observed, low, high = 1 - observed, 1 - high, 1 - low
    rows, groups = int(tally.sizes[comparison.layers].sum()), comparison.panel.groups
    return {
        "observed": finite_or_none(observed),
        "observed_breach": bool(wording.is_breach(rule, judgement)),
        "low": finite_or_none(low),
        "high": finite_or_none(high),
        "verdict": judgement.verdict,
        "reason": wording.reason(rule, comparison, judgement, rows),
        "affected": wording.affected_group(comparison, judgement),
        "advice": wording.advice(rule, judgement),
        "more_rows": wording.more_rows(judgement, rows),
        "unjudged": [list(groups[g]) for g in np.flatnonzero(comparison.panel.unjudged)],
        "under_min_rate": [list(groups[g]) for g in _under_floor(rule, comparison)],
        "warnings": wording.cannot_bind(rule, comparison) + wording.opposite_errors(rule, comparison),
    }


def _regression_figures(rows: AuditRows) -> Document:
    figures: Document = dict.fromkeys(["accuracy", "balanced_accuracy", "selection_rate", "r2", "rmse"])
    if rows.labels is not None and (known := ~np.isnan(rows.labels)).any():
        labels, weights = rows.labels[known], None if rows.weights is None else rows.weights[known]
        error = np.average((rows.outcomes[known] - labels) ** 2, weights=weights)
        spread = np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights)
        figures |= {"r2": float(1 - error / spread) if spread else None, "rmse": float(np.sqrt(error))}
    return figures


_CONFLICTS = {
    "predictive_parity": "an imperfect model cannot have both predictive parity and equalized odds",
    "demographic_parity": "an informative model cannot have both demographic parity and equalized odds",
}


def conflicting_rules(rules: Sequence[Rule], tallies: Tallies) -> list[str]:
    """Chouldechova 2017; Kleinberg, Mullainathan and Raghavan 2016."""
    warnings = []
    for by in dict.fromkeys(rule.by for rule in rules):
        metrics = {rule.metric for rule in rules if rule.by == by}
        both_errors = (
            metrics & {"equalized_odds", "average_odds"}
            or {"equal_opportunity", "false_positive_rate"} <= metrics
        )
        if not both_errors:
            continue
        tally = tallies[by, ()]
        low, high = tally.estimates("label_rate").bounds(1.96)
        if np.fmax.reduce(low) > np.fmin.reduce(high):
            warnings += [
                f"Label rates differ by {' and '.join(by)}, so {text} exactly. "
                "Tight limits on both may be out of reach."
                for metric, text in _CONFLICTS.items()
                if metric in metrics
            ]
    return warnings
