"""Decides whether a window of new rows raises an alarm."""

from dataclasses import replace

import numpy as np

from fairness_lib.audit.evidence import Evidence
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.rows import AuditRows, spoken
from fairness_lib.audit.verdict import judge, judge_comparisons
from fairness_lib.monitoring.changes import compare_audits, describe, figure_of
from fairness_lib.policy.metrics import FigureName
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.audit import AuditRecord, RuleResult
from fairness_lib.records.monitoring import Alarm, WindowFindings
from fairness_lib.statements import Text, statement


def judge_window(
    rows: AuditRows, policy: Policy, published: AuditRecord, published_policy: PolicyRecord, chance: float
) -> WindowFindings:
    """Audit a window's rows, and raise alarms for broken rules and for changes since the model's audit.

    `published` is the audit in the bundle. Half the `chance` of a false alarm goes to the rules, and half
    to changes.
    """
    labelled = 0 if rows.labels is None else int(np.isfinite(rows.labels).sum())
    if rows.labels is None:
        rows = replace(rows, labels=np.full(len(rows), np.nan))
    evidence = Evidence(rows, policy.rule, policy.gate.plain_standard(), labels_pending=True)
    audit = judge(evidence)
    uneven = rows.kind.pick(yes_or_no="one_sided_labels", numeric="labels_follow_predictions")
    obstacle = "no_labels_yet" if not labelled else uneven if evidence.labels_are_uneven else None

    same = [
        name
        for name, each in policy.record()["sensitive"].items()
        if _grouped_alike(each, published_policy["sensitive"].get(name))
    ]
    rates: list[FigureName] = ["selection_rate"] if obstacle else ["selection_rate", "tpr", "fpr"]
    changes = compare_audits(
        published,
        audit,
        kinds=policy.kind.pick(yes_or_no=rates, numeric=["mean_prediction"]),
        attributes=same,
        false_alarm_rate=chance / 2,
        min_change=policy.monitor.min_change,
        # Two standard deviations: the span of an even yes-or-no decision.
        scale=2 * float(np.std(rows.outcomes)),
        rows_per_person=1.0 if rows.clusters is None else _rows_per_person(rows),
    )
    rules = [rule for rule in policy.rule if not evidence.awaits_labels(rule)]
    alarms = _rule_alarms(rows, rules, policy, published, chance / 2) if rules else []
    alarms += [
        _alarm(each["kind"], each["by"], each["group"], describe(each)) for each in changes if each["alarm"]
    ]
    notes: list[Text] = [statement("errors_not_compared", cause=statement(obstacle))] if obstacle else []
    notes += [
        f"The model's audit did not group {name!r} as this policy does, so changes in it are not compared."
        for name in policy.sensitive
        if name not in same
    ]
    return {
        "rows": len(rows),
        "labelled": labelled,
        "alarm": bool(alarms),
        "alarms": alarms,
        "verdict": audit["verdict"],
        "audit": audit,
        "changes": changes,
        "notes": notes,
    }


def _grouped_alike(now: PolicyRecord, before: PolicyRecord | None) -> bool:
    return before is not None and all(
        now.get(key) == before.get(key) for key in ("cut_at", "groups", "probabilities", "related", "missing")
    )


def _rows_per_person(rows: AuditRows) -> float:
    assert rows.clusters is not None
    return float((np.bincount(rows.clusters).astype(float) ** 2).sum() / len(rows))


def _rule_alarms(
    rows: AuditRows,
    rules: list[Rule],
    policy: Policy,
    published: AuditRecord,
    chance: float,
) -> list[Alarm]:
    """Return an alarm for each rule that is proved broken, and worse than any breach that was waived.

    The gate may compare observed values; an alarm needs proof, or noise would raise it.
    """
    floors = [rule for rule in rules if rule.min_rate is not None]
    chance /= 2 if floors else 1
    standard = policy.gate.plain_standard().model_copy(update={"confidence": 1 - chance})
    limits = [rule.model_copy(update={"min_rate": None}) for rule in rules]
    strict = judge_comparisons(Evidence(rows, limits, standard))
    waived = {each["description"]: each for each in published["rules"] if each["verdict"] == "fail"}
    alarms = [
        rule_alarm(entry["description"], entry["by"], entry["affected"] or [], entry["figures"] or "")
        for entry in strict["rules"]
        if entry["verdict"] == "fail" and _worse_than_waived(entry, waived.get(entry["description"]))
    ]
    return alarms + _floor_alarms(strict, floors, chance)


def _worse_than_waived(entry: RuleResult, waived: RuleResult | None) -> bool:
    if waived is None:
        return True
    low, high, old_low, old_high = entry["low"], entry["high"], waived["low"], waived["high"]
    if low is None or high is None or old_low is None or old_high is None:
        return True
    return low > old_high if entry["min_ratio"] is None else high < old_low


def _floor_alarms(audit: AuditRecord, rules: list[Rule], chance: float) -> list[Alarm]:
    rates = [
        (rule, entry, figure)
        for rule in rules
        for entry in audit["groups"]
        if entry["by"] == list(rule.by) and entry["judged"]
        if (figure := figure_of(audit, entry, rule.rates[0]))
    ]
    return [
        rule_alarm(
            rule.describe(),
            entry["by"],
            entry["group"],
            f"{spoken(entry['group'])} has {figure.value:.1%}, under min_rate.",
        )
        for rule, entry, figure in rates
        if figure.value + figure.reach(-z_of(chance / len(rates)))[1] < (rule.min_rate or 0)
    ]


def rule_alarm(rule: str, by: list[str], group: list[str], finding: Text) -> Alarm:
    """Return the alarm on the rule with this description."""
    return _alarm("rule", by, group, statement("rule_broken", rule=rule, finding=finding)) | {"rule": rule}


def _alarm(kind: str, by: list[str], group: list[str], detail: Text) -> Alarm:
    return {"kind": kind, "by": by, "group": group, "detail": detail}
