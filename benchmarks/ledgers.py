"""The stores on which speed.py times whatever reads a ledger: one of 11 entries, and two of 20,000."""

from dataclasses import replace
from pathlib import Path

from fairness_lib.data.simulation import loans
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.governance.loading import open_model
from fairness_lib.governance.recording import commit, propose
from fairness_lib.governance.state import changing, model_of
from fairness_lib.jobs.monitor import monitor_window
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import parse_policy
from fairness_lib.storage.entries import Entry, head_of
from fairness_lib.storage.store import Store

MODELS, ENTRIES, VERSIONS = 200, 100, 11
POLICY = """
name = "loans"
data = { source = "rows.csv", label = "repaid", favourable = ["yes"] }
sensitive = { sex = {} }
rule = [{ metric = "demographic_parity", by = ["sex"], max_gap = 0.2 }]
model = { kind = "logistic" }
"""


def one_model(folder: Path) -> Store:
    """Return a store with two versions, a waiting request and an open alarm."""
    store, policy = Store.open(folder / "small", create=True), parse_policy(POLICY, folder=folder)
    for seed in (1, 2, 3):
        loans(rows=4000, seed=seed).to_csv(folder / "rows.csv", index=False)
        run = commit(store, propose(store, retrain(store, policy, "trainer")))
        if seed < 3:
            approve(store, run["run"], Act("reviewer", "Read the report."))
    for seed in (4, 5, 6, 7):
        rows = loans(rows=2000, seed=seed)
        rows["credit_score"] -= 90 * (seed == 7) * (rows["sex"] == "female")
        rows.to_csv(folder / "rows.csv", index=False)
        monitor_window(store, policy, open_model(store, "loans"), Snapshot.take(["rows.csv"], folder))
    return store


def many_models(small: Store, folder: Path) -> Store:
    """Return a store with the same files, whose models repeat the one model's entries under other names."""
    store, real = _with_files_of(small, folder / "large"), model_of(small, "loans").entries
    version, request, calm, alarm = real[:3], real[6], real[7], real[-1]
    turns: list[list[Entry]] = [
        [replace(each, run=f"{number:04}", version=each.version and number) for each in version]
        for number in range(1, VERSIONS + 1)
    ]
    windows = [calm] * (ENTRIES - 3 * VERSIONS - 2) + [alarm]
    turns += [
        [replace(each, version=VERSIONS, details=each.details | {"data": str(number)})]
        for number, each in enumerate(windows)
    ]
    with store.ledger.writing() as writing:
        for turn in [*turns, [request]]:
            for place in range(MODELS):
                name = f"loans {place}" if place else "loans"
                for entry in turn:
                    writing.append(
                        replace(entry, name=name, run=f"{place}-{entry.run}", previous=head_of(writing.links))
                    )
    return store


def many_versions(small: Store, folder: Path) -> Store:
    """Return a store with the same files, whose one model was published again and again."""
    store, version = _with_files_of(small, folder / "long"), model_of(small, "loans").entries[:3]
    with changing(store, "loans") as change:
        for number in range(1, MODELS * ENTRIES // 3 + 1):
            hashes = version[0].details["hashes"] | {"data": f"{number:064x}"}
            for each in version:
                details = each.details | {"hashes": hashes}
                change.add(
                    replace(each, run=f"{number:012x}", version=each.version and number, details=details)
                )
    return store


def _with_files_of(small: Store, location: Path) -> Store:
    store = Store.open(location, create=True)
    for file in [*small.folder.files("artifacts"), *small.folder.files("bundles")]:
        store.folder.write(file.name, small.folder.read(file.name))
    return store
