"""`init` writes a policy that is safe to run, and the checks catch the same in one written by hand."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairness_lib.data.checks.representation import Inspection
from fairness_lib.data.tables.grouping import trait_named
from support.commands import fairgate
from support.tables import ingest_frame, people

ROWS = 600
RANDOM = np.random.default_rng(1)
PLAIN = people(ROWS).drop(columns="applied")
BAD, WOMAN = PLAIN["repaid"] == "no", PLAIN["sex"] == "female"
SOME, AGE, RACE = RANDOM.random(ROWS) < 0.4, RANDOM.integers(18, 80, ROWS), RANDOM.integers(4, size=ROWS)
DAYS = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(RANDOM.integers(0, 900, ROWS), "D"))
LEAKS = {
    "gone_on": DAYS.where(BAD),
    "why": np.where(BAD & SOME, RANDOM.choice(["debt", "history"], ROWS), "nothing"),
    "code": np.where(BAD & SOME, RANDOM.choice([1, 3], ROWS), np.where(PLAIN.index % 9, 10, 1111)),
    "collected": np.where(BAD & SOME, RANDOM.uniform(1, 900, ROWS).round(2), 0),
}
TWINS = {
    "form": np.where(RANDOM.random(ROWS) < 0.2, "c", np.where(WOMAN, "a", "b")),
    "years": AGE + RANDOM.integers(2, size=ROWS),
    "band": np.array(["a", "b", "c"])[AGE // 21 - (AGE > 62)],
}
PROTECTED = {
    "HispanicLatino": RANDOM.choice(["Yes", "No"], ROWS),
    "DOB": DAYS - pd.Timedelta(days=15_000),
    "co-applicant_race-1": RANDOM.integers(1, 6, ROWS),
    "title": RANDOM.choice(["Mr.", "Mrs.", "Dr."], ROWS),
}
# Strong or lopsided, but known beforehand and nobody's trait.
INNOCENT = {
    "score": RANDOM.normal(size=ROWS) - 1.6 * BAD,
    "height": RANDOM.normal(size=ROWS) - 1.5 * WOMAN,
    "account_age": RANDOM.integers(0, 30, ROWS),
    "bonus": pd.Series(RANDOM.random(ROWS)).where(SOME),
}
EVERYTHING = PLAIN.assign(age=AGE, **LEAKS, **TWINS, **PROTECTED, **INNOCENT)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drafted(frame, *options):
    frame.to_csv("d.csv", index=False)
    done = fairgate("init", "d.csv", "--label", "repaid", "--favourable", "yes", "--force", *options)
    assert done.status == 0, done.err
    text = Path("policy.toml").read_text(encoding="utf-8")
    top = " ".join(text.partition("\nname = ")[0].replace("#", "").split())
    return tomllib.loads(text), top, done.out


def test_init_drops_leaks_protected_columns_and_twins_and_nothing_else():
    frame = EVERYTHING.assign(RaceDesc=np.array(list("wxyz"))[RACE], rc=RACE + 10, flag=RACE == 0)
    policy, top, said = drafted(frame, "--sensitive", "sex,age")
    assert set(policy["data"]["drop"]) == {*LEAKS, *TWINS, *PROTECTED, "RaceDesc", "rc", "flag"}
    for text in (top, said):
        assert "confirm" in text
        assert "No rule is by ethnicity, race." in text


def test_the_checks_name_the_same_columns():
    dataset, policy, _ = ingest_frame(EVERYTHING, sensitive={"sex": {}, "age": {"cut_at": [40]}})
    checks = Inspection(dataset, policy)
    assert {each["about"] for each in checks.label_leak().figures if each["value"]} == {*LEAKS}
    assert {each["feature"] for each in checks.attribute_leak().figures} == {*TWINS}
    assert {each["feature"] for each in checks.protected_features().figures} == {*PROTECTED}


def test_init_drops_what_is_recorded_for_one_of_several_outcomes():
    outcome = PLAIN["repaid"].mask(BAD & SOME, "sold")
    frame = PLAIN.assign(repaid=outcome, buyer=np.where(outcome == "no", 0, RANDOM.integers(9, size=ROWS)))
    assert drafted(frame)[0]["data"]["drop"] == ["buyer"]


def test_init_refuses_a_file_whose_only_feature_is_the_outcome():
    PLAIN[["sex", "repaid"]].assign(gone_on=LEAKS["gone_on"]).to_csv("d.csv", index=False)
    done = fairgate("init", "d.csv", "--label", "repaid", "--favourable", "yes")
    assert (done.status, "'gone_on' alone gives the label" in done.err) == (2, True)


def test_a_blank_gives_away_a_numeric_label_too():
    frame = PLAIN.assign(repaid=100 * BAD + RANDOM.random(ROWS), gone_on=LEAKS["gone_on"])
    frame.to_csv("d.csv", index=False)
    assert "Dropped: 'gone_on'" in fairgate("init", "d.csv", "--label", "repaid", "--better", "higher").out


def test_init_picks_one_column_for_each_trait_that_a_rule_can_judge():
    frame = PLAIN.assign(
        GenderID=WOMAN * 1,
        applicant_age=np.resize([">74", "<25", "25-34", "9999", "9999"], ROWS),
        co_applicant_age=AGE,
        dob=PROTECTED["DOB"],
        citizen=np.where(PLAIN.index < 3, "no", "yes"),
    )
    policy, top, _ = drafted(frame)
    assert policy["sensitive"] == {"sex": {}, "applicant_age": {"missing": ["9999"]}}
    assert "The rule by 'applicant_age' can fail, but not pass. The group is unknown for 40%" in top
    assert drafted(frame, "--sensitive", "citizen")[0]["rule"][0]["must_judge"] == ["no"]


def test_init_cuts_ages_without_their_codes_and_with_open_ends():
    ages = pd.Series(AGE.clip(max=60)).mask(SOME, 999)
    assert drafted(PLAIN.assign(age=ages))[0]["sensitive"]["age"] == {"cut_at": [25], "missing": ["999"]}
    groups = drafted(PLAIN.assign(age=np.where(AGE > 74, "75+", AGE.astype(str))))[0]["sensitive"]["age"]
    assert groups["groups"]["62 and over"] == [*map(str, range(62, 75)), "75+"]


def test_init_asks_a_lender_for_the_declined_only_where_all_rows_have_outcomes():
    assert "declined applicants" in drafted(PLAIN, "--use", "lending")[1]
    assert "declined" not in drafted(PLAIN.assign(repaid=PLAIN["repaid"].mask(SOME)), "--use", "lending")[1]


@pytest.mark.parametrize(
    ("name", "trait"),
    [
        ("MaritalDesc", "marital status"), ("SEX1", "sex"), ("birth_year", "age"), ("is_black", "race"),
        ("country_of_birth", "national origin"), ("account_holder_age", "age"), ("mortgage", None),
        ("tract_median_age_of_housing_units", None), ("black_friday_orders", None), ("Essex", None),
    ],
)  # fmt: skip
def test_a_name_shows_a_trait_only_by_whole_words(name, trait):
    assert trait_named(name) == trait


def test_force_replaces_neither_data_nor_a_policy_of_ones_own():
    drafted(PLAIN)
    Path("loans.csv").write_bytes(data := Path("d.csv").read_bytes())
    Path("mine.toml").write_text(Path("policy.toml").read_text().replace("d.csv", "loans.csv"))
    for output in ("d.csv", "loans.csv"):
        done = fairgate("init", "d.csv", "--label", "repaid", "--favourable", "yes", "-o", output, "--force")
        assert (done.status, "never overwritten" in done.err) == (2, True)
    assert fairgate("simulate", "-o", ".", "--rows", 50, "--force").status == 2
    assert Path("d.csv").read_bytes() == Path("loans.csv").read_bytes() == data
    assert [fairgate("simulate", "--rows", rows, "--force").status for rows in (50, 60)] == [0, 0]
