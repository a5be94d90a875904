"""A value means the same alone, in any batch and in any format, or it is refused."""

import json
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairness_lib import InputError, InputWarning, load_model
from fairness_lib.data.tables.sources import find_files
from fairness_lib.models.training.linear import Linear
from support.commands import fairgate
from support.published import publish

pytestmark = pytest.mark.filterwarnings("ignore::fairness_lib.InputWarning")
DATA = 'label = "y"\nfavourable = [1]\nmissing = ["?", -999]\n'
PERSON = {"born": "1960-03-04", "income": 60_000, "ratio": 1.234, "owner": "yes", "default": 0, "sex": "F"}


def people(rows=3000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "born": pd.Timestamp("1950-01-01") + pd.to_timedelta(random.integers(0, 50 * 365, rows), "D"),
            "income": random.integers(20_000, 200_000, rows),
            "ratio": random.uniform(0, 4, rows).round(3),
            "owner": random.choice(["yes", "no"], rows),
            "default": random.integers(0, 2, rows),
            "sex": random.choice(["F", "M"], rows),
        }
    )
    merit = (
        (1975 - frame["born"].dt.year) / 15 + frame["income"] / 1e5 - frame["ratio"] / 2 - frame["default"]
    )
    return frame.assign(y=1 * (merit + (frame["owner"] == "yes") + random.normal(size=rows) > 0))


def trained(folder, change=lambda files: files, **saving):
    """A linear model, so that any misreading changes the score."""
    text = people().to_csv(index=False, **saving).encode()
    publish(folder, text, data=DATA, learner=Linear(), cutoffs={"F": 0.4, "M": 0.6}, change=change)
    return load_model("loans", folder / "store")


def as_released(files):
    schema = json.loads(files["schema.json"])
    schema["features"] = [
        {key: each[key] for key in ("name", "kind", "categories")} for each in schema["features"]
    ]
    return files | {"schema.json": json.dumps(schema).encode()}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        "american": trained(tmp_path_factory.mktemp("american"), date_format="%m/%d/%y"),
        "german": trained(tmp_path_factory.mktemp("german"), date_format="%d.%m.%Y", sep=";", decimal=","),
        "released": trained(tmp_path_factory.mktemp("released"), as_released),
    }


def on_file(model, path, **stated):
    notes = []
    answers = pd.concat(model.predict_files(find_files([str(path)], path.parent), stated, notes))
    return answers, notes


def score(model, **values):
    return model.decide(PERSON | values)["score"]


def test_every_training_file_gave_the_same_model(models):
    assert len({score(model) for model in models.values()}) == 1


@pytest.mark.parametrize(
    ("name", "column", "spellings"),
    [
        ("american", "born", ["03/04/60", "3/4/1960", "4 Mar 60", "19600304", 19600304, date(1960, 3, 4)]),
        ("german", "born", ["04.03.60", "4.3.1960", "March 4, 1960", pd.Timestamp("1960-03-04 01:00+01:00")]),
        ("released", "born", ["4 Mar 60", 19600304.0, np.datetime64("1960-03-04")]),
        ("american", "income", ["60,000", "60 000", "60.000,00", " 60000 ", "6e4", np.float32(60_000)]),
        ("german", "income", ["60.000", "60,000.00"]),
        ("american", "ratio", ["1.234", "1,2340"]),
        ("german", "ratio", ["1,234", "1.2340"]),
        ("american", "owner", [True, "Y", " YES", "true", np.True_]),
        ("american", "default", [False, "no", "FALSE", "0.0"]),
    ],
)
def test_one_value_in_many_spellings(models, name, column, spellings):
    assert [score(models[name], **{column: each}) for each in spellings] == [score(models[name])] * len(
        spellings
    )


