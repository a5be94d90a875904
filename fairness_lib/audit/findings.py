"""Judges one comparison of groups, with all that may overrule its figure, and writes down the finding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit import wording
from fairness_lib.audit.comparisons import Comparison, excess_limit
from fairness_lib.audit.counts import Tally
from fairness_lib.audit.hidden_gaps import hidden_gap
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.label_coverage import LABEL_FREE, labels_follow_outcomes, one_sided, one_sided_text
from fairness_lib.audit.measures import MIN_UNITS
from fairness_lib.audit.power import more_rows
from fairness_lib.audit.probable_groups import is_beyond, proxy_estimates, with_probable_groups
from fairness_lib.audit.rates import REFUSED_UNLABELLED, SELECTED_UNLABELLED
from fairness_lib.audit.rows import spoken
from fairness_lib.audit.verdict import ROUNDING, SIDE_CONFIDENCE, VERDICTS, Judgement, judge
from fairness_lib.policy.rule import Rule
from fairness_lib.records.audit import Finding

_RECORD_MORE = (
    "Record the group for more people: more rows like these will not help. If the unknown are like the "
    "others, the policy can allow more of them with gate.max_unknown_share."
)


def find(rule: Rule, comparison: Comparison, tally: Tally, confidence: float | None, tries: int) -> Finding:
    """Return what a comparison shows. `tries` counts the comparisons in which a failure is looked for."""
    judgement = judge(comparison.contrasts, comparison.panel, excess_limit(rule), confidence, tries)
    if comparison.panel.too_many_unknown:
        judgement = replace(judgement, remedy=_RECORD_MORE)
    if tally.estimated and not tally.has_random_sample:
        judgement = with_probable_groups(rule, comparison, tally, judgement)
    elif rule.info.needs_both_sides and _labels_are_one_sided(rule, comparison, tally):
        obstacles = [one_sided_text(rule.info.kind), *judgement.obstacles]
        judgement = replace(judgement, verdict="inconclusive", obstacles=obstacles, remedy=LABEL_FREE)
    else:
        judgement = _with_floor(rule, comparison, judgement, confidence)
        if judgement.verdict != "fail" and (
            gap := hidden_gap(rule, comparison, tally, confidence or SIDE_CONFIDENCE)
        ):
            doubts = [gap, *judgement.doubts]
            judgement = replace(judgement, verdict="inconclusive", doubts=doubts, growth=np.inf, hides=True)
    return _written(rule, comparison, _with_few_units(judgement, comparison, tally), tally)


def _labels_are_one_sided(rule: Rule, comparison: Comparison, tally: Tally) -> bool:
    if (measures := comparison.measures) is None:
        views = (tally.proxy.weighted, tally.sample) if tally.proxy and tally.sample else (tally,)
        return any(one_sided(each.counts[comparison.layers].sum(0), len(views)) for each in views)
    return labels_follow_outcomes(measures.rows.take(np.flatnonzero(measures.inside)), rule.by)


def _with_few_units(judgement: Judgement, comparison: Comparison, tally: Tally) -> Judgement:
    """Ask for more clusters, and for no number of rows, where a few large ones leave a rule unproved."""
    tally = tally.sample or tally
    if tally.units is None or judgement.verdict != "inconclusive" or judgement.obstacles:
        return judgement
    units = len(np.unique(tally.units.clusters[np.isin(tally.units.layers, comparison.layers)]))
    if units >= MIN_UNITS or tally.sizes[comparison.layers].sum() < 2 * MIN_UNITS:
        return judgement
    return replace(judgement, few_units=units, growth=np.inf)


def _with_floor(
    rule: Rule, comparison: Comparison, judgement: Judgement, confidence: float | None
) -> Judgement:
    """Fail a judged group that is observed under `min_rate`, and pass only those proved to be above it."""
    if rule.min_rate is None:
        return judgement
    estimates, panel = comparison.contrasts[0].estimates, comparison.panel
    values, under = estimates.values, _under_floor(rule, comparison)
    low = values if confidence is None else estimates.bounds(z_of(confidence))[0]
    unproved = ~(low >= rule.min_rate - ROUNDING)
    judgement = replace(
        judgement,
        unproved=judgement.unproved | (unproved & panel.unjudged),
        beyond=judgement.beyond | (under & panel.unjudged),
    )

    def stated(groups: Array, ending: str) -> list[str]:
        return [
            f"The {estimates.phrase} of {spoken(panel.groups[g])} is {values[g]:.1%}, {ending}."
            for g in np.flatnonzero(groups)
        ]

    if notes := stated(under & panel.judged, "under min_rate"):
        return replace(judgement, verdict="fail", obstacles=[*notes, *judgement.obstacles])
    unsure = unproved & panel.judged & ~np.isnan(values)
    if judgement.verdict == "fail" or not unsure.any():
        return judgement
    with np.errstate(divide="ignore"):
        growth = float(((values - low)[unsure] ** 2 / (values[unsure] - rule.min_rate) ** 2).max())
    doubts = stated(unsure, f"on too few rows to prove that it is at least {rule.min_rate:.1%}")
    return replace(judgement, verdict="inconclusive", doubts=doubts[:3], growth=max(growth, judgement.growth))


def _under_floor(rule: Rule, comparison: Comparison) -> Array:
    return comparison.contrasts[0].estimates.values < (rule.min_rate or -np.inf) - ROUNDING


def _written(rule: Rule, comparison: Comparison, judgement: Judgement, tally: Tally) -> Finding:
    observed, low, high = judgement.observed, judgement.low, judgement.high
    if rule.min_ratio is not None:
        observed, low, high = 1 - observed, 1 - high, 1 - low
    rows, panel = int(tally.sizes[comparison.layers].sum()), comparison.panel

    def names(groups: Array) -> list[list[str]]:
        return [list(panel.groups[g]) for g in np.flatnonzero(groups)]

    finding: Finding = {
        "observed": finite_or_none(observed),
        "observed_breach": bool(wording.is_breach(rule, judgement)) or judgement.hides,
        "low": finite_or_none(low),
        "high": finite_or_none(high),
        "verdict": judgement.verdict,
        "reason": wording.reason(rule, comparison, judgement),
        "affected": wording.affected_group(comparison, judgement),
        "advice": wording.advice(rule, judgement),
        "more_rows": more_rows(judgement, rows),
        "unjudged": names(panel.unjudged),
        "under_min_rate": names(_under_floor(rule, comparison) & panel.judged),
        "warnings": wording.cannot_bind(rule, comparison) + wording.opposite_errors(rule, comparison),
        "exceptions": [
            {
                "by": list(rule.by),
                "group": list(panel.groups[g]),
                "observed_breach": bool(judgement.beyond[g]),
            }
            for g in np.flatnonzero(judgement.unproved)
        ],
    }
    if causes := judgement.doubts + (judgement.obstacles if judgement.verdict == "inconclusive" else []):
        finding["held_back"] = causes
    if tally.proxy and not tally.sample:
        finding["proxy_estimates"] = estimates = proxy_estimates(rule, comparison, tally)
        finding["observed_breach"] |= is_beyond(rule, estimates["regression"])
    elif unlabelled := _unlabelled_used(rule, comparison, tally):
        finding["unlabelled_used"] = unlabelled
        finding["reason"] += f" {wording.unlabelled_evidence(unlabelled)}"
    return finding


def _unlabelled_used(rule: Rule, comparison: Comparison, tally: Tally) -> int:
    if not tally.labels_at_random or rule.given:
        return 0
    layer, used = comparison.layers[0], np.zeros(len(tally.groups), bool)
    for rate in rule.rates:
        used |= tally.corrected[rate].used[layer] if rate in tally.corrected else False
    return int(tally.counts[layer, used][:, [REFUSED_UNLABELLED, SELECTED_UNLABELLED]].sum())


def with_attributes_alone(rule: Rule, joint: Finding, alone: Sequence[tuple[str, Finding]]) -> Finding:
    """Return the finding on a rule's intersections, or that on one of its attributes alone if it is worse.

    Whoever lacks one attribute is in no intersection, yet may be treated worse for the other.
    """

    def rank(finding: Finding) -> tuple[int, bool]:
        return VERDICTS.index(finding["verdict"]), finding["verdict"] != "fail" and finding["observed_breach"]

    exceptions = list(joint["exceptions"])
    for name, finding in alone:
        listed = {each["group"][rule.by.index(name)] for each in joint["exceptions"]}
        exceptions += [each for each in finding["exceptions"] if each["group"][0] not in listed]
    name, worst = max([("", joint), *alone], key=lambda each: rank(each[1]))
    if worst is joint:
        return joint | {"exceptions": exceptions}

    def padded(group: list[str]) -> list[str]:
        return [group[0] if each == name else f"any {each}" for each in rule.by]

    return worst | {
        "reason": f"By {name} alone, on everyone whose {name} is known: {worst['reason']}",
        "affected": worst["affected"] and padded(worst["affected"]),
        "under_min_rate": [*joint["under_min_rate"], *map(padded, worst["under_min_rate"])],
        "unjudged": joint["unjudged"],
        "warnings": joint["warnings"],
        "exceptions": exceptions,
    }
