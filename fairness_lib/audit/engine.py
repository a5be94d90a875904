"""Builds an audit's record from tallies."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import assert_never, cast

import numpy as np

from fairness_lib.arrays import finite_or_none
from fairness_lib.audit import wording
from fairness_lib.audit.comparisons import Comparison, compare, panels, row_places
from fairness_lib.audit.counts import Layout, Tally
from fairness_lib.audit.findings import find, with_attributes_alone
from fairness_lib.audit.groups import group_table, regression_table
from fairness_lib.audit.judged_groups import absent_groups, attribute_alone, find_group
from fairness_lib.audit.power import at_least_planned, random_sample, rounded_up, rows_to_prove
from fairness_lib.audit.rates import RATES
from fairness_lib.audit.rows import AuditRows, Name, spoken
from fairness_lib.audit.sampled import count_layouts
from fairness_lib.audit.scores import ScoredRows
from fairness_lib.audit.verdict import SIDE_CONFIDENCE, VERDICTS, worst
from fairness_lib.errors import InputError
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard
from fairness_lib.records.audit import (
    AuditRecord,
    Finding,
    GroupRecord,
    RuleResult,
    ScoreFigures,
    StratumFinding,
    StratumGroups,
    Verdict,
)

Tallies = Mapping[Layout, Tally]


@dataclass(frozen=True)
class Audit:
    """The result of `audit_decisions` or `audit_predictions`.

    Attributes
    ----------
    verdict : {"pass", "inconclusive", "fail"}
        The worst of the rules' verdicts. "inconclusive" means that the rows prove neither a pass nor a fail.

    Examples
    --------
    >>> import pandas as pd
    >>> from fairness_lib import Rule, audit_decisions
    >>> groups = pd.DataFrame({"sex": ["female"] * 10 + ["male"] * 10})
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> audit = audit_decisions([1, 0] * 10, groups, rules=[rule])
    >>> audit.verdict
    'inconclusive'
    >>> [(group["group"], group["selection_rate"]) for group in audit.to_dict()["groups"]]
    [(['female'], 0.5), (['male'], 0.5)]
    """

    _record: AuditRecord

    def __setstate__(self, state: dict[str, AuditRecord]) -> None:
        """The first release pickled the record under another name."""
        vars(self)["_record"] = state.get("_record") or state["_document"]

    @property
    def verdict(self) -> Verdict:
        return self._record["verdict"]

    def to_dict(self) -> AuditRecord:
        """Return a copy of the whole audit, as plain values that `json.dumps` accepts.

        Returns
        -------
        dict
            "rules" has each rule's figure, bounds, verdict and reason, and "groups" each group's counts
            and rates.
        """
        return copy.deepcopy(self._record)


def layout_of(rule: Rule) -> Layout:
    return rule.by, rule.within + rule.given


def _layouts_alone(rule: Rule) -> list[Layout]:
    return [((name,), rule.within + rule.given) for name in rule.by if len(rule.by) > 1]


def layouts(attributes: Sequence[str], rules: Sequence[Rule]) -> list[Layout]:
    """Return the tallies that an audit needs: by each attribute, by each rule's groups, and in its strata."""
    plain: list[Layout] = [
        (by, ()) for by in [*((name,) for name in attributes), *(rule.by for rule in rules)]
    ]
    alone = [layout for rule in rules for layout in _layouts_alone(rule)]
    return list(dict.fromkeys([*plain, *map(layout_of, rules), *alone]))


def count_all(rows: AuditRows, rules: Sequence[Rule]) -> dict[Layout, Tally]:
    """Return every tally that an audit of these rules needs."""
    return count_layouts(rows, layouts(list(rows.groups), rules))


def require_named_groups(tallies: Tallies, rules: Sequence[Rule]) -> None:
    """Raise if a rule's `must_judge` or `reference` names a group that has no rows."""
    for rule in rules:
        for problem in absent_groups(rule, tallies[rule.by, ()].groups):
            raise InputError(problem)


def audit_rows(
    rows: AuditRows, rules: Sequence[Rule], standard: Standard, population: Tallies | None = None
) -> AuditRecord:
    """Judge the rows by each rule, and return the audit.

    `population` counts all rows before splitting: it decides which groups are judged.
    """
    return audit_tallies(count_all(rows, rules), rules, standard, population, rows)