@pytest.mark.parametrize(
    ("name", "column", "value", "said"),
    [
        ("american", "income", "60.000", "row 1: '60.000' could be 60 or 60000.*set decimal"),
        ("released", "income", "60.000", "could be 60 or 60000"),
        ("german", "ratio", "1.234", "could be 1.234 or 1234"),
        ("american", "born", "04.03.1960", "'04.03.1960' in row 1. The day or the month"),
        ("released", "born", "03/04/60", "The day or the month"),
        ("american", "born", 21979, "should hold dates"),
        ("american", "born", "1960-02-31", "should hold dates"),
        ("american", "income", float("inf"), "should hold numbers"),
        ("american", "income", [1], "should hold numbers"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(models, name, column, value, said):
    with pytest.raises(InputError, match=f"column '{column}'.*{said}"):
        score(models[name], **{column: value})


def test_other_rows_settle_a_doubt_and_never_change_a_meaning(models, tmp_path):
    def first_score(model, *rows, **stated):
        pd.DataFrame([PERSON | {"ratio": 2} | row for row in rows]).to_csv(tmp_path / "new.csv", index=False)
        return on_file(model, tmp_path / "new.csv", **stated)[0]["score"].iloc[0]

    american, right = models["american"], score(models["american"], ratio=2)
    assert first_score(american, {"income": "60.000"}, {"ratio": "1,5"}) == right
    assert first_score(american, {"income": "60.000"}, decimal=",") == right
    assert first_score(american, {"born": "04.03.1960"}, {"born": "25.03.1960"}) == right
    assert first_score(american, {"born": "04/03/60"}, date_format="%d/%m/%y") == right
    with pytest.raises(InputError, match=r"'25/03/60' in row 2\. Its day and month are in another order"):
        first_score(american, {"born": "03/04/60"}, {"born": "25/03/60"})
    with pytest.raises(InputError, match="decimal mark is not that of the training data"):
        first_score(american, {"ratio": "1.234"}, {"income": "60000,5"})


def test_a_whole_file_in_the_other_order_is_read_so_with_a_warning(models):
    rows = people(50)
    with pytest.warns(InputWarning, match="the other way round"):
        answers = models["american"].predict(rows.assign(born=rows["born"].dt.strftime("%d/%m/%y")))
    assert answers.equals(models["american"].predict(rows))


@pytest.mark.parametrize("name", ["american", "released"])
def test_compact_dates_mean_the_same_in_a_long_file(models, tmp_path, name):
    people().to_csv(tmp_path / "new.csv", index=False, date_format="%Y%m%d")
    assert on_file(models[name], tmp_path / "new.csv")[0].equals(models[name].predict(people()))


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"default": 7}, "'default' is far outside training's range, about 0 to 1, in 1 row: row 1 has 7"),
        ({"income": 60}, "'income' is far outside training's range, about 20,000 to 200,000"),
        ({"born": "2060-03-04"}, "'born' is far outside .* row 1 has 2060-03-04"),
        ({"income": None}, "'income' is blank in 1 row of 1, and was never blank"),
        ({"income": -999}, "'income' is blank"),
        ({"owner": "perhaps"}, "'owner' has a value that the model does not know"),
    ],
)
def test_python_warns_as_the_command_does(models, tmp_path, values, said):
    model, frame = models["american"], pd.DataFrame([PERSON | values])
    with pytest.warns(InputWarning, match=said) as alone:
        model.decide(PERSON | values)
    with pytest.warns(InputWarning) as batch:
        model.predict(frame)
    frame.to_csv(tmp_path / "new.csv", index=False)
    notes = on_file(model, tmp_path / "new.csv")[1]
    assert [str(each.message) for each in alone] == [str(each.message) for each in batch] == notes


def test_rows_like_those_of_training_get_no_warning_and_a_blank_column_always_does(models):
    with warnings.catch_warnings(action="error"):
        for model in models.values():
            model.predict(people())
    with pytest.warns(InputWarning, match="'ratio' is blank in 50 rows of 50"):
        models["released"].predict(people(50).assign(ratio=np.nan))


def test_threads_processes_and_other_frames_get_the_same_answers(models):
    model, rows = models["german"], people(200)
    expected = model.predict(rows, reasons=True)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(pickle.loads(pickle.dumps(model)).decide, rows.to_dict("records")))
    assert answers == expected.drop(columns=["reason_1", "reason_2", "reason_3"]).to_dict("records")
    refused = expected["favourable"].idxmin()
    assert (
        json.loads(json.dumps(model.decide(rows.loc[refused], reasons=True)))
        == expected.loc[refused].to_dict()
    )
    for other in (pa.Table.from_pandas(rows), polars.from_pandas(rows)):
        assert model.predict(other, reasons=True).equals(expected)
    with pytest.raises(InputError, match="has no 'income'"):
        model.decide({key: value for key, value in PERSON.items() if key != "income"})


