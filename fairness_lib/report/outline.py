"""Which sections each kind of report has, in reading order."""

from collections.abc import Sequence

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.audit import FilesAudit
from fairness_lib.records.ledger import Event
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import Section
from fairness_lib.report.formatting import moment, whole
from fairness_lib.report.sections.alternatives import alternatives_section
from fairness_lib.report.sections.diagnosis import diagnosis_section
from fairness_lib.report.sections.drift import drift_section
from fairness_lib.report.sections.groups import (
    groups_section,
    ll144_section,
    outcomes_section,
    significance_section,
)
from fairness_lib.report.sections.looks import looks_section
from fairness_lib.report.sections.provenance import (
    events_of,
    events_section,
    policy_section,
    record_section,
    run_record,
)
from fairness_lib.report.sections.rules import rules_section, unjudged_section
from fairness_lib.report.sections.run import (
    changes_section,
    checks_section,
    comparison_section,
    thresholds_section,
)
from fairness_lib.report.sections.run_summary import is_estimated
from fairness_lib.report.sections.scores import scores_section
from fairness_lib.report.sections.trend import alarms_section, edited_section, shifts_section, trend_section
from fairness_lib.report.sections.walk import walk_section
from fairness_lib.report.trained_run import as_trained, trains

_UNTESTED = "The stored model itself: it trained on every row, so none was left to test it on."


def run_outline(run: RunRecord, events: Sequence[Event]) -> list[Section]:
    record = [events_section(events_of(run, events)), policy_section(run["policy"]), run_record(run)]
    if (trained := as_trained(run)) is None:
        return filled([checks_section(run), *record])
    final, before, earlier = trained.final, trained.before, trained.earlier
    estimated = [name for name in run["policy"]["sensitive"] if is_estimated(run, [name])]
    return filled(
        [
            rules_section(final, before, earlier=earlier),
            looks_section(run),
            groups_section(final, before, earlier),
            scores_section(final, before, earlier),
            changes_section(trained),
            *([alternatives_section(trained)] if trains(run) else []),
            walk_section(trained),
            checks_section(run),
            *([diagnosis_section(run["diagnosis"], estimated, trained.baseline)] if trains(run) else []),
            thresholds_section(run),
            comparison_section(trained),
            unjudged_section(final, [_UNTESTED] if run["evidence"] == "cross_fit" else []),
            outcomes_section(final),
            significance_section(final),
            *record,
        ]
    )


def audit_outline(audit: FilesAudit, policy: PolicyRecord) -> list[Section]:
    facts = {"Rows audited": whole(audit["rows"]), "Rows left out by the policy": whole(audit["excluded"])}
    return filled(
        [
            rules_section(audit, subject="These decisions"),
            groups_section(audit),
            scores_section(audit, subject="These scores"),
            significance_section(audit),
            ll144_section(audit["ll144"]),
            outcomes_section(audit),
            unjudged_section(audit),
            policy_section(policy, ("rule", "decisions", "sensitive", "data", "gate")),
            record_section(facts, {}, audit["files"]),
        ]
    )


def monitor_outline(window: WindowRecord) -> list[Section]:
    audit = window["audit"]
    facts = {
        "Version": str(window["version"]),
        "Checked": moment(window["at"]),
        "Rows": whole(window["rows"]),
        "Rows with a known outcome": whole(window["labelled"]),
    }
    return filled(
        [
            alarms_section(window),
            edited_section(window),
            trend_section(window),
            shifts_section(window),
            drift_section(window),
            rules_section(audit, subject="These rows"),
            groups_section(audit),
            scores_section(audit, subject="These rows"),
            outcomes_section(audit),
            unjudged_section(audit),
            policy_section(window["policy"], ("rule", "sensitive", "gate")),
            record_section(facts, {"data": window["data"]}, window["files"]),
        ]
    )


def filled(sections: list[Section]) -> list[Section]:
    return [section for section in sections if section.blocks]
