"""Judges the newest rows by themselves. A model meets tomorrow's people, and old rows can hide a new gap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.engine import Tallies, audit_rows, count_all
from fairness_lib.audit.holding import hold_back
from fairness_lib.audit.rows import AuditRows, is_known, spoken
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.audit.verdict import SIDE_CONFIDENCE
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard
from fairness_lib.records.audit import AuditRecord, RuleResult
from fairness_lib.tables.dates import day_text
from fairness_lib.text import count

# The shares of the rows that are looked at as "the newest period". Rows of one moment stay together.
SHARES = (1 / 4, 1 / 12, 1 / 24, 1 / 64)
# How sure a widening must be: in any period, and in the longest if its bound also reaches past the limit.
# Together they hold back about 3 in 100 stable models.
SURE, LIKELY = 0.98, 0.75
# A group has dropped out of a period where under this part of it is left.
GROUP_KEPT = 1 / 3
_GIVE_DATES = "Give every row its date in the column that data.time names."


@dataclass(frozen=True)
class _Period:
    inside: Array
    # None for the rows with no date, which may be the newest.
    start: float | None
    longest: bool = False

    @property
    def label(self) -> str:
        return "with no date" if self.start is None else f"from {day_text(self.start)}"

    @property
    def subject(self) -> str:
        rows = f"the {count(int(self.inside.sum()), 'row')} {self.label}"
        return (
            f"In {rows}, which may be the newest" if self.start is None else f"In the newest period, {rows}"
        )


def judge_newest(
    audit: AuditRecord,
    rows: AuditRows,
    days: Array,
    rules: Sequence[Rule],
    standard: Standard,
    sealed: Array | None = None,
) -> None:
    """Hold back each rule that the newest period gives cause to doubt, unless it is proved there too.

    `rows` are all that have a decision, and `days` their times. All of them may raise a doubt, since that can
    only withhold a pass. Where a model was trained, only the `sealed` ones can prove a verdict.
    """
    for index, rule in enumerate(rules):
        if audit["rules"][index]["verdict"] == "fail" or rule.info.needs_features:
            continue
        usable = np.ones(len(rows), bool)
        if rule.info.needs_labels and rows.labels is not None:
            # Outcomes take time, so the newest period of such a rule is the newest that has any.
            usable = ~np.isnan(rows.labels)
        if not usable.any():
            continue
        if (undated := np.isnan(days[usable]).mean()) > standard.max_unknown_share:
            reason = f"{undated:.0%} of rows have no date, so nothing shows which are the newest."
            hold_back(audit, index, reason, advice=_GIVE_DATES)
            continue
        judge = _Judge(rows, usable, rule, standard)
        for period in _periods(days, usable):
            gone = judge.dropped_out(period)
            audited = period.inside if sealed is None else period.inside & sealed
            all_audited = bool((audited == period.inside).all())
            if doubt := gone or judge.widening(period, with_figures=all_audited):
                proof = judge.audit(audited)
                if proof["verdict"] != "pass":
                    advice = "Record them in the newest rows too." if gone else _advice(period, days, sealed)
                    where = "there" if all_audited else f"on the {audited.sum():,} of them that are test rows"
                    _hold(audit, index, period, doubt, proof, where, advice)
                    break


def _periods(days: Array, usable: Array) -> Iterator[_Period]:
    """Yield the newest periods, the longest first, and then the rows with no date."""
    known = days[usable & ~np.isnan(days)]
    if len(later := known[known > known.min(initial=np.inf)]):
        starts = [max(np.quantile(known, 1 - share, method="higher"), later.min()) for share in SHARES]
        for start in dict.fromkeys(starts):
            yield _Period(usable & (days >= start), float(start), longest=start == starts[0])
    if (undated := usable & np.isnan(days)).any():
        yield _Period(undated, None)


class _Judge:
    """Audits one rule on parts of the rows, always with the groups that all rows make judged."""

    def __init__(self, rows: AuditRows, usable: Array, rule: Rule, standard: Standard) -> None:
        self.usable, self.rule, self.standard = usable, rule, standard
        # Every audit of rows with scores sorts them.
        self.rows = rows if rule.info.needs_scores else replace(rows, scores=None)
        self._population: Tallies = count_all(rows, [rule])
        self._division = rows.divide(rule.by, rule.within + rule.given)

    def audit(self, inside: Array, confidence: float | None = None) -> RuleResult:
        """Audit these rows, by default at the policy's confidence."""
        standard = self.standard.model_copy(update={"confidence": confidence or self.standard.confidence})
        rows = self.rows.take(np.flatnonzero(inside))
        return audit_rows(rows, [self.rule], standard, self._population)["rules"][0]

    def dropped_out(self, period: _Period) -> str | None:
        """Say so if a period lacks the people to compare. No evidence of a gap is no evidence against one."""
        division, groups = self._division, self._division.groups
        now, then = (
            np.bincount(division.codes[part], minlength=division.size).reshape(-1, len(groups))
            for part in (period.inside, self.usable & ~period.inside)
        )
        known = np.outer(is_known(division.strata), is_known(groups))
        if not then.any():
            return None
        unknown = now[~known].sum() / now.sum()
        if unknown > self.standard.max_unknown_share and falls_short(
            now[known].sum(), now.sum(), then[known].sum() / then.sum()
        ):
            columns = " or ".join(self.rule.by + self.rule.within + self.rule.given)
            return f"{columns} is unknown for {unknown:.0%}"
        for g in np.flatnonzero(is_known(groups)):
            found, share = now[:, g].sum(), then[:, g].sum() / then.sum()
            if share >= self.standard.min_group_share and falls_short(found, now.sum(), share, GROUP_KEPT):
                return f"{spoken(groups[g])} makes up {found / now.sum():.1%} against {share:.1%} elsewhere"
        return None

    def widening(self, period: _Period, *, with_figures: bool) -> str | None:
        """Say how a period differs from the other rows, if it is cause for doubt.

        Figures that count training rows are left out, since the report gives those of the test rows.
        """
        newest = self.audit(period.inside, SURE)
        earlier = self.audit(self.usable & ~period.inside, SIDE_CONFIDENCE)
        doubted = newest["verdict"] == "fail" or self._widened(newest, earlier)
        # In the shorter periods, chance alone would often put a fair model's figure near the limit.
        if period.longest and not doubted:
            doubted = newest["observed_breach"] or bool(newest["under_min_rate"])
            likely = self.audit(period.inside, LIKELY)
            doubted |= likely["verdict"] != "pass" and self._widened(likely, earlier)
        if not doubted:
            return None
        figure = "gap" if self.rule.min_ratio is None else "ratio"
        floor = ", and a group is under min_rate" if newest["under_min_rate"] else ""
        if with_figures:
            return f"the {figure} is {_figure(newest)} against {_figure(earlier)} in the other rows{floor}"
        if newest["observed_breach"]:
            return f"the {figure} is beyond the limit{floor}"
        return "a group is under min_rate" if floor else f"the {figure} is worse than in the other rows"

    def _widened(self, newest: RuleResult, earlier: RuleResult) -> bool:
        """Return whether the newest figure's whole range is worse than the figure observed before."""
        before, bound = earlier["observed"], newest["low" if self.rule.min_ratio is None else "high"]
        if before is None or bound is None:
            return False
        return bound > before if self.rule.min_ratio is None else bound < before


