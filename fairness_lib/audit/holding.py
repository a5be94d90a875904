"""Holds back a rule of a finished audit, for a reason that its own figures do not show."""

from fairness_lib.audit.verdict import worst
from fairness_lib.audit.wording import settled_by
from fairness_lib.records.audit import AuditRecord, Verdict


def hold_back(
    audit: AuditRecord, index: int, reason: str, verdict: Verdict = "inconclusive", advice: str | None = None
) -> None:
    """Make a rule's verdict, and the audit's, no better than `verdict`. The reason leads the rule's own."""
    rule = audit["rules"][index]
    rule["held_back"] = [*rule.get("held_back", []), reason]
    rule["reason"] = f"{reason} {rule['reason']}"
    rule["verdict"], rule["more_rows"] = worst([rule["verdict"], verdict]), None
    if sample := rule.get("random_sample"):
        # No size of sample removes this cause.
        wanted, sample["needed"] = settled_by(sample), None
        rule["reason"] = rule["reason"].removesuffix(f" {wanted}")
        rule["held_back"] = [cause for cause in rule["held_back"] if cause != wanted]
    rule["advice"] = advice or rule["advice"]
    audit["verdict"] = worst([audit["verdict"], verdict])
