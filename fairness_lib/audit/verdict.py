"""The one place where a verdict is made. Every entry point calls `judge`.

Each comparison of a rule gets a proof from its figures, and doubts from the safeguards. `fold` makes a
verdict of the two. A rule takes the worst of its comparisons, folded again with the doubts on the whole rule.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import cast, get_args

import numpy as np

from fairness_lib.audit.cautions import conflicting_rules, errors_of_opposite_sign, loose_limit
from fairness_lib.audit.comparisons import Comparison, attribute_alone, compare, excess_limit
from fairness_lib.audit.counts import layout_of
from fairness_lib.audit.evidence import ComparisonCase, Evidence, RuleCase
from fairness_lib.audit.groups import group_table, overall_figures
from fairness_lib.audit.power import few_clusters, random_sample, rounded_up, rows_to_prove
from fairness_lib.audit.proof import (
    SIDE_CONFIDENCE,
    VERDICTS,
    as_shown,
    figures_of,
    prove,
    worse_first,
    worst,
)
from fairness_lib.audit.rates import REFUSED_UNLABELLED, SELECTED_UNLABELLED
from fairness_lib.audit.rows import Name
from fairness_lib.audit.safeguards import SAFEGUARDS, EachComparison, EachRule, against_floor, proxy_estimates
from fairness_lib.audit.tallies import layouts_alone
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.metrics import ROUNDING
from fairness_lib.policy.rule import Rule
from fairness_lib.records.audit import AuditRecord, Finding, RuleResult, StratumFinding, Verdict
from fairness_lib.statements import Doubt, Effect, Text, statement

_MOST_WARNINGS = 5


def fold(figures: Verdict, doubts: Iterable[Doubt]) -> Verdict:
    """Return the verdict on what the figures alone prove, given these doubts. Any doubt bars a pass."""
    effects = {each["effect"] for each in doubts}
    if "void" in effects:
        return "inconclusive"
    if "fail" in effects or figures == "fail":
        return "fail"
    return "inconclusive" if effects else figures


def judge(evidence: Evidence) -> AuditRecord:
    """Judge the evidence by each of its rules, under every safeguard, and return the audit."""
    audit = judge_comparisons(evidence)
    results = dict(zip(evidence.rules, audit["rules"], strict=True))
    rules = [_rule_result(RuleCase(evidence, rule, results, judge_comparisons)) for rule in evidence.rules]
    return {**audit, "verdict": worst(rule["verdict"] for rule in rules), "rules": rules}


def judge_comparisons(evidence: Evidence) -> AuditRecord:
    """Return the audit before the safeguards on whole rules. It steers a search, and is no verdict."""
    rules, rows, whole = evidence.rules, evidence.rows, next(iter(evidence.tallies.values()))
    comparisons = [_comparisons(evidence, rule) for rule in rules]
    tries, audited = (
        sum(map(len, comparisons)),
        len(rows) if rows.repeats is None else int(whole.counts.sum()),
    )
    results = [
        _with_rows_wanted(evidence, rule, _over_strata(evidence, rule, own, tries), audited)
        for rule, own in zip(rules, comparisons, strict=True)
    ]
    warnings: list[Text] = [*conflicting_rules(rules, evidence.tallies)]
    trait = evidence.labels_go_with or whole.labels_go_with
    if trait and any(rule.info.needs_labels for rule in rules):
        warnings.append(statement("labels_not_at_random", trait=trait))
    if evidence.cross_fit:
        warnings.append(statement("cross_fit"))
    return {
        "format": 1,
        "verdict": worst(result["verdict"] for result in results),
        "confidence": evidence.standard.confidence,
        "rows": audited,
        "rules": results,
        **overall_figures(evidence),
        "warnings": warnings,
    }


def _doubts(case: ComparisonCase | RuleCase) -> list[Doubt]:
    """Return the doubts of every safeguard that is for this kind of case, the gravest first."""
    found: list[Doubt] = []
    for safeguard in SAFEGUARDS:
        if isinstance(safeguard, EachComparison) and isinstance(case, ComparisonCase):
            found += safeguard.find(case)
        if isinstance(safeguard, EachRule) and isinstance(case, RuleCase):
            found += safeguard.find(case)
        if any(each["effect"] == "void" for each in found):
            break
    return sorted(found, key=lambda each: get_args(Effect).index(each["effect"]))


def _rule_result(case: RuleCase) -> RuleResult:
    result = case.results[case.rule]
    if not (doubts := _doubts(case)):
        return result
    result = result | {
        "verdict": fold(result["verdict"], doubts),
        "doubts": doubts + result["doubts"],
        "observed_breach": result["observed_breach"] or _any_breach(doubts),
        "more_rows": None,
    }
    if "random_sample" in result:
        result["random_sample"] = result["random_sample"] | {"needed": None}
    return result


def _any_breach(doubts: list[Doubt]) -> bool:
    return any(each["effect"] == "breach" for each in doubts)


def _comparisons(evidence: Evidence, rule: Rule) -> list[Comparison]:
    layout = layout_of(rule)
    return list(
        compare(rule, evidence.tallies[layout], evidence.everyone[layout], evidence.standard, evidence.rows)
    )


def finding_of(evidence: Evidence, rule: Rule, comparison: Comparison, tries: int) -> Finding:
    """Return what a comparison shows. `tries` counts the comparisons in which a failure is looked for."""
    tally, coverage, limit = evidence.tallies[layout_of(rule)], comparison.coverage, excess_limit(rule)
    proof = prove(comparison.contrasts, coverage, limit, evidence.standard.confidence, tries)
    if awaited := evidence.awaits_labels(rule):
        proof = replace(proof, observed=np.nan, pair=None)
    if awaited or (tally.estimated and not tally.has_random_sample):
        # Such figures are biased, so no interval around them holds the truth.
        proof = replace(proof, low=np.nan, high=np.nan)
    case = ComparisonCase(evidence, rule, tally, comparison, proof)
    doubts, (under_floor, floor_unproved, _) = _doubts(case), against_floor(case)
    verdict = fold(proof.verdict, doubts)
    low, high = (proof.low, proof.high) if rule.min_ratio is None else (proof.high, proof.low)
    worse = worse_first(comparison, proof.pair)[0] if proof.pair and proof.observed >= 0 else None
    finding: Finding = {
        "observed": as_shown(rule, proof.observed),
        "observed_breach": bool(proof.observed > limit + ROUNDING) or _any_breach(doubts),
        "low": as_shown(rule, low),
        "high": as_shown(rule, high),
        "verdict": verdict,
        "figures": figures_of(rule, comparison, proof),
        "doubts": doubts,
        "affected": None if worse is None else list(coverage.groups[worse]),
        "more_rows": None,
        "unjudged": coverage.names(coverage.unjudged),
        "under_min_rate": [] if awaited else coverage.names(under_floor & coverage.judged),
        "warnings": [*loose_limit(rule, comparison), *errors_of_opposite_sign(rule, comparison)],
        "exceptions": [
            {
                "by": list(rule.by),
                "group": list(coverage.groups[g]),
                "observed_breach": bool(proof.beyond[g] or under_floor[g]),
            }
            for g in np.flatnonzero(proof.unproved | (floor_unproved & coverage.unjudged))
        ],
    }
    if verdict == "inconclusive":
        growth = max([proof.growth, *(each["growth"] or np.inf for each in doubts)])
        if clusters := few_clusters(tally, comparison.layers):
            finding["few_clusters"] = clusters
        elif 1 < growth < 1e9:
            finding["more_rows"] = rounded_up(tally.sizes[comparison.layers].sum() * (growth - 1))
    if tally.proxy and not tally.sample:
        finding["proxy_estimates"] = estimates = proxy_estimates(case)
        if (figure := estimates["regression"]) is not None:
            finding["observed_breach"] |= (
                figure if rule.min_ratio is None else 1 - figure
            ) > limit + ROUNDING
    elif unlabelled := _unlabelled_used(case):
        finding["unlabelled_used"] = unlabelled
    return finding


def _unlabelled_used(case: ComparisonCase) -> int:
    """Return how many rows with no label narrowed a comparison's bounds."""
    tally, layer = case.tally, case.comparison.layers[0]
    rates = [tally.corrected[name] for name in case.rule.rates if name in tally.corrected]
    if not rates or not tally.labels_at_random or case.rule.given:
        return 0
    used = np.any([rate.used[layer] for rate in rates], axis=0)
    return int(tally.counts[layer, used][:, [REFUSED_UNLABELLED, SELECTED_UNLABELLED]].sum())


