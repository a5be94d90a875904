"""Holds back a pooled verdict where its batches clearly differ. Their average then describes nobody."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.comparisons import Comparison, compare
from fairness_lib.audit.counts import Tally, count_rows
from fairness_lib.audit.engine import Tallies, audit_rows, layout_of
from fairness_lib.audit.holding import hold_back
from fairness_lib.audit.intervals import Contrast, levels, z_of
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.audit.verdict import worst
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard
from fairness_lib.records.audit import AuditRecord

# The chance that a rule's like batches are taken to differ, at one look.
FALSE_ALARMS = 0.02
_ADVICE = "The population seems to have moved. Find out why, and retrain on rows like those to come."


def judge_batches(
    audit: AuditRecord,
    rows: AuditRows,
    looks: Array,
    rules: Sequence[Rule],
    standard: Standard,
    population: Tallies,
) -> None:
    """Hold back each rule on which some batches differ from the rest, unless both are proved by themselves.

    `looks` gives the look, from 1, at which each row came.
    """
    parts = list(_parts(looks))
    for index, rule in enumerate(rules):
        if audit["rules"][index]["verdict"] == "fail" or rule.info.needs_features:
            continue
        own = rows if rule.info.needs_scores else replace(rows, scores=None)
        for name, inside in parts:
            sides = [own.take(np.flatnonzero(side)) for side in (inside, ~inside)]
            if not _differ(sides, rule, standard, population[layout_of(rule)], FALSE_ALARMS / len(parts)):
                continue
            verdict = worst(audit_rows(side, [rule], standard, population)["verdict"] for side in sides)
            if verdict != "pass":
                outcome = "broken on one of the two" if verdict == "fail" else "not proved on both"
                reason = f"The rows of {name} clearly differ from the others, and the rule is {outcome}."
                hold_back(audit, index, f"{reason} Pooled, which does not decide it:", verdict, _ADVICE)
                break


def _parts(looks: Array) -> Iterator[tuple[str, Array]]:
    """Yield the rows since each look, for a lasting change, and then each earlier batch alone."""
    last = int(looks.max())
    for look in range(last, 1, -1):
        yield f"look {look}" if look == last else f"looks {look} to {last}", looks >= look
    for look in range(2, last):
        yield f"look {look}", looks == look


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
    judged = one.panel.judged | other.panel.judged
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
