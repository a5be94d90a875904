"""A row that `exclude` kept out of the audit gets no decision."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from fairness_lib import InputError, InputWarning, load_model, run_policy
from fairness_lib.data.simulation import loans
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.governance.recording import commit, propose
from fairness_lib.jobs.run import retrain
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.policy.loading import policy_from
from fairness_lib.policy.schema import Policy
from fairness_lib.storage.store import Store, read_bundle
from support.commands import fairgate
from support.published import LOANS, publish

EXCLUDE = {"bureau": ["frozen", ""], "bankrupt": [1], "repaid": [""], "closed": ["died"]}


def applicants(size, seed):
    random = np.random.default_rng(seed)
    return loans(rows=size, seed=seed).assign(
        bureau=random.choice(["clear", "Frozen", "n/a", None], size, p=[0.85, 0.05, 0.05, 0.05]),
        bankrupt=random.choice([0, 1], size, p=[0.9, 0.1]),
        closed=random.choice(["paid", "died"], size, p=[0.95, 0.05]),
    )


def is_out(rows):
    return (rows["bureau"] != "clear") | (rows["bankrupt"] == 1)


def policy(**data):
    features = ["income", "debt_ratio", "savings", "bankrupt"]
    data = {"label": "repaid", "favourable": ["yes"], "features": features, "missing": ["n/a"], **data}
    return {
        "name": "loans",
        "data": {"exclude": EXCLUDE, "row_id": "applicant", **data},
        "sensitive": {"sex": {}},
        "rule": [{"metric": "demographic_parity", "by": "sex", "max_gap": 0.3}],
        "model": {"kind": "logistic"},
        "mitigation": {"methods": []},
    }


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    store = Store.open(folder / "store", create=True)
    applicants(4000, 0).to_csv(source := str(folder / "rows.csv"), index=False)
    given = policy_from(policy(known_later=["closed"]), Policy, source)
    run = commit(store, propose(store, retrain(store, given, "author")))
    approve(store, run["run"], Act("reviewer", "Read it."))
    return store, run


@pytest.fixture
def model(live):
    return load_model("loans", store=live[0].location)


@pytest.fixture
def rows():
    return applicants(200, 1).drop(columns=["repaid", "closed"])


def test_those_left_out_get_no_decision_and_change_no_other(model, rows):
    out = is_out(rows)
    rows = rows.assign(income=rows["income"].astype(object).mask(out, "not asked")).set_axis([7] * len(rows))
    answers, out = model.predict(rows, reasons=True), out.to_numpy()
    assert list(answers["excluded"]) == list(out)
    assert list(answers["applicant"]) == list(rows["applicant"])
    assert answers[out][["score", "favourable", "reason_1"]].isna().all(axis=None)
    assert set(answers[~out]["favourable"]) == {0, 1}
    assert_frame_equal(model.predict(rows[~out], reasons=True), answers[~out])
    assert_frame_equal(model.predict(rows[out], reasons=True), answers[out])


def test_one_person_is_answered_as_in_a_batch(model, rows):
    alone = [model.decide(person) for person in rows[:60].to_dict("records")]
    assert alone == model.predict(rows[:60]).to_dict("records")
    assert {each["favourable"] for each in alone} == {0, 1, None}


@pytest.mark.parametrize("spelled", [1.0, True, "1.0", " 1", "1,0"])
def test_no_spelling_of_a_listed_value_gets_a_decision(model, rows, spelled):
    person = rows[~is_out(rows)].iloc[0].to_dict()
    assert model.decide(person)["excluded"] == 0
    assert model.decide(person | {"bankrupt": spelled})["favourable"] is None


def test_an_absent_column_is_no_way_round(live, model, rows, tmp_path):
    (rows := rows.drop(columns="bureau")).to_csv(path := tmp_path / "new.csv", index=False)
    for ask in (lambda: model.predict(rows), lambda: model.decide(rows.iloc[0].to_dict())):
        with pytest.raises(InputError, match=r"no 'bureau'.*known_later"):
            ask()
    done = fairgate("predict", "loans", path, "-o", tmp_path / "out.csv", "--store", live[0].location)
    assert (done.status, (tmp_path / "out.csv").exists()) == (2, False)


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_the_command_leaves_their_rows_blank_and_counts_them(live, rows, tmp_path, ending):
    last = np.flatnonzero(~is_out(rows))[-1]
    rows.assign(income=rows["income"].mask(rows.index == last, 1e12)).to_csv(tmp_path / "a.csv", index=False)
    output, store = tmp_path / f"out.{ending}", live[0].location
    done = fairgate("predict", "loans", tmp_path / "a.csv", "-o", output, "--store", store, "--json")
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": lambda at: pd.read_json(at, lines=True)}
    assert list(read[ending](output)["favourable"].isna()) == list(is_out(rows))
    assert json.loads(done.out)["excluded"] == is_out(rows).sum()
    assert f"row {last + 1} has" in done.err


def test_mlflows_model_leaves_them_out_too(live, model, rows, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    from mlflow.pyfunc.scoring_server import predictions_to_json

    from fairness_lib.registry.mlflow_loader import save_pyfunc

    bundle = live[1]["hashes"]["bundle"]
    folder = save_pyfunc(tmp_path, read_bundle(live[0], bundle), "loans", 1, bundle)
    theirs = mlflow.pyfunc.load_model(str(folder))
    assert_frame_equal(theirs.predict(rows), model.predict(rows))
    predictions_to_json(theirs.predict(rows), sent := io.StringIO())
    served = json.loads(sent.getvalue())["predictions"]
    assert [each["score"] is each["favourable"] is None for each in served] == list(is_out(rows))
    with pytest.raises(mlflow.MlflowException, match="bureau"):
        theirs.predict(rows.drop(columns="bureau"))


def test_the_reviewer_is_told_who_is_decided(live):
    notes = {each["code"]: each["facts"] for each in live[1]["coded"]["notes"] if each}
    assert notes["knockouts"] == {"columns": ["bureau", "bankrupt"]}
    assert notes["decided_unaudited"] == {"columns": ["closed"]}


def test_a_feature_cannot_be_called_known_later(rows):
    model = run_policy(policy(known_later=["bankrupt", "bureau", "closed"]), applicants(3000, 0)).model
    assert list(model.predict(rows)["excluded"]) == list(rows["bankrupt"])


def test_an_earlier_releases_bundle_applies_the_columns_that_it_is_given(live, rows):
    files = read_bundle(live[0], live[1]["hashes"]["bundle"])
    profile = json.loads(files["profile.json"])
    del profile["knockouts"], profile["audited_values"]
    model = PublishedModel(files | {"profile.json": json.dumps(profile).encode()}, "loans", 1)
    assert list(model.predict(rows)["excluded"]) == list(is_out(rows))
    with pytest.warns(InputWarning, match="no 'bureau', so rows that the audit left out may be decided"):
        assert list(model.predict(rows.drop(columns="bureau"))["excluded"]) == list(rows["bankrupt"])


def test_leaving_out_by_the_label_alone_changes_no_output(tmp_path):
    published = publish(tmp_path, loans(rows=1500), data=LOANS + 'exclude = { repaid = [""] }')
    answers = load_model("loans", published.store.location).predict(loans(rows=5).assign(repaid=None))
    assert list(answers) == ["applicant", "score", "favourable", "version"]


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    """A model whose knock-outs are a flag, a padded code, a word, a date and one branch of many."""
    random, exclude = np.random.default_rng(0), {"bankrupt": [1], "flag": [1], "reason": ["01"]}
    exclude |= {"file": ["None"], "opened": ["1900-01-01"], "branch": ["007"]}
    days = [*pd.date_range("2020-01-01", periods=60).strftime("%Y-%m-%d"), "1900-01-01"]
    rows = applicants(3000, 0).assign(
        flag=random.choice([0, 1], 3000, p=[0.9, 0.1]),
        reason=random.choice(["01", "02", "03"], 3000, p=[0.1, 0.5, 0.4]),
        file=random.choice(["None", "thin", "thick"], 3000, p=[0.1, 0.5, 0.4]),
        opened=random.choice(days, 3000),
        branch=[f"{each:03}" for each in random.integers(200, size=3000)],
    )
    person = rows.iloc[0].to_dict() | {"bankrupt": 0, "flag": 0, "reason": "02", "file": "thin"}
    return run_policy(policy(exclude=exclude), rows).model, person | {"opened": days[0], "branch": "100"}


def both_ways(model, person):
    return [lambda: model.decide(person), lambda: model.predict(pd.DataFrame([person])).iloc[0]]


@pytest.mark.parametrize(
    ("column", "value", "excluded"),
    [
        ("reason", 1, 1),
        ("reason", 2, 0),
        ("branch", 7, 1),
        ("branch", "950", 0),
        ("file", "None", 1),
        ("opened", pd.Timestamp("1900-01-01"), 1),
        ("opened", pd.Timestamp("2031-05-06"), 0),
        ("flag", False, 0),
    ],
)
def test_a_value_is_matched_whatever_type_it_arrives_in(coded, column, value, excluded):
    for ask in both_ways(coded[0], coded[1] | {column: value}):
        assert ask()["excluded"] == excluded


@pytest.mark.parametrize(
    ("column", "value"),
    [("flag", "yes"), ("flag", "Y"), ("flag", 2), ("bankrupt", 2), ("file", None), ("opened", "01/01/1900")],
)
def test_a_value_like_none_that_was_audited_is_refused(coded, column, value):
    for ask in both_ways(coded[0], coded[1] | {column: value}):
        with pytest.raises(InputError, match=f"'{column}', row 1 has '?{value or 'no value'}"):
            ask()


def test_a_row_that_is_out_anyway_is_not_refused(coded):
    assert coded[0].decide(coded[1] | {"flag": "?", "file": "None"})["excluded"] == 1
