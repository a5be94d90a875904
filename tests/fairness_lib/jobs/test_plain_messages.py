"""What `check`, `audit` and a trial say is true, is said once, and suits who reads it."""

import numpy as np
import pandas as pd
import pytest

from fairness_lib import run_policy
from fairness_lib.report.terminal import print_run
from support.commands import fairgate

POLICY = """name = "case"
data = { source = "rows.csv", label = "y", favourable = [1], features = ["x"] %s }
sensitive = { sex = {}, race = {} }
rule = [
    { metric = "demographic_parity", by = "sex", max_gap = 0.1 },
    { metric = "demographic_parity", by = "sex", min_ratio = 0.8 },
]
"""
RUN, AUDIT = 'model = { kind = "logistic" }', 'decisions = { column = "made", favourable = [1] }'


def people(size=12_000, by_sex=0, crossed=0):
    random = np.random.default_rng(0)
    woman, first = random.random((2, size)) < 0.5
    x = random.normal(size=size) - by_sex * woman + crossed * ((woman == first) - 0.5)
    groups = {"sex": np.where(woman, "f", "m"), "race": np.where(first, "a", "b")}
    day = pd.date_range("2020-01-01", periods=size, freq="h").strftime("%Y-%m-%d")
    return pd.DataFrame({"x": x, "y": x + random.normal(size=size) > 0, "made": x > 0, "day": day, **groups})


def written(folder, rows, policy):
    rows.to_csv(folder / "rows.csv", index=False)
    (folder / "policy.toml").write_text(policy)
    return folder / "policy.toml"


def test_check_asks_for_rows_enough_for_the_newest_quarter(tmp_path):
    def needed(keys):
        path = written(tmp_path, people(4800), POLICY % f", test_share = 0.5{keys}" + RUN)
        return fairgate("check", path, "--json", "--store", tmp_path / "store").json["rules"][0][
            "rows_needed"
        ]

    # Half the rows are audited, and a quarter must prove the rule.
    assert needed(', time = "day"') / needed("") == pytest.approx(2, rel=0.05)


def test_a_dated_pass_names_the_newest_quarter(tmp_path):
    rows = people().assign(sex=["f", "m"] * 6000, made=[1, 1, 0, 0] * 3000)
    audit = fairgate("audit", written(tmp_path, rows, POLICY % ', time = "day"' + AUDIT), "--json").json
    assert "assumes_newest_quarter" in [each["code"] for each in audit["coded"]["assumptions"]]


def test_an_auditor_is_not_told_to_retrain(tmp_path):
    done = fairgate("audit", written(tmp_path, people(by_sex=1), POLICY % "" + AUDIT))
    assert (done.status, "proxies" in done.out, "retrain" in done.out) == (3, True, False)


def test_a_proved_harm_is_said_once_and_not_as_a_want_of_proof(tmp_path):
    path = written(tmp_path, people(crossed=1), POLICY % "" + AUDIT)
    done = fairgate("audit", path, "--report", tmp_path / "a.html")
    assert done.out.count("By sex and race together") == 2  # Two groups are harmed.
    assert "pass does not cover" not in (tmp_path / "a.html").read_text()


def test_a_run_gives_its_exceptions_and_its_auc_once(capsys):
    print_run(run_policy(POLICY % "" + RUN, people(crossed=1))._run)
    said = " ".join(capsys.readouterr().out.split())
    assert (said.count("except for"), said.count("AUC")) == (1, 1)


def test_a_printed_trial_says_why_it_is_inconclusive():
    trial = run_policy(POLICY % "" + RUN, people(600))
    assert trial.verdict == "inconclusive"
    assert trial.to_dict()["final"]["rules"][0]["reason"] in str(trial)