def _findings(evidence: Evidence, rule: Rule, comparisons: list[Comparison], tries: int) -> list[Finding]:
    """Return a rule's finding in each stratum. A rule by several attributes also judges each alone."""
    alone: dict[Name, list[Finding]] = {each.stratum: [] for each in comparisons}
    for layout in layouts_alone(rule):
        (name,) = layout[0]
        own = attribute_alone(rule, name, evidence.tallies[layout].groups)
        for each in _comparisons(evidence, own):
            finding = finding_of(evidence, own, each, tries * len(rule.by))
            # An attribute with one judged group has nothing to prove.
            if each.coverage.pairs.any() or finding["verdict"] == "fail":
                alone[each.stratum].append(finding | {"alone": name})
    return [
        _worst_of(rule, finding_of(evidence, rule, each, tries), alone[each.stratum]) for each in comparisons
    ]


def _worst_of(rule: Rule, joint: Finding, alone: Sequence[Finding]) -> Finding:
    """Return the finding on a rule's intersections, or that on one of its attributes alone if it is worse.

    Whoever lacks one attribute is in no intersection, yet may be treated worse for the other.
    """

    def rank(finding: Finding) -> tuple[int, bool]:
        return VERDICTS.index(finding["verdict"]), finding["verdict"] != "fail" and finding["observed_breach"]

    exceptions = list(joint["exceptions"])
    for finding in alone:
        listed = {each["group"][rule.by.index(finding["alone"])] for each in joint["exceptions"]}
        exceptions += [each for each in finding["exceptions"] if each["group"][0] not in listed]
    if (deciding := max([joint, *alone], key=rank)) is joint:
        return joint | {"exceptions": exceptions}

    def padded(group: list[str]) -> list[str]:
        return [group[0] if each == deciding["alone"] else f"any {each}" for each in rule.by]

    return deciding | {
        "affected": deciding["affected"] and padded(deciding["affected"]),
        "under_min_rate": [*joint["under_min_rate"], *map(padded, deciding["under_min_rate"])],
        "unjudged": joint["unjudged"],
        "warnings": joint["warnings"],
        "exceptions": exceptions,
    }


