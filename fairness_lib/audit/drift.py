"""The safeguards against a population that moves: the newest period, and batches that differ.

A model meets tomorrow's people. Old rows can hide a new gap, and the average of unlike batches describes
nobody.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, day_text
from fairness_lib.audit.comparisons import Comparison, compare
from fairness_lib.audit.counts import Tally, count_rows, layout_of
from fairness_lib.audit.evidence import RuleCase
from fairness_lib.audit.intervals import Contrast, levels, z_of
from fairness_lib.audit.proof import SIDE_CONFIDENCE, worst
from fairness_lib.audit.rows import AuditRows, is_known
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.audit.tallies import count_all
from fairness_lib.policy.metrics import ROUNDING
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard
from fairness_lib.records.audit import RuleResult
from fairness_lib.statements import Doubt, Effect, Statement, doubt, statement

# The newest part of the rows, on which a rule must be proved again.
QUARTER = 1 / 4
# The newest parts that are searched for a sudden change, and how sure it must be in each. The search is
# keenest in the last month of two years, where it finds a step of 0.16 among 12,000 rows 19 times in 20.
# All of them together withhold the pass of about 6 in 100 stable models.
SURE = {QUARTER: 0.99, 1 / 12: 0.98, 1 / 24: 0.9, 1 / 64: 0.98}
# A group has dropped out of a period where under this part of it is left.
GROUP_KEPT = 1 / 3

# The chance that a rule's like batches are taken to differ, at one look.
BATCH_FALSE_ALARMS = 0.02


@dataclass(frozen=True)
class _Period:
    inside: Array
    # None for the rows with no date, which may be the newest.
    start: float | None
    sure: float


def newest_period(case: RuleCase) -> Iterator[Doubt]:
    """Doubt a rule that the newest quarter does not prove again, or that a newest period speaks against.

    Training rows count as well, since that can only withhold a pass.
    """
    timeline, rule = case.evidence.timeline, case.rule
    if timeline is None or case.verdict == "fail" or rule.info.needs_features:
        return
    rows, days, usable = timeline.rows, timeline.rows.days, np.ones(len(timeline.rows), bool)
    assert days is not None
    if rule.info.needs_labels and rows.labels is not None:
        # Outcomes take time, so the newest period of such a rule is the newest that has any.
        usable = ~np.isnan(rows.labels)
    if not usable.any():
        return
    undated = rows.count(usable & np.isnan(days)) / rows.count(usable)
    if undated > case.evidence.standard.max_unknown_share:
        yield doubt("undated_rows", settled_by=["data.time"], share=undated)
        return
    history, dates = _History(case, rows, usable), np.where(usable, days, np.nan)
    for period in _periods(dates, usable, rows.repeats):
        audited = period.inside if timeline.held_out is None else period.inside & timeline.held_out
        all_audited = bool((audited == period.inside).all())
        cause = history.dropped_out(period) or history.widening(period, with_figures=all_audited)
        if cause and (result := history.audit(audited))["verdict"] != "pass":
            can_retrain = timeline.held_out is not None and period.start is not None
            yield doubt(
                "newest_period",
                "fail" if result["verdict"] == "fail" else "withhold",
                settled_by=["data.window"] if can_retrain else [],
                start=None if period.start is None else day_text(period.start),
                days=max(math.ceil(np.nanmax(days) - (period.start or 0)), 1) if can_retrain else None,
                rows=rows.count(period.inside),
                audited=rows.count(audited),
                cause=cause,
                lacks_people=cause["code"] in ("period_unknown", "period_lacks_group"),
                result={key: result.get(key) for key in ("observed", "low", "high", "verdict")},
                pooled_verdict=case.verdict,
            )
            return
    if case.verdict == "pass" and (quarter := newest(dates, QUARTER, rows.repeats)).any():
        result = history.audit(quarter)
        if not still_holds(result, history.audit(usable & ~quarter)):
            yield doubt("newest_unproved", start=day_text(days[quarter].min()), rows=rows.count(quarter))


def newest(days: Array, share: float, repeats: Array | None = None) -> Array:
    """Return a mask of about this share of the dated rows, or of none if the dates do not set any apart."""
    codes, dates = pd.factorize(days, sort=True)
    sizes = np.bincount(codes + 1, repeats)[1:]
    shares = sizes[::-1].cumsum()[::-1] / sizes.sum()
    start = np.abs(np.log(shares / share)).argmin() if len(dates) else 0
    return days >= (dates[start] if start else np.inf)


def still_holds(quarter: RuleResult, earlier: RuleResult) -> bool:
    """Return whether the newest quarter proves a rule, even if its change goes on to the last day.

    Under a steady trend, a quarter of the change between the two parts' figures is still to come.
    """
    now, before = quarter["observed"], earlier["observed"]
    trend = 0 if now is None or before is None else QUARTER * (now - before)
    rule = Rule.from_record(quarter)
    if quarter["verdict"] != "pass" or (bound := quarter["low" if rule.min_ratio else "high"]) is None:
        return False
    return (bound + trend - rule.limit) * (-1 if rule.min_ratio else 1) <= ROUNDING


def _periods(days: Array, usable: Array, repeats: Array | None) -> Iterator[_Period]:
    """Yield the newest periods, the longest first, and then the rows with no date."""
    for share, sure in SURE.items():
        if (inside := newest(days, share, repeats)).any():
            yield _Period(inside, float(days[inside].min()), sure)
    if (undated := usable & np.isnan(days)).any():
        yield _Period(undated, None, SURE[QUARTER])


class _History:
    """Audits one rule on parts of the rows, always with the groups that all rows make judged."""

    def __init__(self, case: RuleCase, rows: AuditRows, usable: Array) -> None:
        self.case, self.rows, self.usable = case, rows, usable
        self.rule, self.standard = case.rule, case.evidence.standard
        self._population = count_all(rows, [self.rule])
        self._division = rows.divide(*layout_of(self.rule))

    def audit(self, inside: Array, confidence: float | None = None) -> RuleResult:
        return self.case.on_rows(self.rows.take(np.flatnonzero(inside)), self._population, confidence)

    def dropped_out(self, period: _Period) -> Statement | None:
        """Say so if a period lacks the people to compare. No evidence of a gap is no evidence against one."""
        division, groups = self._division, self._division.groups
        repeats = 1 if self.rows.repeats is None else self.rows.repeats
        now, then = (
            np.bincount(division.codes, part * repeats, division.size).astype(int).reshape(-1, len(groups))
            for part in (period.inside, self.usable & ~period.inside)
        )
        known = np.outer(is_known(division.strata), is_known(groups))
        if not then.any():
            return None
        unknown = now[~known].sum() / now.sum()
        if unknown > self.standard.max_unknown_share and falls_short(
            now[known].sum(), now.sum(), then[known].sum() / then.sum()
        ):
            columns = self.rule.by + self.rule.within + self.rule.given
            return statement("period_unknown", columns=columns, share=unknown)
        for g in np.flatnonzero(is_known(groups)):
            found, share = now[:, g].sum(), then[:, g].sum() / then.sum()
            if share >= self.standard.min_group_share and falls_short(found, now.sum(), share, GROUP_KEPT):
                return statement(
                    "period_lacks_group", group=groups[g], share=found / now.sum(), elsewhere=share
                )
        return None

    def widening(self, period: _Period, *, with_figures: bool) -> Statement | None:
        """Say how a period differs from the other rows, if it is cause for doubt.

        Figures that count training rows are left out, since the report gives those of the test rows.
        """
        now = self.audit(period.inside, period.sure)
        before = self.audit(self.usable & ~period.inside, SIDE_CONFIDENCE)["observed"]
        is_ratio = self.rule.min_ratio is not None
        bound = now["high" if is_ratio else "low"]
        worse = before is not None and bound is not None and (bound < before if is_ratio else bound > before)
        if not worse and now["verdict"] != "fail":
            return None
        return statement(
            "period_widened",
            is_ratio=is_ratio,
            figures=[now["observed"], before] if with_figures else None,
            beyond=now["observed_breach"],
            under_floor=bool(now["under_min_rate"]),
        )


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
            sides,
            rule,
            evidence.standard,
            evidence.everyone[layout_of(rule)],
            BATCH_FALSE_ALARMS / len(spans),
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
