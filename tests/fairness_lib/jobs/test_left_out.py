"""A pass says how `exclude` falls on each group, and a person must accept it where that is uneven."""

import numpy as np
import pandas as pd
import pytest

from fairness_lib import run_policy
from support.commands import fairgate

POLICY = """name = "case"
data = {{ source = "rows.csv", label = "y", favourable = [1], features = ["x"], exclude = {exclude} }}
sensitive = {{ sex = {{}}, age = {{ cut_at = [40] }} }}
rule = [{{ metric = "demographic_parity", by = "sex", {limit} }}]
"""
GAP, RATIO, ROWS = "max_gap = 0.1", "min_ratio = 0.8", 10_000


def people(women, men):
    """These percentages of women and of men are knocked out. Their age was never asked."""
    random, place = np.random.default_rng(0), np.arange(ROWS)
    out = place // 2 % 100 < np.where(place % 2, women, men)
    x, age = random.normal(size=ROWS), random.integers(20, 60, ROWS).astype(str)
    rows = {"x": x, "y": x + random.normal(size=ROWS) > 0, "sex": np.where(place % 2, "f", "m"), "out": out}
    made = np.where(out, "screened", np.where(x > 0, "yes", "no"))
    return pd.DataFrame(rows | {"age": np.where(out, "not asked", age), "made": made})


def harms(audit):
    return [(each["harm"], *each["group"]) for each in audit["rules"][0]["exceptions"]]


@pytest.mark.parametrize(("women", "uneven"), [(40, True), (8, False)])
def test_the_policy_alone_cannot_publish_knock_outs_that_hit_one_group(women, uneven):
    given = POLICY.format(exclude="{ out = [1] }", limit=GAP)
    trial = run_policy(
        given + 'model = { kind = "logistic" }\ngate = { approval = "auto" }', people(women, 5)
    )
    found = trial.to_dict()
    assert trial.verdict == "pass"
    assert f"By sex, the policy leaves out {women}.0% of f and 5.0% of m." in found["final"]["assumptions"]
    assert harms(found["final"]) == [("unevenly_left_out", "f")] * uneven
    assert bool(found["needs_person"]) == uneven


@pytest.mark.parametrize(
    ("women", "limit", "uneven"), [(20, GAP, True), (20, RATIO, False), (40, RATIO, True), (15, GAP, False)]
)
def test_an_audit_holds_leaving_out_by_the_decision_to_the_rules_limit(tmp_path, women, limit, uneven):
    rows = people(women, 5)
    rows[:5000].to_csv(tmp_path / "rows1.csv", index=False)
    rows[5000:].replace({"sex": {"m": "M"}}).to_csv(tmp_path / "rows2.csv", index=False)
    given = POLICY.format(exclude='{ made = ["screened"] }', limit=limit).replace("rows.csv", "rows*.csv")
    (path := tmp_path / "policy.toml").write_text(
        given + 'decisions = { column = "made", favourable = ["yes"] }'
    )
    audit = fairgate("audit", path, "--json").json
    assert audit["verdict"] == "pass"
    assert f"By sex, the policy leaves out {women}.0% of f and 5.0% of M." in audit["assumptions"]
    assert harms(audit) == [("unevenly_left_out", "f")] * uneven
