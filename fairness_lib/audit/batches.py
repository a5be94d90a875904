"""Doubts a pooled verdict where its batches clearly differ. Their average then describes nobody."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.comparisons import Comparison, compare
from fairness_lib.audit.counts import Tally, count_rows, layout_of
from fairness_lib.audit.evidence import RuleCase
from fairness_lib.audit.intervals import Contrast, levels, z_of
from fairness_lib.audit.proof import worst
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard
from fairness_lib.statements import Doubt, Effect, doubt

# The chance that a rule's like batches are taken to differ, at one look.
FALSE_ALARMS = 0.02


def unlike_batches(case: RuleCase) -> Iterator[Doubt]:
    """Doubt a rule on which some batches differ from the rest, unless both are proved by themselves."""
    evidence, rule = case.evidence, case.rule
    if evidence.batches is None or case.verdict == "fail" or rule.info.needs_features:
        return
    rows = evidence.rows if rule.info.needs_scores else replace(evidence.rows, scores=None)
    last = int(evidence.batches.max())
    # The rows since each batch, for a lasting change, and then each earlier batch alone.
    spans = [(first, last) for first in range(last, 1, -1)] + [(each, each) for each in range(2, last)]
    for first, final in spans:
        inside = (evidence.batches >= first) & (evidence.batches <= final)
        sides = [rows.take(np.flatnonzero(side)) for side in (inside, ~inside)]
        if _differ(
            sides, rule, evidence.standard, evidence.everyone[layout_of(rule)], FALSE_ALARMS / len(spans)
        ):
            verdict = worst(case.on_rows(side, evidence.everyone)["verdict"] for side in sides)
            if verdict != "pass":
                effect: Effect = "fail" if verdict == "fail" else "withhold"
                yield doubt("unlike_batches", effect, first=first, last=final, verdict=verdict)
                return


def _differ(sides: list[AuditRows], rule: Rule, standard: Standard, everyone: Tally, chance: float) -> bool:
    tallies = [
        count_rows(side, *layout_of(rule)).arranged(everyone.strata, everyone.groups) for side in sides
    ]
    one, other = (
        list(compare(rule, tally, everyone, standard, side))
        for tally, side in zip(tallies, sides, strict=True)
    )
    remixed = _remixed(*(tally.sizes.sum(0) for tally in tallies))
    tests = [test for pair in zip(one, other, strict=True) for test in _tests(*pair, remixed=remixed)]
    z = -z_of(chance / 2 / max(sum(int(counted.sum()) for *_, counted in tests), 1))
    return any((_apart(first, second, z) & counted).any() for first, second, counted in tests)


def _tests(
    one: Comparison, other: Comparison, *, remixed: bool
) -> Iterator[tuple[Contrast, Contrast, Array]]:
    """Yield the figures to hold against each other, with the entries that count.

    Where the mix of groups has changed, a change in a group's own rate moves the pooled gap too.
    """
    judged = one.coverage.judged | other.coverage.judged
    for first, second in zip(one.contrasts, other.contrasts, strict=False):
        yield first, second, np.triu(np.outer(judged, judged), 1)
        if remixed:
            yield levels(first.estimates), levels(second.estimates), np.diag(judged)


def _apart(first: Contrast, second: Contrast, z: float) -> Array:
    with np.errstate(invalid="ignore"):
        (low, high), (other_low, other_high) = first.bounds(z), second.bounds(z)
        lead = first.observed - second.observed
        above = lead > np.hypot(first.observed - low, other_high - second.observed)
        return above | (-lead > np.hypot(high - first.observed, second.observed - other_low))


def _remixed(one: Array, other: Array) -> bool:
    return any(
        falls_short(found, own.sum(), expected)
        for own, rest in ((one, other), (other, one))
        for found, expected in zip(own, rest / max(rest.sum(), 1), strict=True)
    )