def audit_tallies(
    tallies: Tallies,
    rules: Sequence[Rule],
    standard: Standard,
    population: Tallies | None = None,
    rows: AuditRows | None = None,
) -> AuditRecord:
    """As `audit_rows`, for rows that are already counted. A metric that is not a rate also needs `rows`."""
    everyone = population or tallies
    tallies = {key: _among(tally, everyone[key]) for key, tally in tallies.items()}
    comparisons = [
        list(compare(rule, tallies[layout_of(rule)], everyone[layout_of(rule)], standard, rows))
        for rule in rules
    ]
    tries = sum(map(len, comparisons))
    whole = next(iter(tallies.values()))
    audited = len(rows) if rows is not None and rows.repeats is None else int(whole.counts.sum())
    judged = []
    for rule, parts in zip(rules, comparisons, strict=True):
        findings = _findings(rule, parts, tallies, everyone, standard, rows, tries)
        tally = tallies[layout_of(rule)]
        entry = _rule_entry(rule, parts, findings, tally, standard)
        if tally.proxy and rule.rates:
            everybody = population[layout_of(rule)] if population else None
            _ask_for_sample(entry, rule, tally, everybody, standard, audited)
        elif population and (more := entry["more_rows"]):
            planned = rows_to_prove(rule, population, standard)
            entry["more_rows"] = at_least_planned(more, int(tally.sizes.sum()), planned)
        judged.append(entry)
    totals = whole.weighted.sum((0, 1))
    audit: AuditRecord = {
        "format": 1,
        "verdict": worst(entry["verdict"] for entry in judged),
        "confidence": standard.confidence,
        "rows": audited,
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
    if whole.labels_go_with and any(rule.info.needs_labels for rule in rules):
        audit["warnings"].append(wording.labels_not_at_random(whole.labels_go_with))
    if rows is not None and rows.kind is DecisionKind.NUMERIC:
        audit["accuracy"] = audit["balanced_accuracy"] = audit["selection_rate"] = None
        audit["r2"], audit["rmse"] = _r2_and_rmse(rows)
    elif rows is not None and rows.scores is not None and rows.labels is not None:
        audit["label_rate"] = finite_or_none(float(RATES["label_rate"].of(totals)))
        _add_scores(audit, ScoredRows(rows))
    return audit


def _among(tally: Tally, everyone: Tally) -> Tally:
    """Return a tally on the grid of all rows, which may show better that its sample is not random."""
    tally = tally.arranged(everyone.strata, everyone.groups)
    return replace(tally, sample_goes_with=tally.sample_goes_with or everyone.sample_goes_with)


def _ask_for_sample(
    entry: RuleResult, rule: Rule, tally: Tally, population: Tally | None, standard: Standard, audited: int
) -> None:
    """Record the sample of a rule on estimated groups. The size that it needs replaces "more rows"."""
    more, entry["more_rows"] = entry["more_rows"], None
    entry["random_sample"] = sample = random_sample(rule, tally, population, standard, audited, more)
    if entry["verdict"] != "inconclusive" or (sample["trusted"] and not more):
        sample["needed"] = None
    elif sample["needed"]:
        entry["reason"] += f" {wording.settled_by(sample)}"
        if not sample["trusted"]:
            entry["held_back"] = [*entry.get("held_back", []), wording.settled_by(sample)]
        elif not entry["observed_breach"]:
            entry["advice"] = "Learn the true group of more people, drawn at random."


def _add_scores(audit: AuditRecord, scored: ScoredRows) -> None:
    cast(ScoreFigures, audit).update(scored.overall())
    for by, table in groupby(audit["groups"], key=itemgetter("by")):
        entries = list(table)
        figures = scored.by_group(by, [tuple(entry["group"]) for entry in entries])
        for entry, own in zip(entries, figures, strict=True):
            cast(ScoreFigures, entry).update(own)


def _groups(
    by: tuple[str, ...],
    tally: Tally,
    population: Tally,
    rules: Sequence[Rule],
    standard: Standard,
    rows: AuditRows | None,
) -> list[GroupRecord]:
    own = [rule for rule in rules if rule.by == by]
    reference = next((rule.reference for rule in own if rule.reference is not None), None)
    named = tuple(name for rule in own for name in rule.must_judge)
    plain = Rule("demographic_parity", by=by, max_gap=0, must_judge=named, reference=reference)
    _, _, panel = next(panels(plain, tally, population, standard))
    confidence = standard.confidence or SIDE_CONFIDENCE
    kind = DecisionKind.YES_OR_NO if rows is None else rows.kind
    match kind:
        case DecisionKind.YES_OR_NO:
            return group_table(by, tally, 0, panel, confidence, reference)
        case DecisionKind.NUMERIC:
            assert rows is not None
            return regression_table(by, rows, row_places(plain, rows, tally)[1], panel, confidence)
        case _:
            assert_never(kind)


def _findings(
    rule: Rule,
    comparisons: list[Comparison],
    tallies: Tallies,
    everyone: Tallies,
    standard: Standard,
    rows: AuditRows | None,
    tries: int,
) -> list[Finding]:
    """Return a rule's finding in each stratum. A rule by several attributes also judges each alone."""
    alone: dict[Name, list[tuple[str, Finding]]] = {each.stratum: [] for each in comparisons}
    for layout in _layouts_alone(rule):
        (name,), tally = layout[0], tallies[layout]
        own = attribute_alone(rule, name, tally.groups)
        for each in compare(own, tally, everyone[layout], standard, rows):
            finding = find(own, each, tally, standard.confidence, tries * len(rule.by))
            # An attribute with one judged group has nothing to prove.
            if each.panel.pairs.any() or finding["verdict"] == "fail":
                alone[each.stratum].append((name, finding))
    tally = tallies[layout_of(rule)]
    return [
        with_attributes_alone(rule, find(rule, each, tally, standard.confidence, tries), alone[each.stratum])
        for each in comparisons
    ]


def _rule_entry(
    rule: Rule, comparisons: list[Comparison], findings: list[Finding], tally: Tally, standard: Standard
) -> RuleResult:
    head = cast(RuleResult, rule.record()) | {"description": rule.describe(), "estimated": tally.estimated}
    if not rule.within:
        return {**head, **findings[0]}
    parts: list[StratumFinding] = []
    for finding, comparison in zip(findings, comparisons, strict=True):
        table: StratumGroups = {}
        if rule.info.kind is DecisionKind.YES_OR_NO and not rule.given:
            confidence = standard.confidence or SIDE_CONFIDENCE
            table["groups"] = group_table(
                rule.by, tally, comparison.layers[0], comparison.panel, confidence, rule.reference
            )
        parts.append({**finding, "stratum": list(comparison.stratum), **table})
    sign, widest = (1, max) if rule.min_ratio is None else (-1, min)
    ranks = [(VERDICTS.index(part["verdict"]), sign * (part["observed"] or 0)) for part in parts]
    decisive = ranks.index(max(ranks))
    result: RuleResult = {**head, **findings[decisive]}
    if used := sum(part.get("unlabelled_used", 0) for part in parts):
        result["unlabelled_used"] = used
    if "held_back" in result:
        result["held_back"] = [
            f"In {spoken(parts[decisive]['stratum'])}: {text}" for text in result["held_back"]
        ]
    # Sorted, so that a group observed beyond the limit in any stratum is recorded so.
    unproved = sorted(
        (each for part in parts for each in part["exceptions"]), key=itemgetter("observed_breach")
    )
    return result | {
        "observed": widest((p["observed"] for p in parts if p["observed"] is not None), default=None),
        "low": widest((p["low"] for p in parts if p["low"] is not None), default=None),
        "high": widest((p["high"] for p in parts if p["high"] is not None), default=None),
        "observed_breach": any(part["observed_breach"] for part in parts),
        "warnings": [f"In {spoken(p['stratum'])}: {text}" for p in parts for text in p["warnings"]][:5],
        "reason": wording.reason_within(parts[decisive], parts),
        "more_rows": result["more_rows"] and _more_rows_overall(findings, comparisons, tally),
        "unjudged": [
            list(name) for name in sorted({tuple(name) for part in parts for name in part["unjudged"]})
        ],
        "exceptions": list({(*each["by"], *each["group"]): each for each in unproved}.values()),
        "strata": parts,
    }


def _more_rows_overall(findings: list[Finding], comparisons: list[Comparison], tally: Tally) -> int | None:
    """Return how many more rows, of all strata at their present shares, would settle every open stratum."""
    needs = [
        (finding["more_rows"] or 0) * tally.sizes.sum() / max(tally.sizes[each.layers].sum(), 1)
        for finding, each in zip(findings, comparisons, strict=True)
        if finding["verdict"] == "inconclusive"
    ]
    return rounded_up(max(needs)) if all(needs) else None


def _r2_and_rmse(rows: AuditRows) -> tuple[float | None, float | None]:
    if rows.labels is None or not (known := ~np.isnan(rows.labels)).any():
        return None, None
    labels, weights = rows.labels[known], None if rows.weights is None else rows.weights[known]
    error = np.average((rows.outcomes[known] - labels) ** 2, weights=weights)
    spread = np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights)
    return float(1 - error / spread) if spread else None, float(np.sqrt(error))