def _hold(
    audit: AuditRecord, index: int, period: _Period, doubt: str, proof: RuleResult, where: str, advice: str
) -> None:
    rule = audit["rules"][index]
    rule["period"] = {
        "label": period.label,
        "observed": proof["observed"],
        "low": proof["low"],
        "high": proof["high"],
        "verdict": proof["verdict"],
        "pooled_verdict": rule["verdict"],
        "pooled_reason": rule["reason"],
    }
    rule["reason"] = f"Over all periods together, which does not decide it: {rule['reason']}"
    outcome = "broken" if proof["verdict"] == "fail" else "not proved"
    hold_back(
        audit, index, f"{period.subject}, {doubt}. The rule is {outcome} {where}.", proof["verdict"], advice
    )


def _advice(period: _Period, days: Array, sealed: Array | None) -> str:
    if period.start is None:
        return _GIVE_DATES
    if sealed is None:
        return f"Find out what changed around {day_text(period.start)}, and audit again as more rows come."
    span = count(max(math.ceil(np.nanmax(days) - period.start), 1), "day")
    return (
        f'The population has moved. Set data.window = "{span}", so that the run uses that period alone. '
        "If those rows are too few, wait for more."
    )


def _figure(result: RuleResult) -> str:
    return "undefined" if result["observed"] is None else f"{result['observed']:.3f}"
