"""Judges a window, and keeps the result in the ledger beside the windows before it."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import pandas as pd

from fairness_lib.data.tables.reading import naming, origin_of
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.errors import InputError, is_transient
from fairness_lib.governance.approvals import record_window
from fairness_lib.governance.policy_changes import changes_between
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.links import model_url
from fairness_lib.jobs.window_history import ROWS, WindowHistory, history_before
from fairness_lib.models.serving.input_format import Stated
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.monitoring.drift import feature_drift, rough_distributions
from fairness_lib.monitoring.evidence import window_rate
from fairness_lib.monitoring.judging import judge_window
from fairness_lib.monitoring.labels import LateLabels
from fairness_lib.monitoring.pool import contribution, pool_of
from fairness_lib.monitoring.pooling import alarm_name, dated, is_among, judge_pool
from fairness_lib.monitoring.terms import approved_terms, bears_on_a_window
from fairness_lib.monitoring.window import WindowRows, read_window
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.data import Profile
from fairness_lib.records.ledger import WindowDetails, WindowSummary
from fairness_lib.records.monitoring import (
    AlarmLimits,
    AlarmNotice,
    EditedFindings,
    PooledFindings,
    TrendPoint,
    WindowFindings,
    WindowRecord,
)
from fairness_lib.records.run import SettingChange
from fairness_lib.report.html import monitor_page
from fairness_lib.report.sections.trend import edited_note
from fairness_lib.report.wording import worded
from fairness_lib.storage.bundle import read_bundle
from fairness_lib.storage.entries import Entry, hash_of, now
from fairness_lib.storage.store import Store
from fairness_lib.text import count

TREND_WINDOWS = 100
# What the first release, which recorded no limits, spent on each window by default.
_RELEASED_RATE = 0.01
_NOTICES = "notices"
# What a notice's file holds once sending it has been tried, and with that any request for retraining.
_TRIED = b"tried"


@dataclass(frozen=True)
class _Look:
    """One look at a window, under any policy."""

    model: PublishedModel
    window: Snapshot
    late: LateLabels
    stated: Stated
    label_values: list[str] | None
    limits: AlarmLimits

    def under(self, policy: Policy) -> tuple[WindowRows, WindowFindings]:
        """Read the window, and judge it alone."""
        policy, chance = self._limited(policy), self.limits["window_rate"]
        known = self.label_values if policy.data.label == self.model.data.label else None
        read = read_window(self.model, policy, self.window.files, self.late, self.stated, known)
        self.window.require_unchanged()
        with naming(origin_of(self.window.files)):
            return read, judge_window(read.rows, policy, self.model.audit, self.model.policy, chance)

    def pooled(
        self, policy: Policy, read: WindowRows, alone: WindowFindings, history: WindowHistory
    ) -> tuple[WindowFindings, PooledFindings, pd.DataFrame]:
        """Return the window's findings with the pool's alarms, the pool's figures, and the rows to keep."""
        own, repeats = contribution(read.rows, read.keys, history.frames)
        pool, model = pool_of([*history.frames, own], history.shares, policy.data.better), self.model
        pooled, more = judge_pool(
            pool, alone, self._limited(policy), model.audit, model.policy, self.limits["window_rate"]
        )
        alarms = [dated(alarm, history.first_seen, history.raised) for alarm in alone["alarms"] + more]
        notes = [*pooled["warnings"], *alone["notes"], *history.notes]
        if repeats:
            notes.append(f"{count(repeats, 'row')} came in an earlier window too. Each is pooled once.")
        return {**alone, "alarm": bool(alarms), "alarms": alarms, "notes": notes}, pooled, own

    def _limited(self, policy: Policy) -> Policy:
        limits = {
            "false_alarm_rate": self.limits["false_alarm_rate"],
            "min_change": self.limits["min_change"],
        }
        return policy.model_copy(update={"monitor": policy.monitor.model_copy(update=limits)})


