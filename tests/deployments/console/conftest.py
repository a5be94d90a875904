"""Stores with real runs, made once. Each test gets a copy, and a console of its own."""

import numpy as np
import pytest

from fairness_lib.governance.approvals import Act, approve, reject
from fairness_lib.storage.store import Store
from support.console import console, copy_of, raise_alarm, train, watch
from support.lending import loans
from support.reports import HOSTILE


@pytest.fixture(scope="session")
def full_store(tmp_path_factory):
    """`loans` has two versions, an alarm and a request. The other models each show one state."""
    folder = tmp_path_factory.mktemp("console")
    store = Store.open(folder / "store", create=True)
    for seed in (1, 2):
        approve(
            store,
            train(store, folder, seed=seed),
            Act("First Reviewer", f"Within the limit on batch {seed}."),
        )
    watch(store, folder, loans(2000, 5, historical=1))
    raise_alarm(store, folder)
    train(store, folder, seed=3, rule={"max_gap": 0.25}, model={"seed": 7})

    train(store, folder, "small loans", 11, loans(400, 11), mitigation={"methods": ["threshold"]})
    train(store, folder, "mortgages", 12, gate={"min_approvers": 2, "min_identity": "invited"})
    train(store, folder, "stopped", 13, loans(400, 13).assign(sex="female"))
    rows = loans(4000, 14, historical=1).rename(columns={"income": HOSTILE[0]})
    rows["sex"] = np.where(rows["sex"] == "male", HOSTILE[0], HOSTILE[7])
    reject(
        store,
        train(store, folder, "hostile", 14, rows, by=HOSTILE[0]),
        Act(HOSTILE[7], f"</textarea>{HOSTILE[0]}"),
    )
    return store


@pytest.fixture
def store(full_store, tmp_path):
    return copy_of(full_store, tmp_path)


@pytest.fixture
def site(store):
    with console(store) as running:
        yield running
