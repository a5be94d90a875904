"""The first screen of an audit and of a monitoring window."""

from fairness_lib.records.audit import AuditRecord, FilesAudit
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.report.blocks import Summary, tone_of
from fairness_lib.report.explanations import (
    assumptions_of,
    kind_of,
    left_unjudged,
    left_unruled,
    pass_except,
    seen_beyond,
    subject_of,
    who_is_affected,
)
from fairness_lib.report.formatting import sentence
from fairness_lib.report.wording.findings import settled_by
from fairness_lib.report.wording.table import say
from fairness_lib.text import count

HEADLINES = {
    "pass": "Pass: within the policy's limits",
    "fail": "Fail: beyond the policy's limits",
    "inconclusive": "Inconclusive: not shown to be within the limits",
}
_ACTIONS = {
    "pass": "Check that the policy's rules are the right ones for this decision, and keep this report.",
    "fail": "Take this to whoever owns the decisions, and ask why the groups differ and what will change.",
    "inconclusive": "Do not treat this as a pass. Ask for the missing evidence, and for a new audit.",
}
_EXCEPTIONS_ACTION = (
    "Decide whether the decisions may stand while nothing is proved for the groups named above. "
    "To require proof for one, ask the policy's owner to have it judged however small it is."
)
_ALARM_ACTIONS = [
    "Ask the model's owner what changed, and whether to retrain or go back to an earlier version.",
    "An alarm by itself withdraws nothing.",
]
_QUIET_ACTIONS = {
    "pass": "Nothing.",
    "fail": "Ask the model's owner about the broken rule.",
    "inconclusive": "Nothing yet. No alarm is not proof that the rules are met, so watch the trend.",
}


def meaning_of(audit: AuditRecord, rows: str) -> str:
    """Say what the verdict means, and how surely. `rows` is a phrase such as "500 decisions"."""
    if audit["verdict"] == "inconclusive":
        unsettled = [rule for rule in audit["rules"] if rule["verdict"] == "inconclusive"]
        if all(rule.get("held_back") for rule in unsettled):
            return f"On {rows}, not every rule is shown to be met, for the reason below. That is not a pass."
        breach = any(rule["observed_breach"] for rule in audit["rules"])
        return f"On {rows}, " + (
            "there is an observed breach: a figure is beyond its limit, though that is not proved."
            if breach
            else "there is too little evidence to say that every rule is met. That is not a pass."
        )
    surely = (
        "as observed, with no allowance for chance"
        if audit["confidence"] is None
        else f"with {100 * audit['confidence']:g}% confidence"
    )
    if audit["verdict"] == "pass":
        return f"On {rows}, every rule is met {surely}, for the groups large enough to judge."
    failed = [rule for rule in audit["rules"] if rule["verdict"] == "fail"]
    share = "the rule is" if len(audit["rules"]) == 1 else f"{len(failed)} of {len(audit['rules'])} rules"
    verb = "" if len(audit["rules"]) == 1 else " is" if len(failed) == 1 else " are"
    where = " in the newest period" if all("period" in rule for rule in failed) else ""
    # A floor is compared with the observed rate, so no confidence goes with it.
    return f"On {rows}, {share}{verb} broken{where}" + (
        "." if any(rule["under_min_rate"] for rule in failed) else f", {surely}."
    )


def cautions_of(audit: AuditRecord) -> list[str]:
    """Return what qualifies a verdict: estimates, groups and attributes not judged, and warnings."""
    warnings = [*audit["warnings"], *(text for rule in audit["rules"] for text in rule["warnings"])]
    groups = [*seen_beyond(audit), *left_unjudged(audit), *left_unruled(audit)]
    return [*assumptions_of(audit), *groups, *dict.fromkeys(map(say, warnings))]


def rows_wanted(audit: AuditRecord) -> list[str]:
    """Say how many more rows would settle an inconclusive audit, if every open rule has such a number."""
    unsettled = [rule for rule in audit["rules"] if rule["verdict"] == "inconclusive"]
    if audit["verdict"] != "inconclusive" or not unsettled:
        return []
    # With no random sample yet, its size is said with the cause.
    samples = [each for rule in unsettled if (each := rule.get("random_sample")) and each["trusted"]]
    if len(samples) == len(unsettled) and all(each["needed"] for each in samples):
        return [settled_by(max(samples, key=lambda each: each["needed"] or 0))]
    if not all(needs := [rule["more_rows"] or 0 for rule in unsettled]):
        return []
    outcome = ", as a fail" * any(rule["observed_breach"] for rule in unsettled)
    return [
        f"About {max(needs):,} more audited rows would settle it{outcome}, if the figures stay as they are."
    ]


def audit_summary(audit: FilesAudit) -> Summary:
    noun = kind_of(audit).pick(yes_or_no="decision", numeric="prediction")
    partial = pass_except(audit)
    return Summary(
        tone="doubt" if partial else tone_of(audit["verdict"]),
        headline=partial or HEADLINES[audit["verdict"]],
        meaning=meaning_of(audit, count(audit["rows"], noun)),
        affected=who_is_affected(audit),
        action=[_EXCEPTIONS_ACTION if partial else _ACTIONS[audit["verdict"]], *rows_wanted(audit)],
        cautions=list(dict.fromkeys([*cautions_of(audit), *map(say, audit["notes"])])),
    )


_WEIGHTED = (
    "Changes are measured on counts weighted by each group's probability, with no random sample. So they may "
    "differ from the figures of the rules."
)


def monitor_summary(window: WindowRecord) -> Summary:
    rules_first = sorted(window["alarms"], key=lambda alarm: alarm["kind"] != "rule")
    audit, alarms = window["audit"], [sentence(say(alarm["detail"])) for alarm in rules_first]
    more = [f"And {count(len(alarms) - 3, 'more alarm')}."] if len(alarms) > 3 else []
    quiet = "" if window["verdict"] == "pass" else f", but the verdict is {window['verdict']}"
    moved = any(alarm["kind"] != "rule" for alarm in window["alarms"])
    changed = "A group's figures have moved since the model was approved. " if moved else ""
    if window["verdict"] != "fail" and any(alarm["kind"] == "rule" for alarm in window["alarms"]):
        changed += "Together, the latest windows show that a rule is broken. "
    model = f"version {window['version']}"
    estimates = [_WEIGHTED] if moved and any(rule["estimated"] for rule in audit["rules"]) else []
    return Summary(
        tone="bad" if alarms else tone_of(window["verdict"]),
        headline=f"Alarm: {model} needs attention" if alarms else f"No alarm for {model}{quiet}",
        meaning=changed + meaning_of(audit, count(window["rows"], "new row")),
        affected=[*alarms[:3], *more] or who_is_affected(audit),
        subject=subject_of(window["policy"], trained=True),
        action=_ALARM_ACTIONS if alarms else [_QUIET_ACTIONS[window["verdict"]]],
        cautions=list(dict.fromkeys([*estimates, *cautions_of(audit), *map(say, window["notes"])])),
    )
