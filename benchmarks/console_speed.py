"""Time the console's pages with one model, and with 200 models and 20,000 ledger entries.

    python benchmarks/console_speed.py

Every model has a live version, a waiting request and an open alarm, so the large inbox is as full as it can
be. The one model has 11 entries. In the large store each has 100, a third of them runs, approvals and
publications, and the rest monitored windows. Both consoles are real processes, asked in turn.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import httpx

from fairness_lib.data.simulation import loans
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.governance.loading import open_model
from fairness_lib.governance.recording import commit, propose
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.monitor import monitor_window
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import parse_policy
from fairness_lib.storage.entries import Entry, head_of
from fairness_lib.storage.store import Store

MODELS, ENTRIES, VERSIONS, REPEATS = 200, 100, 11, 100
PAGES = {"Inbox": "/", "A model": "/models/loans", "Inventory": "/models"}
POLICY = """
name = "loans"
data = { source = "rows.csv", label = "repaid", favourable = ["yes"] }
sensitive = { sex = {} }
rule = [{ metric = "demographic_parity", by = ["sex"], max_gap = 0.2 }]
model = { kind = "logistic" }
"""


def one_model(folder: Path) -> Store:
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
    store, real = Store.open(folder / "large", create=True), model_of(small, "loans").entries
    for file in small.folder.files("artifacts"):
        store.folder.write(file.name, small.folder.read(file.name))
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


def signed_in(store: Store, stack: ExitStack) -> httpx.Client:
    command = [Path(sys.executable).with_name("fairgate"), "console", "--port", "0", "--json"]
    process = stack.enter_context(
        subprocess.Popen(
            [*command, "--invite", "reviewer", "--store", store.location], stdout=subprocess.PIPE
        )
    )
    stack.callback(process.terminate)
    said = json.loads(b"".join([*iter(process.stdout.readline, b"}\n"), b"}"]))
    client = httpx.Client(base_url=said["url"], trust_env=False, timeout=60)
    client.get(said["invitation"]["url"])
    return client


def seconds(client: httpx.Client, path: str) -> float:
    start = time.perf_counter()
    client.get(path).raise_for_status()
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        stores = [first := one_model(Path(scratch)), many_models(first, Path(scratch))]
        print("Entries:", *(len(each.links()) for each in stores))
        clients = [signed_in(each, held) for each in stores]
        for title, page in PAGES.items():
            cold = [seconds(each, page) for each in clients]
            times = [[seconds(each, page) for each in clients] for _ in range(REPEATS)]
            one, many = map(statistics.median, zip(*times, strict=True))
            print(f"| {title} | {1000 * one:.1f} ms | {1000 * many:.1f} ms | {many / one:.1f} |", end=" ")
            print(f"first visit: {1000 * cold[0]:.0f} and {1000 * cold[1]:.0f} ms")
        inbox = clients[1].get("/").text
        assert f"Waiting for you ({MODELS})" in inbox
        assert f"Open alarms ({MODELS})" in inbox
