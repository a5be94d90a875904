import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from fairness_lib import InputError, Refusal, load_model
from fairness_lib.data.simulation import linear, loans
from fairness_lib.governance.approvals import Act, rollback
from fairness_lib.models.decider import Decider
from fairness_lib.models.formats.skops import Stored
from fairness_lib.models.training.linear import Linear
from support.published import publish

CUTOFFS = {"female": 0.4, "male": 0.6}


@pytest.fixture(scope="module", params=["trees", "logistic"])
def live(request, tmp_path_factory):
    learner = Linear() if request.param == "logistic" else None
    return publish(tmp_path_factory.mktemp("live"), cutoffs=CUTOFFS, learner=learner)


@pytest.fixture
def model(live):
    return load_model("loans", store=live.store.location)


def test_the_test_rows_reproduce_the_audit(live, model):
    rows = pd.read_csv(live.path.with_name("train.csv")).iloc[live.dataset.test]
    chosen, repaid = model.predict(rows)["favourable"] == 1, rows["repaid"] == "yes"
    assert [group["group"] for group in live.audit["groups"]] == [["female"], ["male"]]
    assert sum(group["rows"] for group in live.audit["groups"]) == len(rows) > 0
    for group in live.audit["groups"]:
        own = rows["sex"] == group["group"][0]
        cells = [chosen & repaid, chosen & ~repaid, ~chosen & repaid, ~chosen & ~repaid]
        assert [(cell & own).sum() for cell in cells] == [group[key] for key in ("tp", "fp", "fn", "tn")]


def test_a_row_is_decided_alike_twice_alone_and_shuffled(live, model):
    rows = loans(rows=2000, seed=1)
    first = model.predict(rows, reasons=True)
    assert 0 < first["favourable"].mean() < 1
    again = load_model("loans", live.store.location).predict(rows, reasons=True)
    shuffled = model.predict(rows.sample(frac=1, random_state=0).iloc[:, ::-1], reasons=True)
    alone = pd.concat([model.predict(rows.iloc[[i]], reasons=True) for i in range(15)])
    assert_frame_equal(again, first, check_exact=True)
    assert_frame_equal(shuffled.sort_index(), first, check_exact=True)
    assert_frame_equal(alone, first.head(15), check_exact=True)


def test_an_unseen_or_unknown_group_meets_the_declared_fallback_and_is_flagged(live, model):
    rows = loans(rows=2000, seed=2).assign(sex=["female", " MALE ", "X", None] * 500)
    answers = model.predict(rows)
    cutoffs = np.tile([0.4, 0.6, *[live.decider.thresholds["fallback"]] * 2], 500)
    assert list(answers["fallback"]) == [0, 0, 1, 1] * 500
    assert list(answers["favourable"]) == list(answers["score"] >= cutoffs)
    assert answers["favourable"][answers["fallback"] == 1].any()


def test_the_frame_keeps_its_ids_and_a_repeated_index_and_is_not_changed(model):
    rows = loans(rows=4).assign(applicant=[7, 8, 9, 10], score="theirs").set_axis(["b", "a", "b", "a"])
    before, answers = rows.copy(), model.predict(rows)
    assert list(answers) == ["applicant", "score", "favourable", "fallback", "version"]
    assert list(answers.index) == ["b", "a", "b", "a"]
    assert list(answers["applicant"]) == [7, 8, 9, 10]
    assert_frame_equal(rows, before)
    assert model.predict(rows.head(0), reasons=True).shape == (0, 8)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda rows: rows.drop(columns="income"), "no column 'income'"),
        (lambda rows: rows.assign(income=["1", "lots", "3"]), "row 2 has 'lots'"),
        (lambda rows: rows.assign(income=np.inf), "'income' should hold numbers"),
        (lambda rows: rows.to_numpy(), "expected a pandas DataFrame"),
    ],
)
def test_a_bad_frame_is_a_value_error(model, spoil, named):
    with pytest.raises(ValueError, match=named):
        model.predict(spoil(loans(rows=3)))


