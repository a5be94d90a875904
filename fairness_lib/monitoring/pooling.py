"""Judges a window together with those before it, and tells a lasting alarm from a new one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from fairness_lib.errors import InputError
from fairness_lib.monitoring.breaches import find_breaches
from fairness_lib.monitoring.evidence import WARNING
from fairness_lib.monitoring.judging import judge_window, rule_alarm
from fairness_lib.monitoring.pool import Pool
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.audit import AuditRecord
from fairness_lib.records.monitoring import Alarm, PooledFindings, WindowFindings
from fairness_lib.statements import passage, statement
from fairness_lib.storage.entries import hash_of

# The span whose figures are shown in the trend, and compared with the model's audit.
RECENT_WINDOWS = 30
# An alarm that returns within both of these is the same one.
_LAPSE_WINDOWS, _LAPSE = 14, timedelta(days=45)


@dataclass(frozen=True)
class Raised:
    """When a window was first judged, and the names of its alarms."""

    at: datetime
    alarms: Sequence[str]


def judge_pool(
    pool: Pool,
    alone: WindowFindings,
    policy: Policy,
    published: AuditRecord,
    record: PolicyRecord,
    chance: float,
) -> tuple[PooledFindings, list[Alarm]]:
    """Return what the pool shows, and the alarms that it adds to those of the newest window `alone`.

    `published` and `record` are the bundle's audit and policy, and `chance` is as for `judge_window`.
    """
    # Twins need features, and estimated groups their probabilities. The pool keeps neither.
    rules = tuple(
        rule for rule in policy.rule if not rule.info.needs_features and set(rule.by) <= set(pool.rows.groups)
    )
    windows, recent = min(len(pool.shares), RECENT_WINDOWS), pool.newest(RECENT_WINDOWS)
    found = PooledFindings(
        windows=windows, rows=len(recent), observed=[None] * len(policy.rule), changes=[], warnings=[]
    )
    if not rules or not len(recent):
        return found, []
    try:
        together = judge_window(recent, policy.model_copy(update={"rule": rules}), published, record, chance)
        breaches = find_breaches(
            pool, rules, policy.gate.plain_standard(), published, policy.monitor.false_alarm_rate
        )
    except InputError as error:
        # Together the windows may have more groups or strata than an audit takes. Each is still judged.
        found["warnings"].append(f"The windows cannot be pooled. {error}")
        return found, []
    figures = {each["description"]: each["observed"] for each in together["audit"]["rules"]}
    found["observed"], found["changes"] = (
        [figures.get(r.describe()) for r in policy.rule],
        together["changes"],
    )

    alarms = []
    for each in breaches:
        if any(alarm.get("rule") == each.rule.describe() for alarm in alone["alarms"]):
            continue
        if each.evidence >= 1:
            alarms.append(rule_alarm(each.rule.describe(), list(each.by), list(each.group), each.finding))
        elif each.evidence >= WARNING:
            found["warnings"].append(
                f"Early warning: the rule on {each.rule.describe()} may be broken. {each.finding} "
                "That may still be chance."
            )
    raised = set(map(alarm_name, alone["alarms"]))
    alarms += [
        alarm | {"detail": passage([alarm["detail"], statement("over_windows", windows=windows)])}
        for alarm in together["alarms"]
        if windows > 1 and alarm_name(alarm) not in raised and _goes_on(alarm, together, alone)
    ]
    return found, alarms


def _goes_on(alarm: Alarm, together: WindowFindings, alone: WindowFindings) -> bool:
    """Return whether a pooled change shows in the newest window too, at half its size or more.

    Otherwise one odd window would alarm for as long as it is in the pool.
    """
    pooled, own = (
        [
            change["now"] - change["before"]
            for change in findings["changes"]
            if (change["kind"], change["by"], change["group"]) == (alarm["kind"], alarm["by"], alarm["group"])
        ]
        for findings in (together, alone)
    )
    return bool(pooled and own and own[0] / pooled[0] >= 0.5)


def alarm_name(alarm: Alarm, *, with_rule: bool = True) -> str:
    """Return what the ledger calls an alarm, whatever its figures. Earlier releases left the rule out."""
    name = {"kind": alarm["kind"], "by": alarm["by"], "group": alarm["group"], "detail": None}
    return hash_of(name | {"rule": alarm["rule"]} if with_rule and "rule" in alarm else name)[:16]


def is_among(alarm: Alarm, names: Sequence[str]) -> bool:
    return alarm_name(alarm) in names or alarm_name(alarm, with_rule=False) in names


def dated(alarm: Alarm, at: datetime, earlier: Sequence[Raised]) -> Alarm:
    """Return the alarm, saying since when it has stood if earlier windows, oldest first, raised it too."""
    since, quiet = None, 0
    for window in reversed(earlier):
        if quiet >= _LAPSE_WINDOWS or (since or at) - window.at > _LAPSE:
            break
        since, quiet = (window.at, 0) if is_among(alarm, window.alarms) else (since, quiet + 1)
    if since is None:
        return alarm
    detail = passage([alarm["detail"], statement("alarm_stands", since=f"{since:%Y-%m-%d}")])
    return alarm | {"detail": detail, "since": since.isoformat(timespec="seconds")}