_CONFLICTS = {
    "predictive_parity": "an imperfect model cannot have both predictive parity and equalized odds",
    "demographic_parity": "an informative model cannot have both demographic parity and equalized odds",
}


def conflicting_rules(rules: Sequence[Rule], tallies: Tallies) -> list[str]:
    """Return a warning for each pair of rules that cannot both hold exactly, since label rates differ.

    See Chouldechova 2017; Kleinberg, Mullainathan and Raghavan 2016.
    """
    warnings = []
    for by in dict.fromkeys(rule.by for rule in rules):
        own = [rule for rule in rules if rule.by == by]
        # A one-sided rule on errors lets a group's rates rise until the other rule holds.
        metrics = {rule.metric for rule in own if not rule.one_sided}
        both_errors = (
            metrics & {"equalized_odds", "average_odds"}
            or {"equal_opportunity", "false_positive_rate"} <= metrics
        )
        if not both_errors:
            continue
        tally = tallies[by, ()]
        low, high = tally.estimates("label_rate").bounds(1.96)
        ahead = low > np.fmin.reduce(high)
        strained = {
            rule.metric
            for rule in own
            if (
                ahead[find_group(rule.reference, tally.groups)]
                if rule.one_sided and rule.reference is not None
                else ahead
            ).any()
        }
        warnings += [
            f"Label rates differ by {' and '.join(by)}, so {text} exactly. "
            "Tight limits on both may be out of reach."
            for metric, text in _CONFLICTS.items()
            if metric in strained
        ]
    return warnings
