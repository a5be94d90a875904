"""The flow on untouched public data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairness_lib.policy.loading import load_policy
from support.lending import Project, computed, status_of

pytestmark = pytest.mark.server
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def adult(prefect_server, tmp_path_factory):
    return Project(tmp_path_factory.mktemp("adult"))


def example(project, name, real_data, *changes):
    text = (EXAMPLES / name).read_text().replace('"data/', f'"{real_data}/')
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (policy := project.folder / name).write_text(text)
    return policy


def predicted(project, run, rows):
    tested = rows[(pd.read_parquet(run["splits"])["side"] == "test").to_numpy()]
    tested.to_csv(source := project.folder / "test.csv", index=False)
    done = project.command("predict", run["name"], source, "--output", project.folder / "out.csv")
    assert done.status == 0, done.err
    return pd.read_csv(project.folder / "out.csv").set_index(tested.index)


@pytest.mark.parametrize(
    ("use", "accuracy", "withheld"), [("training", 0.85, ["sex", "race"]), ("decision", 0.86, [])]
)
def test_adult_goes_from_failing_to_published(adult, real_data, use, accuracy, withheld):
    policy = example(
        adult, "adult.toml", real_data, ('attribute_use = "training"', f'attribute_use = "{use}"')
    )
    done = adult.command("run", policy, "--by", "author")
    run = done.json
    assert (done.status, run["rows"]["read"], run["status"]) == (0, 48_842, "awaiting_approval")
    assert run["baseline"]["verdict"] == "fail"
    assert run["baseline"]["rules"][0]["observed"] == pytest.approx(0.18, abs=0.015)
    assert {"reweight", "constrained", "threshold"} <= {each["method"] for each in run["candidates"]}
    assert run["final"]["verdict"] == "pass"
    assert run["final"]["accuracy"] >= accuracy
    assert computed(adult.command("run", policy).json) == []
    assert adult.approve(run).status == 0

    options = {"names": load_policy(policy).data.columns, "comment": "|", "skipinitialspace": True}
    files = [pd.read_csv(real_data / "adult" / name, **options) for name in ("adult.data", "adult.test")]
    rows = pd.concat(files, ignore_index=True)
    decided = predicted(adult, run, rows.drop(columns=["income", *withheld]))["favourable"] == 1
    tested = rows.loc[decided.index]
    for group in run["final"]["groups"]:
        own = tested[group["by"][0]] == group["group"][0]
        rich, chosen = tested["income"][own].str.startswith(">"), decided[own]
        cells = (rich & chosen, ~rich & chosen, rich & ~chosen, ~rich & ~chosen)
        assert [group[name] for name in ("tp", "fp", "fn", "tn")] == [cell.sum() for cell in cells]


BANK = """
name = "deposit"
data = { source = "bank.csv", label = "y", favourable = ["yes"], drop = ["duration"] }
sensitive = { marital = { missing = ["unknown"] } }
rule = [{ metric = "demographic_parity", by = ["marital"], max_gap = 0.5 }]
model = { kind = "logistic" }
gate = { approval = "auto" }
"""


@pytest.mark.parametrize(("shuffled", "drift"), [(False, "warn"), (True, "pass")])
def test_bank_marketing_drifts_over_time_and_not_between_random_halves(
    prefect_server, real_data, tmp_path, shuffled, drift
):
    rows = pd.read_csv(real_data / "bank_marketing" / "bank-additional-full.csv", sep=";")
    rows, cut = (rows.sample(frac=1, random_state=0), len(rows) // 2) if shuffled else (rows, 27_690)
    (policy := tmp_path / "bank.toml").write_text(BANK)
    runs = []
    for part in (rows[:cut], rows[cut:]):
        part.to_csv(tmp_path / "bank.csv", index=False)
        runs.append(Project(tmp_path).command("run", policy).json)
    assert runs[0]["status"] == "published"
    assert status_of(runs[1]["checks"], "label_rate_drift") == drift
    assert runs[1]["status"] == ("published" if shuffled else "awaiting_approval")


def test_law_school_grades_go_from_failing_to_published_at_a_stated_cost(prefect_server, real_data, tmp_path):
    project = Project(tmp_path)
    run = project.command("run", example(project, "law_school_grades.toml", real_data), "--by", "author").json
    assert run["final"]["rules"][0]["metric"] == "mean_prediction"
    assert (run["baseline"]["verdict"], run["verdict"]) == ("fail", "pass")
    assert 0 < run["objective"]["final"] < run["objective"]["baseline"]
    assert project.approve(run).status == 0
    rows = pd.read_csv(real_data / "law_school" / "law_data.csv")
    predictions = predicted(project, run, rows.drop(columns="ZFYA"))["prediction"]
    grades = rows["ZFYA"][predictions.index]
    assert 1 - np.mean((predictions - grades) ** 2) / np.var(grades) == pytest.approx(
        run["objective"]["final"]
    )
