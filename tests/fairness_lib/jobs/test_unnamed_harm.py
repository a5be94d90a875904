"""Harm that no rule names reaches a person, from a run and from an audit of files."""

import numpy as np
import pandas as pd
import pytest

from fairness_lib import run_policy
from tests.support.commands import fairgate

POLICY = """name = "case"
data = { source = "rows.csv", label = "y", favourable = [1] %s }
sensitive = { sex = {}, race = {} }
rule = [{ metric = "demographic_parity", by = "sex", max_gap = 0.1 }]
"""
RUN = POLICY % "" + 'model = { kind = "logistic" }\ngate = { approval = "auto" }'
ROWS = 12_000


def people(fault=None):
    random = np.random.default_rng(0)
    woman, first, flag = random.random((3, ROWS)) < 0.5
    x, u, v, w = random.normal(size=(4, ROWS))
    x += (fault == "intersection") * ((woman == first) - 0.5)
    y = np.where(woman & (fault == "chance"), flag, x + 0.3 * random.normal(size=ROWS) > 0)
    v = {"xor": abs(v) * np.where((u > 0.3) ^ woman, 1, -1), "difference": u + 0.05 * woman}.get(fault, v)
    groups = {"sex": np.where(woman, "f", "m"), "race": np.where(first, "a", "b")}
    return pd.DataFrame({"x": x, "u": u, "v": v, "w": w, "y": y.astype(int), **groups})


@pytest.mark.parametrize(
    ("fault", "reason", "said"),
    [
        (None, 'approval = "auto"', "Pass: within"),
        ("intersection", "harmed in a way that no rule names", "By sex and race together"),
        ("chance", "harmed in a way that no rule names", "not shown to beat chance"),
        ("xor", "u with v for sex", "u with v gives sex"),
        ("difference", "u with v for sex", "u with v gives sex"),
    ],
)
def test_the_policy_alone_cannot_publish_such_a_model(fault, reason, said):
    trial = run_policy(RUN, people(fault))
    assert trial.verdict == "pass"
    assert reason in trial.reason
    assert said in trial._repr_html_()


@pytest.mark.parametrize("keys", ["", ', id = "number"'], ids=["streamed", "whole"])
def test_an_audit_of_files_tells_of_intersections_and_slices(tmp_path, keys):
    rows = people("intersection").rename_axis("number")
    rows["made"] = ((rows.x > 0) & ~((rows.sex == "f") & (rows.w > 1.3))).astype(int)
    rows.to_csv(tmp_path / "rows.csv")
    policy = tmp_path / "policy.toml"
    policy.write_text(
        POLICY % f'{keys}, features = ["u", "w"]' + 'decisions = { column = "made", favourable = [1] }'
    )
    audit = fairgate("audit", policy, "--json", "--report", tmp_path / "a.html").json
    assert audit["verdict"] == "pass"
    assert {tuple(each["group"]) for each in audit["rules"][0]["exceptions"]} == {("f", "b"), ("m", "a")}
    conditions = [condition for each in audit["slices"] for condition in each["conditions"]]
    assert {"feature": "w", "above": pytest.approx(1.3, abs=0.1), "at_most": None} in conditions
    assert audit["sliced_rows"] == ROWS
    assert "Harm that no rule names" in (tmp_path / "a.html").read_text()
