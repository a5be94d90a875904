"""Judges the newest rows by themselves. A model meets tomorrow's people, and old rows can hide a new gap."""

from collections.abc import Sequence

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.engine import Tallies, audit_rows, count_all
from fairness_lib.audit.holding import hold_back
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.verdict import SIDE_CONFIDENCE
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard
from fairness_lib.records.audit import AuditRecord, RuleResult
from fairness_lib.tables.dates import day_text

# The shares of the rows that are looked at as "the newest period". Rows of one moment stay together.
SHARES = (1 / 4, 1 / 16, 1 / 64)
# How sure a widening must be. The three periods together then hold back about 1 stable model in 100.
SURE = 0.995
ADVICE = (
    'The population has moved. Train on recent rows with data.window, and test on them with test = "latest".'
)


def judge_newest(
    audit: AuditRecord,
    rows: AuditRows,
    days: Array,
    rules: Sequence[Rule],
    standard: Standard,
    sealed: Array | None = None,
) -> None:
    """Hold back each rule whose gap is wider in the newest period, unless it is proved there too.

    `rows` are all that have a decision, and `days` their times. All of them may show that a gap has widened,
    since that can only withhold a pass. Only the `sealed` ones, by default all, can prove a verdict.
    """
    sealed = np.ones(len(rows), bool) if sealed is None else sealed
    for index, rule in enumerate(rules):
        if audit["rules"][index]["verdict"] == "fail" or rule.info.needs_features:
            continue
        dated = ~np.isnan(days)
        if rule.info.needs_labels and rows.labels is not None:
            # Outcomes take time, so the newest period of such a rule is the newest that has any.
            dated &= ~np.isnan(rows.labels)
        if found := _worst_period(_Periods(rows, rule, standard), days, dated, sealed):
            reason, proof = found
            hold_back(audit, index, reason, proof["verdict"], ADVICE)


class _Periods:
    """Audits one rule on parts of the rows, always with the groups that all rows make judged."""

    def __init__(self, rows: AuditRows, rule: Rule, standard: Standard) -> None:
        self.rows, self.rule, self.standard = rows, rule, standard
        self._population: Tallies = count_all(rows, [rule])

    def audit(self, inside: Array, confidence: float | None) -> RuleResult:
        standard = self.standard.model_copy(update={"confidence": confidence})
        rows = self.rows.take(np.flatnonzero(inside))
        return audit_rows(rows, [self.rule], standard, self._population)["rules"][0]

    def widened(self, newest: RuleResult, earlier: RuleResult) -> bool:
        """Return whether the newest figure is clearly worse than the one observed before."""
        before, bound = earlier["observed"], newest["low" if self.rule.min_ratio is None else "high"]
        if before is None or bound is None:
            return False
        return bound > before if self.rule.min_ratio is None else bound < before


def _worst_period(
    periods: _Periods, days: Array, dated: Array, sealed: Array
) -> tuple[str, RuleResult] | None:
    """Return why the first period that gives cause for doubt cannot pass, with its audit on sealed rows."""
    if not dated.any():
        return None
    known = days[dated]
    starts = [np.quantile(known, 1 - share, method="higher") for share in SHARES]
    later = known[known > known.min()]
    for number, start in enumerate(dict.fromkeys(max(s, later.min()) for s in starts) if len(later) else ()):
        inside = dated & (days >= start)
        newest, earlier = periods.audit(inside, SURE), periods.audit(dated & ~inside, SIDE_CONFIDENCE)
        # In the shorter periods, chance alone would often put a fair model's figure beyond the limit.
        breach = number == 0 and (newest["observed_breach"] or bool(newest["under_min_rate"]))
        if not (breach or newest["verdict"] == "fail" or periods.widened(newest, earlier)):
            continue
        proof = periods.audit(inside & sealed, periods.standard.confidence)
        if proof["verdict"] != "pass":
            return _reason(periods.rule, start, int(inside.sum()), newest, earlier), proof
    return None


def _reason(rule: Rule, start: float, rows: int, newest: RuleResult, earlier: RuleResult) -> str:
    figure = "gap" if rule.min_ratio is None else "ratio"
    now, then = (
        "undefined" if each["observed"] is None else f"{each['observed']:.3f}" for each in (newest, earlier)
    )
    floor = ", and a group is under min_rate" if newest["under_min_rate"] else ""
    return (
        f"In the newest period, the {rows:,} rows from {day_text(start)}, the {figure} is {now} against "
        f"{then} before{floor}. The rule is not proved for that period. What follows pools all periods."
    )
