"""Decisions with levels or stages, and tables of counts."""

import numpy as np
import pandas as pd
import pytest

from fairness_lib import InputError, Rule, audit_decisions
from support.commands import fairgate

RATIO = Rule("demographic_parity", by=["race"], min_ratio=0.8)
TIERS = ["red", "yellow", "green"]
LEVELS = 'column = "band", levels = ["red", "yellow", "green"]'
STAGES = 'stages = ["test", "promoted"], favourable = ["yes"]'
# Connecticut v. Teal, 457 U.S. 440 (1982).
TEAL = pd.DataFrame(
    [
        *[("Black", "no", None, 22), ("Black", "yes", "no", 15), ("Black", "yes", "yes", 11)],
        *[("white", "no", None, 53), ("white", "yes", "no", 171), ("white", "yes", "yes", 35)],
    ],
    columns=["race", "test", "promoted", "people"],
)


@pytest.fixture
def audit(tmp_path):
    def audited(rows, decisions, data="", *options):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        (tmp_path / "policy.toml").write_text(
            f'name = "jobs"\ndata = {{ source = "rows.csv"{data} }}\ndecisions = {{ {decisions} }}\n'
            "sensitive = { race = {} }\n"
            'rule = [{ metric = "demographic_parity", by = "race", min_ratio = 0.8 }]'
        )
        return fairgate("audit", tmp_path / "policy.toml", "--store", tmp_path / "store", *options)

    return audited


def each_person(counts):
    return counts.loc[counts.index.repeat(counts["people"])].drop(columns="people").reset_index(drop=True)


def figures(rule):
    return {(each["kind"], each["step"]): each["observed"] for each in rule["steps"]}


def tiers(a, b):
    return pd.DataFrame({"race": list("aaabbb"), "band": TIERS * 2, "people": [*a, *b]})


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_teal_has_its_published_figures_at_each_stage(audit, counted, whole):
    data = ', count = "people"' * counted + ', exclude = { race = ["other"] }' * whole + ", id = false"
    found = audit(TEAL if counted else each_person(TEAL), STAGES, data, "--json").json
    (rule,) = found["rules"]
    assert figures(rule) == pytest.approx(
        {
            ("stage", "test"): (26 / 48) / (206 / 259),
            ("stage", "promoted"): (35 / 206) / (11 / 26),
            ("through_stage", "promoted"): (35 / 259) / (11 / 48),
        }
    )
    assert [step["rows"] for step in found["steps"]] == [307, 232, 307]
    assert (rule["steps"][0]["affected"], found["verdict"] != "pass") == (["Black"], True)


def test_the_summary_names_the_stage_that_falls_on_another_group(audit):
    assert "At “test” it is 0.681, with Black" in " ".join(
        audit(TEAL, STAGES, ', count = "people"').out.split()
    )


def test_stages_that_each_pass_fail_from_end_to_end():
    random, second = np.random.default_rng(0), np.arange(60_000) % 2 == 1
    passed = np.logical_and.accumulate(random.random((60_000, 3)) < np.where(second, 0.7, 0.8)[:, None], 1)
    result = audit_decisions(pd.DataFrame(passed, columns=list("abc")), {"race": second}, rules=[RATIO])
    (rule,) = result.to_dict()["rules"]
    assert [each["verdict"] for each in rule["steps"] if each["kind"] == "stage"] == ["pass"] * 3
    assert (result.verdict, rule["observed"]) == ("fail", pytest.approx(0.875**3, abs=0.02))
    assert "start to c" in result._repr_html_()


def test_a_group_that_nobody_lets_through_is_still_judged_at_the_next_stage():
    stages = pd.DataFrame({"a": [1, 0] * 500, "b": [1, None] * 500})
    rule = audit_decisions(stages, {"race": ["x", "y"] * 500}, rules=[RATIO]).to_dict()["rules"][0]
    assert [each["verdict"] for each in rule["steps"]] == ["fail", "inconclusive", "fail"]


def test_a_stage_that_nobody_reaches_proves_nothing():
    stages = pd.DataFrame({"a": [0] * 1000, "b": None})
    assert audit_decisions(stages, {"race": ["x", "y"] * 500}, rules=[RATIO]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("second", "verdicts"),
    [
        ((2000, 3000, 5000), ["pass", "pass"]),
        ((5000, 0, 5000), ["fail", "pass"]),
        ((2000, 5000, 3000), ["pass", "fail"]),
    ],
)
def test_each_level_is_judged_as_its_own_yes_or_no_audit(audit, second, verdicts):
    counts = tiers((2000, 3000, 5000), second)
    rows, (rule,) = each_person(counts), audit(counts, LEVELS, ', count = "people"', "--json").json["rules"]
    alone = [audit_decisions(rows.band.isin(TIERS[at:]), rows[["race"]], rules=[RATIO]) for at in (1, 2)]
    alone = [each.to_dict()["rules"][0] for each in alone]
    assert [each["verdict"] for each in rule["steps"]] == verdicts
    assert [(s["observed"], s["low"]) for s in rule["steps"]] == [(a["observed"], a["low"]) for a in alone]
    assert rule["observed"] == min(each["observed"] for each in alone)
    given = {"levels": TIERS, "counts": counts.people, "rules": [RATIO]}
    assert (
        audit_decisions(counts.band, counts[["race"]], **given).to_dict()["rules"][0]["steps"]
        == rule["steps"]
    )


