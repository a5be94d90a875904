"""A pass lists what it assumes, and no more."""

import os

import numpy as np
import pandas as pd
import pytest

from support.commands import fairgate, fairgate_process

POLICY = """
name = "jobs"
data = {{ source = "rows.csv", label = "good", favourable = [1]{data} }}
decisions = {{ column = "hired", favourable = [1] }}
sensitive = {{ sex = {{}} }}
rule = [{{ by = "sex", max_gap = {limit}, {rule} }}]
"""
PARITY = 'metric = "demographic_parity"'


@pytest.fixture
def policy(tmp_path):
    random = np.random.default_rng(0)
    values = {
        "sex": ["F", "M"] * 3 + ["O"],
        "hired": [0, 1],
        "good": [0, 1, 1, 0, None],
        "job": ["a", "b"],
        "site": range(500),
    }
    rows = pd.DataFrame({name: random.choice(each, 12_000) for name, each in values.items()})
    rows.to_csv(tmp_path / "rows.csv", index=False)

    def written(data="", rule=PARITY, limit=0.1):
        (tmp_path / "policy.toml").write_text(POLICY.format(data=data, rule=rule, limit=limit))
        return tmp_path / "policy.toml"

    return written


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "everyone independent_rows"),
        ({"data": ', cluster = "site"'}, "everyone independent_units"),
        (
            {"data": ', exclude = { job = ["b"] }'},
            "everyone rightly_excluded shares_left_out independent_rows",
        ),
        ({"rule": f'{PARITY}, given = "job"'}, "everyone independent_rows legitimate"),
        ({"rule": 'metric = "accuracy"'}, "everyone independent_rows fair_labels labels_at_random"),
        ({"data": ', missing = ["O"]'}, "everyone independent_rows unknown_alike"),
        ({"limit": 0.001}, ""),
    ],
)
def test_the_json_has_what_this_pass_rests_on(policy, keys, expected):
    audit = fairgate("audit", policy(**keys), "--json").json
    codes = [each["code"].removeprefix("assumes_") for each in audit.get("coded", {}).get("assumptions", [])]
    assert (codes, len(audit["assumptions"])) == (expected.split(), len(codes))


def test_the_report_and_even_a_narrow_terminal_show_it(policy, tmp_path):
    path, narrow = policy(), os.environ | {"PYTHONIOENCODING": "ascii"}
    sentence = fairgate("audit", path, "--json").json["assumptions"][0]
    done = fairgate_process("audit", path, "--report", tmp_path / "report.html", env=narrow)
    assert (done.status, sentence in done.out) == (0, True)
    assert sentence in (tmp_path / "report.html").read_text()