def _over_strata(evidence: Evidence, rule: Rule, comparisons: list[Comparison], tries: int) -> RuleResult:
    """Return a rule with its finding. Under `within`, it is the worst stratum's, with the widest figures."""
    tally, findings = evidence.tallies[layout_of(rule)], _findings(evidence, rule, comparisons, tries)
    head = cast(RuleResult, rule.record()) | {"description": rule.describe(), "estimated": tally.estimated}
    if not rule.within:
        return {**head, **findings[0]}
    parts: list[StratumFinding] = []
    for finding, each in zip(findings, comparisons, strict=True):
        parts.append(cast(StratumFinding, finding) | {"stratum": list(each.stratum)})
        if rule.info.kind is DecisionKind.YES_OR_NO and not rule.given:
            confidence = evidence.standard.confidence or SIDE_CONFIDENCE
            parts[-1]["groups"] = group_table(
                rule.by, tally, each.layers[0], each.coverage, confidence, rule.reference
            )
    sign, widest = (1, max) if rule.min_ratio is None else (-1, min)
    ranks = [(VERDICTS.index(part["verdict"]), sign * (part["observed"] or 0)) for part in parts]
    deciding = ranks.index(max(ranks))
    result: RuleResult = {**head, **findings[deciding]}
    if used := sum(part.get("unlabelled_used", 0) for part in parts):
        result["unlabelled_used"] = used
    # The rows, of all strata at their present shares, that would settle each open stratum.
    needs = [
        (part["more_rows"] or 0) * tally.sizes.sum() / max(tally.sizes[each.layers].sum(), 1)
        for part, each in zip(parts, comparisons, strict=True)
        if part["verdict"] == "inconclusive"
    ]
    # Sorted, so that a group observed beyond the limit in any stratum is recorded so.
    unproved = sorted(
        (each for part in parts for each in part["exceptions"]), key=itemgetter("observed_breach")
    )
    warnings: list[Text] = [
        statement("in_stratum", stratum=p["stratum"], said=each) for p in parts for each in p["warnings"]
    ]
    return result | {
        "observed": widest((p["observed"] for p in parts if p["observed"] is not None), default=None),
        "low": widest((p["low"] for p in parts if p["low"] is not None), default=None),
        "high": widest((p["high"] for p in parts if p["high"] is not None), default=None),
        "observed_breach": any(part["observed_breach"] for part in parts),
        "warnings": warnings[:_MOST_WARNINGS],
        "more_rows": rounded_up(max(needs)) if result["more_rows"] and all(needs) else None,
        "unjudged": [
            list(name) for name in sorted({tuple(name) for part in parts for name in part["unjudged"]})
        ],
        "exceptions": list({(*each["by"], *each["group"]): each for each in unproved}.values()),
        "strata": parts,
        "deciding_stratum": deciding,
    }


def _with_rows_wanted(evidence: Evidence, rule: Rule, result: RuleResult, audited: int) -> RuleResult:
    """Settle how many more rows to ask for. For estimated groups, a random sample's size replaces that."""
    tally, population, more = evidence.tallies[layout_of(rule)], evidence.population, result["more_rows"]
    if tally.proxy and rule.rates:
        everyone = population[layout_of(rule)] if population else None
        sample = random_sample(rule, tally, everyone, evidence.standard, audited, more)
        if result["verdict"] != "inconclusive" or (sample["trusted"] and not more):
            sample["needed"] = None
        return result | {"more_rows": None, "random_sample": sample}
    # A figure that only just misses its limit seems to need a few rows, but would hardly stay as it is.
    if population and more and np.isfinite(planned := rows_to_prove(rule, population, evidence.standard)):
        return result | {"more_rows": max(more, int(planned) - int(tally.sizes.sum()))}
    return result