def monitor_window(
    store: Store,
    policy: Policy,
    model: PublishedModel,
    window: Snapshot,
    label_files: Sequence[SourceFile] = (),
    stated: Stated | None = None,
) -> WindowRecord:
    """Audit one batch of new rows by the policy that the model was approved under, and record the result.

    A window is known by its data and the model's version. Repeating it adds a ledger entry only if the
    findings changed, and it never counts twice in the trend. It is also pooled with the version's windows
    before it. A new alarm waits for `deliver_notices`.
    """
    standing = model_of(store, policy.name)
    own = [entry for entry in standing.windows if _window_of(entry) == (window.digest, model.version)]
    before = own[-1].artifacts if own else {}
    earlier: WindowRecord | None = store.get_json(before["document"]) if own else None
    kept = pd.read_parquet(io.BytesIO(store.get(before["labels"]))) if "labels" in before else None
    profile = _profile(store, standing.run_of(model.version).bundle)
    label_values, moment = profile.get("label_values") if profile else None, now()
    of_version = [entry for entry in standing.windows if entry.version == model.version]
    past = history_before(store, of_version, window.digest, moment)
    late, limits = LateLabels(label_files, kept), _limits(policy, earlier, float(past.shares[-1]))
    look = _Look(model, window, late, stated or {}, label_values, limits)
    approved = approved_terms(model, policy, label_values or ())
    read, alone = look.under(approved)
    findings, pooled, rows = look.pooled(approved, read, alone, past)
    edited = _edited(look, approved, policy)
    summary = _summary(findings, pooled, edited, window)
    if earlier and (
        _details(own[-1])["findings"] == summary["findings"]
        or (not label_files and _only_record_of_labels(earlier, findings, approved))
    ):
        return {**earlier, "repeated": True, "new_alarm": False, "report": store.path(before["report"])}

    at, rules = moment.isoformat(timespec="seconds"), [rule.describe() for rule in approved.rule]
    told = [name for entry in own for name in _details(entry)["alarms"]]
    history = [(entry.at, entry.version, _details(entry)) for entry in standing.windows]
    leading = [edited_note(edited, model.version)] if edited else []
    leading += _loosened(store, standing.windows, limits)
    training = profile.get("distributions") if profile else None
    if training is None:
        training = rough_distributions(model.schema, model.decider.made_up)
    document: WindowRecord = {
        "format": 1,
        "name": policy.name,
        "version": model.version,
        "at": at,
        "data": window.digest,
        **findings,
        "new_alarm": any("since" not in each and not is_among(each, told) for each in findings["alarms"]),
        "repeated": False,
        "notes": [*leading, *window.notes, *read.notes, *findings["notes"]],
        "rules": rules,
        "trend": _trend([*history, (at, model.version, summary)], rules),
        "files": window.records(),
        "policy": approved.record(),
        "report": None,
        "limits": limits,
        "edited": edited,
        "pooled": pooled,
        "drift": feature_drift(model.schema, read.matrix, training),
    }
    document = worded(document)
    report = store.put(monitor_page(document).encode(), ".html")
    artifacts = {"document": store.put_json(document), "report": report}
    artifacts[ROWS] = store.put(rows.to_parquet(), ".parquet")
    if read.late_labels is not None:
        artifacts["labels"] = store.put(read.late_labels.to_parquet(), ".parquet")
    # The notice comes first, so that the ledger never holds an alarm that nobody will hear of.
    if document["new_alarm"]:
        store.folder.write(_notice_name(policy.name, model.version, summary), b"")
    record_window(store, policy.name, model.version, summary, artifacts)
    return {**document, "report": store.path(report)}


def deliver_notices(store: Store, policy: Policy, send: Callable[[Policy, AlarmNotice], bool]) -> None:
    """Send each of the model's alarms that has not been delivered yet. `send` returns whether it was.

    A notice is removed only afterwards, so a crash may repeat it and cannot lose it.
    """
    if not (waiting := {file.name for file in store.folder.files(_NOTICES)}):
        return
    model = model_of(store, policy.name)
    quiet = policy.model_copy(update={"monitor": policy.monitor.model_copy(update={"retrain": False})})
    entries = {_notice_name(policy.name, entry.version, _details(entry)): entry for entry in model.windows}
    for name, entry in entries.items():
        if name in waiting and (content := store.folder.read(name)) is not None:
            # An alarm on a version that has been replaced is news, but no reason to retrain.
            acts = entry.version == model.live and content != _TRIED
            artifacts = entry.artifacts
            document: AlarmNotice = store.get_json(artifacts["document"])
            document |= {
                "report": store.path(artifacts["report"]),
                "url": model_url(store.folder, policy.name),
            }
            if send(policy if acts else quiet, document):
                store.folder.remove(name)
            else:
                store.folder.write(name, _TRIED)


