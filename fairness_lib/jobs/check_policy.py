"""Tries a policy on its data without training: what would be read, and whether it can prove the rules."""

from fairness_lib.audit.safeguards import doubts_on
from fairness_lib.data.checks.forecast import RowForecast
from fairness_lib.data.checks.representation import run_checks
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.jobs.audit_files import audit_files
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import Profile, Readiness
from fairness_lib.report.sections.audit_summary import rows_wanted
from fairness_lib.report.wording import worded
from fairness_lib.report.wording.table import say


def readiness(dataset: Dataset, policy: Policy, live: Profile | None) -> Readiness:
    """Run the checks, and return whether the data is fit to train on and enough to prove each rule."""
    checks = run_checks(dataset, policy, live)
    doubts = list(doubts_on(fitted)) if (fitted := dataset.facts.get("fitted")) else []
    ready = not doubts and all(check["status"] != "fail" for check in checks)
    return {
        "name": policy.name,
        "ready": ready,
        "command": "run",
        "rows": dataset.facts["rows"],
        "features": [{"name": feature.name, "kind": feature.kind} for feature in dataset.schema.features],
        "groups": [
            {"by": [name], "group": [group], "rows": rows}
            for name, column in dataset.groups.items()
            for group, rows in column.value_counts(sort=False).items()
        ],
        "rules": RowForecast(dataset, policy).records() if ready else [],
        "checks": checks,
        "notes": [*dataset.facts["notes"], *doubts],
    }


def audit_readiness(policy: Policy, snapshot: Snapshot) -> Readiness:
    """Return the readiness of a policy that only judges decisions made elsewhere.

    The audit is run, and the rows are enough for each rule that they settle.
    """
    audit = worded(audit_files(policy, snapshot))
    withheld = [reason for rule in audit["rules"] for reason in rule.get("held_back", [])]
    return {
        "name": policy.name,
        "ready": True,
        "command": "audit",
        "rows": {"read": audit["rows"] + audit["excluded"], "excluded": audit["excluded"]},
        "features": [],
        "groups": [{"by": g["by"], "group": g["group"], "rows": g["rows"]} for g in audit["groups"]],
        "rules": [
            {
                "description": rule["description"],
                "rows_needed": rule["more_rows"] and audit["rows"] + rule["more_rows"],
                "rows_available": audit["rows"],
                "enough": rule["verdict"] != "inconclusive",
            }
            for rule in audit["rules"]
        ],
        "checks": [],
        "notes": list(dict.fromkeys([*map(say, audit["notes"]), *withheld, *rows_wanted(audit)])),
    }