def test_a_fail_is_corrected_for_the_number_of_steps():
    rows = each_person(tiers((200, 0, 800), (400, 0, 600)))
    plain = audit_decisions(rows.band == "green", rows[["race"]], rules=[RATIO])
    tiered = audit_decisions(rows.band, rows[["race"]], levels=TIERS, rules=[RATIO])
    assert tiered.to_dict()["rules"][0]["high"] > plain.to_dict()["rules"][0]["high"]


def test_a_whole_population_in_counts_is_never_spelled_out(audit):
    counts = tiers((10**9,) * 3, (10**9,) * 3)
    assert audit(counts, LEVELS, ', count = "people"', "--json").json["rows"] == 6 * 10**9
    refused = audit(counts, LEVELS, ', count = "people", weight = "people"', "--ll144", "tables")
    assert (refused.status, "6,000,000,000 people" in refused.err) == (2, True)


def test_the_tables_of_local_law_144_are_given_for_each_step(audit, tmp_path):
    done = audit(TEAL, STAGES, ', count = "people"', "--ll144", tmp_path / "tables", "--json")
    counts = [[(row["selected"], row["rows"]) for row in table["rows"]] for table in done.json["ll144"]]
    assert counts == [[(26, 48), (206, 259)], [(11, 26), (35, 206)], [(11, 48), (35, 259)]]
    assert len(list((tmp_path / "tables").glob("*.csv"))) == 3


@pytest.mark.parametrize(
    ("rows", "decisions", "cause"),
    [
        (tiers((1, 1, 1), (1, 1, 1)).replace("green", "gren"), LEVELS, "'gren'"),
        (tiers((1, 1, 1), (1, 1, 1)).replace("green", None), LEVELS, "row 3 has no value"),
        (tiers((1, 1, 1), (1, -1, 1)), LEVELS, "whole numbers of people, and row 5"),
        (TEAL.fillna("yes"), STAGES, "row 1 passed 'promoted', and not 'test'"),
        (TEAL, STAGES.replace("yes", "passed"), "never occurs"),
        (TEAL, 'stages = ["test"], favourable = ["yes"]', "from 2 to"),
    ],
)
def test_bad_input_is_named(audit, rows, decisions, cause):
    done = audit(rows, decisions, ', count = "people"')
    assert (done.status, cause in done.err) == (2, True), done.err


def test_python_refuses_a_value_that_is_no_level():
    with pytest.raises(InputError, match="'blue'"):
        audit_decisions(["red", "blue"], {"race": ["a", "b"]}, levels=TIERS, rules=[RATIO])


def funnel(*a):
    """Group b is promoted at 35%. Group a has so many promoted, refused and blank after the test."""
    rows = pd.DataFrame({"race": list("aaaabbbb"), "people": [*a, 500, 700, 1300, 0, 500]})
    return rows.assign(test=["yes", "yes", "yes", "no"] * 2, promoted=["yes", "no", None, None] * 2)


@pytest.mark.parametrize(("blank", "verdict"), [(20, "pass"), (600, "inconclusive")])
def test_blanks_at_a_stage_that_could_hide_a_gap_withhold_a_pass(audit, blank, verdict):
    rows = funnel(700, 1300 - blank, blank)
    assert audit(rows, STAGES, ', count = "people"', "--json").json["verdict"] == verdict
    flags = rows[["test", "promoted"]].map({"yes": 1, "no": 0}.get)
    assert audit_decisions(flags, rows[["race"]], rules=[RATIO], counts=rows["people"]).verdict == verdict


def test_a_blank_may_be_how_every_refusal_is_written(audit):
    rows = funnel(700, 1300, 0).replace({"promoted": {"no": None}})
    assert audit(rows, STAGES, ', count = "people"').status == 0


def test_those_refused_at_one_stage_cannot_be_excluded_by_their_blank_at_the_next(audit):
    done = audit(TEAL, STAGES, ', count = "people", exclude = { promoted = [""] }')
    assert (done.status, "refused earlier" in done.err) == (2, True), done.err