def version_that_saw(store: Store, name: str) -> dict[str, int | None]:
    """For each window's data, the version that it was first judged with."""
    return dict(map(_window_of, reversed(model_of(store, name).windows)))


def _notice_name(name: str, version: int | None, summary: WindowSummary) -> str:
    return f"{_NOTICES}/{hash_of([name, version, summary['data'], summary['alarms']])}"


def _profile(store: Store, bundle: str) -> Profile | None:
    return cast(Profile | None, json.loads(read_bundle(store, bundle).get("profile.json", b"null")))


def _limits(policy: Policy, earlier: WindowRecord | None, share: float) -> AlarmLimits:
    """Return the policy's limits for alarms, but none looser than this window has been held to."""
    rate, change = policy.monitor.false_alarm_rate, policy.monitor.min_change
    chance = window_rate(rate, share)
    if earlier and earlier["alarm"]:
        then = earlier.get("limits") or AlarmLimits(false_alarm_rate=_RELEASED_RATE, min_change=change)
        chance = max(chance, then.get("window_rate", then["false_alarm_rate"]))
        rate, change = max(rate, then["false_alarm_rate"]), min(change, then["min_change"])
    return {"false_alarm_rate": rate, "min_change": change, "window_rate": chance}


def _loosened(store: Store, windows: list[Entry], limits: AlarmLimits) -> list[str]:
    """Return a note if alarms have become harder to raise. [monitor] is no part of what was approved."""
    if not windows or not store.intact(ref := windows[-1].artifacts["document"]):
        return []
    if not (then := cast(WindowRecord, store.get_json(ref)).get("limits")):
        return []
    if limits["min_change"] <= then["min_change"] and limits["false_alarm_rate"] >= then["false_alarm_rate"]:
        return []
    now_, was = (f"{each['min_change']:g} and {each['false_alarm_rate']:g}" for each in (limits, then))
    return [f"Alarms are harder to raise than before: min_change and false_alarm_rate are {now_}, not {was}."]


def _changes(before: PolicyRecord, after: Policy) -> list[SettingChange]:
    return [change for change in changes_between(before, after.record()) if bears_on_a_window(change["key"])]


def _edited(look: _Look, approved: Policy, present: Policy) -> EditedFindings | None:
    if not (changes := _changes(approved.record(), present)):
        return None
    found = EditedFindings(changes=changes, verdict=None, audit=None, alarms=[], problem=None)
    if present.kind is not approved.kind:
        return {**found, "problem": "it is for another kind of label than the model predicts."}
    try:
        _, findings = look.under(present)
    except InputError as error:
        if is_transient(error):
            raise
        return {**found, "problem": str(error)}
    return {**found, "verdict": findings["verdict"], "audit": findings["audit"], "alarms": findings["alarms"]}


def _only_record_of_labels(earlier: WindowRecord, findings: WindowFindings, approved: Policy) -> bool:
    """Return whether the first release, which kept no labels, judged this window with more of them."""
    richer = "limits" not in earlier and earlier["labelled"] > findings["labelled"]
    return richer and not _changes(earlier["policy"], approved)


def _details(entry: Entry) -> WindowDetails:
    return cast(WindowDetails, entry.details)


def _window_of(entry: Entry) -> tuple[str, int | None]:
    return _details(entry)["data"], entry.version


def _summary(
    findings: WindowFindings, pooled: PooledFindings, edited: EditedFindings | None, window: Snapshot
) -> WindowSummary:
    rules, alarms = findings["audit"]["rules"], list(map(alarm_name, findings["alarms"]))
    # Labels for an earlier window move the pooled figures of all later ones. Only an alarm makes that news.
    own = {**findings, "alarms": alarms, "notes": None}
    return {
        "rows": findings["rows"],
        "labelled": findings["labelled"],
        "alarm": findings["alarm"],
        "verdict": findings["verdict"],
        "data": window.digest,
        "findings": hash_of([own, edited] if edited else own),
        "alarms": alarms,
        "observed": {rule["description"]: rule["observed"] for rule in rules},
        "pooled": {rule["description"]: each for rule, each in zip(rules, pooled["observed"], strict=True)},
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
            "pooled": [summary.get("pooled", {}).get(rule) for rule in rules],
        }
    return list(points.values())[-TREND_WINDOWS:]
