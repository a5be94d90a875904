"""Eight processes decide at once while a ninth predicts."""

import json
from functools import partial

import pytest

from benchmarks.crashes import PROCESSES
from fairness_lib import load_model
from fairness_lib.data.simulation import loans
from fairness_lib.governance.state import model_of
from fairness_lib.governance.verify import verify_store
from fairness_lib.storage.store import Store
from support.published import publish
from support.recorded import contend, policy_with, record


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = (publish(tmp_path_factory.mktemp("model"), loans(rows=2000, seed=seed)) for seed in (1, 2))
    return [each.decider.to_files() for each in made]


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
def ledger(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None


def test_eight_processes_leave_one_history(tmp_path, ledger, models):
    store, rows = Store.open(tmp_path, ledger, create=True), loans(rows=50, seed=3)
    expected = []
    for data in (0, 1):
        record(store, data, files=models[data], policy=policy_with(approval="auto"))
        expected.append(load_model("loans", tmp_path, ledger=ledger).predict(rows)["score"].tolist())
    assert expected[0] != expected[1]

    start, results = PROCESSES.Barrier(9), PROCESSES.SimpleQueue()
    workers = [
        PROCESSES.Process(target=contend, args=(tmp_path, ledger, worker, models, start, results))
        for worker in range(1, 9)
    ]
    for worker in workers:
        worker.start()
    start.wait(600)
    answers = []
    while any(worker.is_alive() for worker in workers):
        answers.append(load_model("loans", tmp_path, ledger=ledger).predict(rows))
    assert [worker.exitcode for worker in workers] == [0] * 8

    assert verify_store(store)["ok"]
    versions = model_of(store, "loans").versions
    assert answers
    for answer in answers:
        data = int(versions[answer["version"][0]].hashes["data"].split()[1])
        assert answer["score"].tolist() == expected[data % 2]
    check_history([json.loads(link.body) for link in store.links()], [results.get() for _ in workers])
    print(f"{len(store.links())} entries, {len(versions)} versions, {len(answers)} predictions")


def check_history(entries, acknowledged):
    """From the raw entries, without the product's rules."""
    of_kind = {
        kind: [e for e in entries if e["kind"] == kind]
        for kind in ("approve", "reject", "publish", "rollback")
    }
    approved, rejected = ([entry["run"] for entry in of_kind[kind]] for kind in ("approve", "reject"))
    assert len({*approved, *rejected}) == len(approved) + len(rejected) > 2
    assert [(e["version"], e["run"]) for e in of_kind["publish"]] == list(enumerate(approved, 1))
    live = None
    for entry in entries:
        assert entry["kind"] != "rollback" or entry["details"]["from"] == live
        live = entry["version"] or live
    told = [decision for decisions in acknowledged for decision in decisions]
    for kind, run, version, _, _ in told:
        assert kind != "approve" or approved[version - 1] == run
        assert kind != "reject" or run in rejected
    rolled = [(version, by, reason) for kind, _, version, by, reason in told if kind == "rollback"]
    assert sorted(rolled) == sorted((e["version"], e["by"], e["reason"]) for e in of_kind["rollback"])


def test_eight_processes_can_make_the_same_store(tmp_path, ledger):
    make = partial(Store.open, tmp_path / "new", ledger, create=True)
    workers = [PROCESSES.Process(target=make) for _ in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 8
    assert verify_store(make())["ok"]