def test_numbers_among_words_and_percent_signs_are_read_as_in_training(tmp_path):
    rows = people(600)
    rows["owner"] = np.resize(["keine", "keine", "keine", "0,5", "1.000"], 600)
    rows["ratio"] = (25 * rows["ratio"]).round().astype(int).astype(str) + "%"
    live = publish(tmp_path, rows.to_csv(index=False, sep=";").encode(), data=DATA, learner=Linear())
    model = load_model("loans", live.store.location)
    audited = live.decider.decide(live.dataset.inputs(np.arange(600)))
    answers, notes = on_file(model, tmp_path / "train.csv")
    assert (answers["score"].tolist(), notes[1:]) == (audited["score"].tolist(), [])
    with warnings.catch_warnings(action="error"):
        assert score(model, owner="0,5", ratio="85%") == score(model, owner=0.5, ratio=85)
        score(model, owner="keine", ratio="0.5%")
    with pytest.warns(InputWarning, match="'ratio' was in percent in training"):
        score(model, owner="keine", ratio=0.85)


def test_the_version_is_printed():
    done = fairgate("--version")
    assert (done.status, done.out.split()[0], done.out.split()[1].count(".")) == (0, "fairgate", 2)


BLANK = st.sampled_from([None, "?", -999])
NUMBERS = st.builds(
    lambda number, spelling: spelling(number),
    st.integers(-2000, 300_000) | st.integers(0, 99_999).map(lambda n: n / 1000),
    st.sampled_from(
        [lambda n: n, str, "{:,}".format, "{:.3f}".format, lambda n: f"{n:,}".translate({44: 46, 46: 44})]
    ),
)
DATES = st.builds(
    date.strftime,
    st.dates(date(1930, 1, 1), date(2020, 1, 1)),
    st.sampled_from(
        ["%Y-%m-%d", "%Y%m%d", "%m/%d/%y", "%d/%m/%Y", "%d.%m.%y", "%d %b %y", "%Y-%m-%dT13:00Z"]
    ),
)
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "born": DATES | BLANK,
        "income": NUMBERS | BLANK,
        "ratio": NUMBERS,
        "owner": st.sampled_from(["no", " No ", False, "t", 1, "maybe", None, "?"]),
        "default": st.sampled_from([True, "yes", "false", 1.0, 7, None]),
        "sex": st.sampled_from(["m", "X", None]),
    },
)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["american", "german", "released"]), CHANGES, CHANGES, st.sampled_from([2, 30, 2100]))
def test_any_row_gets_one_answer_or_is_refused(models, tmp_path_factory, name, change, other, length):
    model, folder, row = models[name], tmp_path_factory.mktemp("row"), PERSON | change
    # A text file cannot tell the number 1.234 from the text, so the number is given a digit that says so.
    text = {key: f"{value:.4f}" if isinstance(value, float) else value for key, value in row.items()}
    filler = people(length).drop(columns="y").astype({"born": str, "ratio": int}).to_dict("records")
    batch = [row, PERSON | {"ratio": 2} | other, *filler[2:]]

    def saved(name, write):
        write(folder / name)
        return on_file(model, folder / name)[0]

    def frame(rows):
        return pd.DataFrame(rows, dtype=object)

    ways = [
        lambda: pd.DataFrame([model.decide(row)]),
        lambda: model.predict(pd.DataFrame([row])),
        lambda: model.predict(frame(batch)),
        lambda: saved("one.csv", lambda path: frame([text]).to_csv(path, index=False)),
        lambda: saved("all.csv", lambda path: frame([text, *batch[1:]]).to_csv(path, index=False, sep=";")),
        lambda: saved("one.parquet", pd.DataFrame([row]).to_parquet),
        lambda: saved("one.jsonl", lambda path: path.write_text(json.dumps(row))),
        lambda: saved("all.jsonl", lambda path: path.write_text("\n".join(map(json.dumps, batch)))),
    ]
    answers = []
    for way in ways:
        try:
            answers.append(tuple(way().iloc[0]))
        except InputError:
            answers.append(None)
    assert len(set(answers) - {None}) <= 1
    if not any(isinstance(row[key], str) for key in ("income", "ratio")) and row["born"] == PERSON["born"]:
        assert None not in [answers[place] for place in (0, 1, 3, 5, 6)]
