"""A sample of benchmarks/crashes.py: kill -9 and failing writes, on stores with real models."""

import random
from functools import partial

import pytest

from benchmarks.crashes import Case, Fault, decision_cases
from fairness_lib.data.simulation import loans
from fairness_lib.storage.store import Store
from support.published import publish
from support.recorded import record, record_automatically


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes")
    first, second = (publish(folder, loans(rows=2000, seed=seed)) for seed in (1, 2))
    files = first.decider.to_files()
    record(second.store, files=files)
    (empty := folder / "empty").mkdir()
    found = {"first run": Case(partial(record_automatically, files), empty, folder)}
    assert not Store.open(empty).exists
    return found | decision_cases(folder / "store", folder)


@pytest.mark.parametrize("name", ["first run", "approve", "publish", "rollback", "suspend", "erase"])
def test_a_killed_command_leaves_the_old_or_the_new(cases, tmp_path, name):
    case, chance = cases[name], random.Random(name)
    faults = [Fault(at, chance.uniform(0, 0.002)) for at in chance.sample(range(1, case.steps), 3)]
    results = [case.trial(tmp_path, fault) for fault in (Fault(2), *faults, Fault(case.steps))]
    assert [result["problems"] for result in results] == [[]] * 5
    assert (results[0]["ledger"], results[-1]["ledger"]) == ("old", "new")


@pytest.mark.parametrize("name", ["approve", "publish", "rollback"])
@pytest.mark.parametrize("limit", [0, 16_384])
def test_a_write_that_fails_is_reported_and_changes_nothing(cases, tmp_path, name, limit):
    """The first limit stops SQLite's journal, and the second the database's own pages."""
    assert cases[name].trial(tmp_path, Fault(file_limit=limit)) == {
        "status": 2,
        "ledger": "old",
        "problems": [],
    }


@pytest.mark.parametrize("name", ["suspend", "resume", "erase", "acknowledge"])
def test_a_killed_act_is_finished_by_repeating_it(cases, tmp_path, name):
    case = cases[name]
    faults = [Fault(at) for at in (case.steps // 2, case.steps - 4)]
    assert [case.trial(tmp_path, fault)["problems"] for fault in faults] == [[], []]
