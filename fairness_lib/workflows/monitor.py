"""Judges a window, and keeps the result in the ledger beside the windows before it."""

from collections.abc import Sequence
from typing import cast

from fairness_lib.monitoring.judging import judge_window
from fairness_lib.monitoring.window import read_window
from fairness_lib.policy.schema import Policy
from fairness_lib.records.ledger import WindowDetails, WindowSummary
from fairness_lib.records.monitoring import TrendPoint, WindowFindings, WindowRecord
from fairness_lib.registry.approvals import record_window
from fairness_lib.registry.state import model_of
from fairness_lib.report.html import monitor_page
from fairness_lib.serving.input_format import Stated
from fairness_lib.serving.published_model import PublishedModel
from fairness_lib.storage.entries import Entry, hash_of, now
from fairness_lib.storage.store import Store
from fairness_lib.tables.reading import naming, origin_of
from fairness_lib.tables.sources import Snapshot, SourceFile

TREND_WINDOWS = 100


def monitor_window(
    store: Store,
    policy: Policy,
    model: PublishedModel,
    window: Snapshot,
    label_files: Sequence[SourceFile] = (),
    stated: Stated | None = None,
) -> WindowRecord:
    """Audit one batch of new rows and record the result.

    A window is known by its data and the model's version. Repeating it adds a ledger entry only if the
    findings changed, and it never counts twice in the trend.
    """
    rows, notes = read_window(model, policy, window.files, label_files, stated or {})
    window.require_unchanged()
    with naming(origin_of(window.files)):
        findings = judge_window(rows, policy, model.audit, model.policy)
    entries = model_of(store, policy.name).windows
    own = [entry for entry in entries if _window_of(entry) == (window.digest, model.version)]
    summary = _summary(findings, window)
    if own and _details(own[-1])["findings"] == summary["findings"]:
        artifacts = own[-1].artifacts
        earlier: WindowRecord = store.get_json(artifacts["document"])
        return {**earlier, "repeated": True, "new_alarm": False, "report": store.path(artifacts["report"])}

    at, rules = now().isoformat(timespec="seconds"), [rule.describe() for rule in policy.rule]
    told = {name for entry in own for name in _details(entry)["alarms"]}
    history = [(entry.at, entry.version, _details(entry)) for entry in entries]
    document: WindowRecord = {
        "format": 1,
        "name": policy.name,
        "version": model.version,
        "at": at,
        "data": window.digest,
        **findings,
        "new_alarm": not told.issuperset(summary["alarms"]),
        "repeated": False,
        "notes": [*window.notes, *notes, *findings["notes"]],
        "rules": rules,
        "trend": _trend([*history, (at, model.version, summary)], rules),
        "files": window.records(),
        "policy": policy.record(),
        "report": None,
    }
    report = store.put(monitor_page(document).encode(), ".html")
    artifacts = {"document": store.put_json(document), "report": report}
    record_window(store, policy.name, model.version, summary, artifacts)
    return {**document, "report": store.path(report)}


def version_that_saw(store: Store, name: str) -> dict[str, int | None]:
    """For each window's data, the version that it was first judged with."""
    return dict(map(_window_of, reversed(model_of(store, name).windows)))


def alarm_policy(store: Store, policy: Policy, document: WindowRecord) -> Policy:
    """Return the policy by which to act on an alarm: with `retrain` off unless the version is live.

    An alarm on a version that has been replaced is news, but no reason to retrain.
    """
    if document["version"] == model_of(store, policy.name).live:
        return policy
    return policy.model_copy(update={"monitor": policy.monitor.model_copy(update={"retrain": False})})


def _details(entry: Entry) -> WindowDetails:
    return cast(WindowDetails, entry.details)


def _window_of(entry: Entry) -> tuple[str, int | None]:
    return _details(entry)["data"], entry.version


def _summary(findings: WindowFindings, window: Snapshot) -> WindowSummary:
    return {
        "rows": findings["rows"],
        "labelled": findings["labelled"],
        "alarm": findings["alarm"],
        "verdict": findings["verdict"],
        "data": window.digest,
        "findings": hash_of(findings),
        "alarms": [hash_of({**alarm, "detail": None})[:16] for alarm in findings["alarms"]],
        "observed": {rule["description"]: rule["observed"] for rule in findings["audit"]["rules"]},
    }


def _trend(history: list[tuple[str, int | None, WindowSummary]], rules: list[str]) -> list[TrendPoint]:
    """Return a point for each recent window, at the time of its first sight, with its latest findings."""
    points: dict[tuple[str, int | None], TrendPoint] = {}
    for at, version, summary in history:
        key = summary["data"], version
        points[key] = {
            "at": points[key]["at"] if key in points else at,
            "version": version,
            "rows": summary["rows"],
            "labelled": summary["labelled"],
            "alarm": summary["alarm"],
            "verdict": summary["verdict"],
            "observed": [summary["observed"].get(rule) for rule in rules],
        }
    return list(points.values())[-TREND_WINDOWS:]