def test_reasons_name_what_was_made_worse(model):
    typical = {
        "income": 45000,
        "credit_score": 680,
        "debt_ratio": 0.32,
        "years_employed": 12,
        "savings": 9000,
    }
    rows = loans(rows=5).assign(**typical, housing="mortgage")
    rows.loc[0, "income"], rows.loc[1, "credit_score"], rows.loc[2, "years_employed"] = 24000, 550, 4
    rows.loc[3, ["income", "debt_ratio"]] = 24000, 0.45
    rows.loc[4, ["income", "credit_score"]] = 70000, 780
    answers = model.predict(rows, reasons=True)
    assert list(answers["favourable"]) == [0, 0, 0, 0, 1]
    assert list(answers["reason_1"]) == ["income", "credit_score", "years_employed", "income", ""]
    assert answers.loc[3, "reason_2"] == "debt_ratio"


def test_versions_follow_the_ledger(tmp_path):
    rows, store = loans(rows=300, seed=3), publish(tmp_path, loans(rows=1500)).store
    first = load_model("loans", store.location).predict(rows)
    publish(tmp_path, loans(rows=1500, seed=9))
    second = load_model("loans", store.location).predict(rows)
    assert set(second["version"]) == {2}
    assert not second["score"].equals(first["score"])
    assert_frame_equal(load_model("loans", store.location, version=1).predict(rows), first)
    rollback(store, "loans", Act("reviewer", "Going back."))
    assert_frame_equal(load_model("loans", store.location).predict(rows), first)
    with pytest.raises(InputError, match="no version 3"):
        load_model("loans", store.location, version=3)


def test_a_numeric_target_gives_a_prediction(tmp_path):
    rows = linear(rows=2000).rename(columns={"a": "sex"})
    publish(tmp_path, rows, data='label = "y"\nbetter = "higher"', metric="mean_prediction", learner=Linear())
    answers = load_model("loans", tmp_path / "store").predict(rows.drop(columns=["y", "sex"]))
    assert list(answers) == ["prediction", "version"]
    assert (answers["prediction"] - rows["y"]).std() == pytest.approx(0.1, abs=0.01)


def test_serving_imports_no_prefect_torch_or_scikit_learn(live):
    code = (
        "import sys, pandas; from fairness_lib import load_model;"
        "load_model('loans', sys.argv[1]).predict(pandas.read_csv(sys.argv[2]));"
        "print(*sorted({'prefect', 'torch', 'sklearn', 'great_expectations', 'mlflow'} & set(sys.modules)))"
    )
    arguments = [sys.executable, "-c", code, live.store.location, live.path.with_name("train.csv")]
    assert subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.strip() == ""


class LeavesATrace:
    """Restoring one makes a file, which shows whether a loader ran it."""

    def __init__(self, trace):
        self.trace = str(trace)

    def __setstate__(self, state):
        Path(state["trace"]).touch()


def holding(archive):
    """Swaps the scorer for a stored estimator with these bytes, in an otherwise sound bundle."""

    def change(files):
        from fairness_lib.models.serialization import pack

        decider = Decider.load(files)
        stored = Stored(archive, False, None, decider.schema.names, [None] * len(decider.schema.names))
        model = {"scorer": stored, "guessers": [], "made_up": decider.made_up, "expected": np.zeros((1, 16))}
        return files | pack(model)

    return change


@pytest.mark.parametrize("place", ["model.json", "arrays.safetensors", "model-1.onnx", "estimator", "skops"])
def test_a_pickle_or_an_untrusted_type_is_refused_unexecuted(tmp_path, place):
    trace = tmp_path / "trace"
    pickled = pickle.dumps(LeavesATrace(trace))
    if place == "skops":
        from skops import io

        change = holding(io.dumps(LeavesATrace(trace)))
    else:
        change = holding(pickled) if place == "estimator" else lambda files: files | {place: pickled}
    publish(tmp_path, loans(rows=600), change=change)
    with pytest.raises(Refusal, match="untrusted types" if place == "skops" else "not (in a form|a skops)"):
        load_model("loans", tmp_path / "store")
    assert not trace.exists()
    pickle.loads(pickled)
    assert trace.exists()


def test_a_changed_byte_is_refused(tmp_path):
    publish(tmp_path, loans(rows=600))
    (path,) = tmp_path.glob("store/bundles/*/thresholds.json")
    path.chmod(0o644)
    path.write_text(path.read_text().replace("0.5", "0.4"))
    with pytest.raises(Refusal, match=r"thresholds\.json was changed"):
        load_model("loans", tmp_path / "store")
