"""The stages of scheduled monitoring."""

from dataclasses import dataclass

from fairgate.tasks.arrival import require_monitor_places, wait_until_settled
from fairgate.tasks.notify import raise_alarm
from fairgate.tasks.stages import retried
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.sources import Snapshot, with_rows
from fairness_lib.governance.loading import open_model
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.monitor import monitor_window, version_that_saw
from fairness_lib.policy.schema import Policy
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.records.output import Output
from fairness_lib.storage.entries import hash_of
from fairness_lib.storage.store import Store


@dataclass(frozen=True)
class Window:
    """One file of new rows. `key` covers all that could change its findings."""

    snapshot: Snapshot
    labels: list[SourceFile]
    version: int
    key: str


@retried("open store")
def open_store(location: str) -> Store:
    return Store.open(location)


reach_sources = retried("reach sources")(require_monitor_places)
sound_alarm = retried("raise alarm")(raise_alarm)


@retried("find windows")
def find_windows(store: Store, policy: Policy) -> list[Window]:
    """Return the files that are new, or whose labels or policy are.

    A file stays with the version that first saw it.
    """
    if (live := model_of(store, policy.name).live) is None:
        return []
    labels = with_rows(wait_until_settled(policy, policy.monitor.labels))
    files = with_rows([f for f in wait_until_settled(policy, policy.monitor.source) if f not in labels])
    shared = {
        "labels": [file.digest() for file in labels],
        "policy": policy.record(),
        "limits": [policy.monitor.false_alarm_rate, policy.monitor.min_change],
    }
    seen, windows = version_that_saw(store, policy.name), []
    for file in files:
        snapshot = Snapshot([file], [file.digest()], [])
        version = seen.get(snapshot.digest) or live
        key = hash_of(shared | {"window": snapshot.digest, "version": version})
        if snapshot.digest not in seen or not store.cached(key):
            windows.append(Window(snapshot, labels, version, key))
    return windows


@retried("judge window")
def judge(store: Store, policy: Policy, window: Window) -> WindowRecord:
    model = open_model(store, policy.name, window.version)
    document = monitor_window(store, policy, model, window.snapshot, window.labels)
    store.remember(window.key, store.save(Output({})))
    return document
