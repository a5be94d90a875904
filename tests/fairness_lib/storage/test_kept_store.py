"""Stores that earlier releases wrote must go on working. Never rewrite one to make this pass."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fairness_lib import load_model
from support.commands import fairgate

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(params=["store-1"])
def kept(request, tmp_path):
    store = shutil.copytree(FIXTURES / request.param, tmp_path / "store")
    return store, json.loads((store / "expected.json").read_text())


def test_it_opens_and_verifies(kept):
    store, expected = kept
    assert fairgate("verify", "--head", expected["head"], "--store", store).status == 0
    history = fairgate("history", "loans", "--store", store, "--json").json
    decisions = [
        (e["kind"], e["identity"]) for e in history["events"] if e["kind"] in ("approve", "rollback")
    ]
    assert decisions == [("approve", "self-declared"), ("approve", "signed"), ("rollback", "signed")]
    assert history["live"] == 1
    assert (
        fairgate("rollback", "loans", "--to", 2, "--by", "x", "--reason", "y", "--store", store).status == 3
    )


@pytest.mark.parametrize("version", [1, 2])
def test_it_decides_as_it_did(kept, version):
    store, expected = kept
    answers = load_model("loans", store, version=version).predict(pd.DataFrame(expected["rows"]))
    then = expected["answers"][str(version)]
    assert answers["favourable"].tolist() == then["favourable"]
    assert set(then["favourable"]) == {0, 1}
    assert answers["score"].tolist() == pytest.approx(then["score"], abs=1e-6)
