"""The live version of a long ledger, found through a few entries, against the replay of all of them."""

import contextlib
import pickle
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairness_lib import InputError, Refusal, load_model
from fairness_lib.data.simulation import loans
from fairness_lib.governance import approvals, state
from fairness_lib.governance.approvals import Act
from fairness_lib.governance.state import model_of
from fairness_lib.storage.entries import Entry, head_of
from fairness_lib.storage.ledger import Ledger
from fairness_lib.storage.store import Store
from support.published import publish
from support.recorded import Desk, key_file, policy_with, record


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "SHORT_LEDGER", 0)
    return Desk(tmp_path / "store")


def without_reading_all(store, version=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Ledger, "links")
        found, run = state.publication(store, "loans", version)
    return found, run.bundle


def assert_agrees_through_a_history(store, steps):
    chance = random.Random(0)
    for step in range(steps):
        name = chance.choice(["loans", "loans", "cards"])
        run = record(store, step, policy=policy_with(name))["run"]
        kind = chance.choice(["approve", "approve", "reject", "rollback"]) if step > 2 else "approve"
        with contextlib.suppress(Refusal):
            reason = f'Text such as ,"kind":"publish","name": and "run":"{run}","signature": stays text.'
            getattr(approvals, kind)(store, name if kind == "rollback" else run, Act("reviewer", reason))
        if (model := model_of(store, "loans")).live:
            assert without_reading_all(store) == (model.live, model.current_run.bundle)
    assert {"rollback", "reject"} <= {entry.kind for entry in model.entries}
    for version, run in model.versions.items():
        assert without_reading_all(store, version) == (version, run.bundle)
    with pytest.raises(InputError, match="has no version 99"):
        state.publication(store, "loans", 99)


def test_a_few_entries_give_what_all_of_them_do(desk):
    assert_agrees_through_a_history(desk.store, 16)


@pytest.mark.server
def test_they_do_on_postgresql(desk, tmp_path, postgres_url):
    assert_agrees_through_a_history(Store.open(tmp_path / "shared", postgres_url, create=True), 16)


def test_no_query_reads_the_whole_table(desk):
    approvals.approve(desk.store, desk.record()["run"], Act("reviewer", "Read it."))
    with desk.store.ledger.searching("loans") as search:
        asked, connection = [], search._connection.connection.driver_connection
        connection.set_trace_callback(asked.append)
        search.every("approvers"), search.every("rollback"), search.every("publish")
        plans = [connection.execute(f"EXPLAIN QUERY PLAN {query}").fetchall() for query in list(asked)]
    assert ["INDEX fairgate_" in plan[0][-1] for plan in plans] == [True] * 3


@pytest.mark.parametrize("forged", ["publish", "approve and publish", "publish again", "rollback", "edit"])
def test_an_entry_without_the_right_to_be_there_makes_nothing_live(desk, tmp_path, forged):
    policy = policy_with(approvers={"reviewer": key_file(tmp_path / "key")})
    for data in (1, 2):
        assert (
            desk.decide("approve", desk.record(data, policy=policy)["run"], "--key", tmp_path / "key").status
            == 0
        )
    desk.record(3, policy=policy)
    first, _, waiting = model_of(desk.store, "loans").runs.values()
    assert without_reading_all(desk.store)[0] == 2

    def slip_in(kind, run, version):
        with desk.store.ledger.writing() as writing:
            at, details = waiting.entry.at, {"hashes": run.hashes}
            writing.append(
                Entry(kind, "loans", "reviewer", "", run.id, version, details, at, head_of(writing.links))
            )

    if forged == "edit":
        with contextlib.closing(sqlite3.connect(desk.folder / "ledger.sqlite")) as database, database:
            bundles = model_of(desk.store, "loans").current_run.bundle, waiting.bundle
            database.execute("UPDATE fairgate_entries SET body = replace(body, ?, ?)", bundles)
    elif forged == "rollback":
        slip_in("rollback", first, 1)
    else:
        if forged.startswith("approve"):
            slip_in("approve", waiting, None)
        slip_in("publish", first if forged.endswith("again") else waiting, 3)
    with pytest.raises(Refusal):
        state.publication(desk.store, "loans")


def test_a_following_model_takes_up_publications_and_rollbacks(tmp_path, monkeypatch):
    live, person = publish(tmp_path, loans(rows=500)), loans(rows=500).iloc[0].to_dict()
    prompt, slow = (load_model("loans", live.store.location, follow=seconds) for seconds in (0, 3600))
    first = prompt.decide(person)
    publish(tmp_path, loans(rows=500, seed=1))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(prompt.decide, [person] * 8))
    assert answers == [load_model("loans", live.store.location).decide(person)] * 8
    assert (answers[0]["version"], slow.version, pickle.loads(pickle.dumps(slow)).version) == (2, 1, 2)
    approvals.rollback(live.store, "loans", Act("reviewer", "Going back."))
    assert prompt.decide(person) == first

    # A ledger that is away stops nothing, and one that is damaged stops everything.
    (tmp_path / "store").rename(tmp_path / "unmounted")
    with pytest.warns(RuntimeWarning, match="is no longer there"):
        assert prompt.decide(person) == first
    (tmp_path / "unmounted").rename(tmp_path / "store")
    ledger = tmp_path / "store/ledger.sqlite"
    ledger.rename(tmp_path / "away")
    ledger.mkdir()
    with pytest.warns(RuntimeWarning, match="Version 1 of 'loans' may no longer be live"):
        assert prompt.decide(person) == first
    ledger.rmdir()
    for _ in range(2):
        with pytest.raises(Refusal):
            prompt.decide(person)
    with pytest.raises(InputError, match="cannot go with a version"):
        load_model("loans", live.store.location, version=1, follow=True)
