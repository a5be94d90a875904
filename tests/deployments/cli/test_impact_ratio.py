"""`init --use lending` offers the adverse impact ratio."""

from pathlib import Path

import numpy as np

from fairness_lib.policy.loading import parse_policy
from support.commands import fairgate
from support.tables import people


def test_the_offered_rules_run_when_uncommented_against_the_usual_or_the_largest_group(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    race, region = (
        random.choice(names, 600, p=[0.3, 0.7]) for names in (["White", "Black"], ["north", "south"])
    )
    people(600).drop(columns="applied").assign(race=race, area=region).to_csv("people.csv", index=False)
    answers = (
        "--label",
        "repaid",
        "--favourable",
        "yes",
        *(f"--sensitive={name}" for name in ("race", "sex", "area")),
    )
    fairgate("init", "people.csv", *answers, "--use", "lending")
    blocks = Path("policy.toml").read_text().split("\n\n")
    offered = [
        "[[rule]]" + block.partition("# [[rule]]")[2].replace("\n# ", "\n")
        for block in blocks
        if "# [[rule]]" in block
    ]
    rules = parse_policy("\n".join([*blocks, *offered]), folder=tmp_path).rule
    assert [rule.describe() for rule in rules[3:]] == [
        "demographic parity by race, one-sided ratio to White at least 0.8",
        "demographic parity by sex, one-sided ratio to male at least 0.8",
        "demographic parity by area, one-sided ratio to south at least 0.8",
    ]
