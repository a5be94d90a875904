"""Inputs on which fairness tools have given a wrong or empty answer."""

import gc
import sys

import numpy as np
import pandas as pd
import pytest

from fairness_lib import InputError, Rule, audit_decisions, audit_predictions
from fairness_lib.audit.randomness import one_sided
from fairness_lib.audit.rows import AuditRows
from fairness_lib.policy.training import Standard
from support.audits import audit_rows, by_name, parity, selections

PARITY = Rule("demographic_parity", by=["g"], max_gap=0.1)


def frame(*names):
    return pd.DataFrame({"g": list(names)})


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, "", "  "])
def test_a_missing_group_is_counted_and_compared_with_nobody(missing):
    audit = audit_decisions([0, 0, 1, 1, 1], frame("a", "b", "a", "b", missing), rules=[PARITY]).to_dict()
    groups = by_name(audit["groups"])
    assert {name: entry["rows"] for name, entry in groups.items()} == {"a": 2, "b": 2, "(unknown)": 1}
    assert audit["rules"][0]["observed"] == 0
    assert [entry["impact_ratio"] for entry in groups.values()] == [1, 1, None]


@pytest.mark.parametrize("metric", ["equalized_odds", "average_odds"])
def test_opposite_gaps_do_not_cancel(metric):
    rules = [Rule(metric, by=["g"], max_gap=0.1)]
    audit = audit_decisions([1, 0, 0, 1], frame(*"aabb"), labels=[1, 0, 1, 0], rules=rules)
    assert audit.to_dict()["rules"][0]["observed"] == 1


@pytest.mark.parametrize("confidence", [0.95, "none"])
def test_a_group_with_no_favourable_label_has_no_tpr_and_cannot_pass(confidence):
    decisions, groups = selections(a=(2500, 5000), b=(2500, 5000), c=(2500, 5000))
    rules = [Rule("equal_opportunity", by=["g"], max_gap=0.1)]
    audit = audit_decisions(decisions, groups, labels=groups.g != "c", rules=rules, confidence=confidence)
    assert by_name(audit.to_dict()["groups"])["c"]["tpr"] is None
    assert audit.verdict == "inconclusive"
    assert "true positive rate of c is undefined" in audit.to_dict()["rules"][0]["reason"]


@pytest.mark.parametrize("decisions", [["yes", "no"], ["1", "0"], [1, 2], [1, -1], [0.7, 0.2], [1, None]])
def test_decisions_that_are_not_zero_or_one_are_an_error(decisions):
    with pytest.raises(ValueError, match="booleans or 0/1"):
        audit_decisions(decisions, frame("a", "b"), rules=[PARITY])


@pytest.mark.parametrize("confidence", [0.95, "none"])
@pytest.mark.parametrize("limit", [{"max_gap": 0.1}, {"min_ratio": 0.8}])
def test_selecting_nobody_is_no_pass(limit, confidence):
    audit = parity({"a": (0, 5000), "b": (0, 5000)}, confidence=confidence, **limit)
    assert audit["verdict"] == "inconclusive"
    assert [entry["impact_ratio"] for entry in audit["groups"]] == [None, None]


def test_the_same_rates_are_inconclusive_on_four_people_and_fail_on_two_thousand():
    few = parity({"a": (1, 2), "b": (2, 2)})["rules"][0]
    assert (few["verdict"], few["observed_breach"]) == ("inconclusive", True)
    assert "observed breach" in few["reason"]
    many = parity({"a": (500, 1000), "b": (1000, 1000)})["rules"][0]
    assert (many["verdict"], many["affected"]) == ("fail", ["a"])
    assert many["advice"]


def test_none_of_five_is_still_uncertain():
    low, high = parity({"a": (0, 5), "b": (1, 5)})["groups"][0]["intervals"]["selection_rate"]
    assert low == 0
    assert high > 0.5


@pytest.mark.parametrize(
    ("selected", "verdict", "gap"), [(28, "pass", 0), (18, "inconclusive", 0.2), (3, "fail", 0.45)]
)
def test_a_small_group_counts_only_when_it_stands_apart(selected, verdict, gap):
    rule = parity({"a": (2500, 5000), "b": (2500, 5000), "c": (selected, 60)})["rules"][0]
    assert (rule["verdict"], rule["unjudged"], rule["observed"]) == (verdict, [["c"]], pytest.approx(gap))
    assert "too small to judge: c" in rule["reason"]


def test_a_failure_among_judged_groups_is_not_reported_by_a_small_groups_figure():
    rule = parity({"a": (2500, 5000), "b": (1500, 5000), "c": (1, 20)})["rules"][0]
    assert (rule["verdict"], rule["affected"], rule["observed"]) == ("fail", ["b"], pytest.approx(0.2))


def test_a_small_group_that_must_be_judged_holds_the_rule_back():
    rule = parity({"a": (2500, 5000), "b": (2500, 5000), "c": (28, 60)}, must_judge=["C"])["rules"][0]
    assert (rule["verdict"], rule["unjudged"]) == ("inconclusive", [])


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ({"a": (1250, 2500), "b": (1250, 2500), "": (47_500, 95_000)}, "unknown for 95%"),
        ({"a": (2500, 5000)}, "Fewer than two"),
        ({"a": (2000, 4000), "b": (2000, 4000), **{f"s{i}": (50, 100) for i in range(20)}}, "20% of people"),
    ],
)
def test_equal_rates_do_not_pass_when_too_few_people_are_judged(groups, cause):
    rule = parity(groups)["rules"][0]
    assert rule["verdict"] == "inconclusive"
    assert cause in rule["reason"]


@pytest.mark.parametrize("third", ["c", ""])
def test_few_rows_that_stand_for_many_people_are_not_set_aside(third):
    decisions, groups = selections(**{"a": (2500, 5000), "b": (2500, 5000), third: (10, 20)})
    weights = np.where(groups.g == third, 500, 1)
    assert audit_decisions(decisions, groups, rules=[PARITY]).verdict == "pass"
    assert audit_decisions(decisions, groups, rules=[PARITY], weights=weights).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [({"max_gap": 0.05}, "fail"), ({"max_gap": 0.1}, "pass"), ({"min_ratio": 0.82}, "fail")],
)
def test_a_gap_runs_from_group_to_group_and_a_value_at_the_limit_is_within_it(limit, verdict):
    assert parity({"a": (45, 100), "b": (55, 100)}, confidence="none", **limit)["verdict"] == verdict


def test_a_gap_that_cannot_bind_is_pointed_out():
    rule = parity({"a": (1000, 10_000), "b": (300, 10_000)})["rules"][0]
    assert rule["verdict"] == "pass"
    assert "min_ratio" in rule["warnings"][0]


def test_parity_at_a_rate_under_the_floor_fails():
    assert (
        parity({"a": (1500, 5000), "b": (1500, 5000)}, min_rate=0.3, confidence="none")["verdict"] == "pass"
    )
    assert parity({"a": (1500, 5000), "b": (1499, 5000)}, min_rate=0.3)["verdict"] == "fail"


def test_rows_are_matched_by_position_whatever_the_index():
    decisions = pd.Series([1, 1, 0, 0], index=[3, 2, 1, 0])
    audit = audit_decisions(decisions, frame(*"aabb").set_axis([0, 0, 2, 3]), rules=[PARITY]).to_dict()
    assert [entry["selection_rate"] for entry in audit["groups"]] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rules": []}, "at least one Rule"),
        ({"rules": [Rule("demographic_parity", by=["gg"], max_gap=0.1)]}, "Did you mean 'g'"),
        ({"rules": [Rule("f1", by=["g"], max_gap=0.1)]}, "pass labels="),
        ({"rules": [Rule("individual", by=["g"], max_gap=0.1)]}, "needs the features"),
        ({"rules": [Rule("distribution", by=["g"], max_gap=0.1)]}, "audit_predictions"),
        ({"rules": [Rule("demographic_parity", by=["g"], max_gap=0.1, reference="z")]}, "has no rows"),
        ({"labels": [1]}, "labels has 1 rows"),
        ({"weights": [1, 0]}, "above zero"),
        ({"ids": [1, None]}, "ids needs"),
        ({"confidence": 95}, "confidence"),
    ],
)
def test_a_bad_argument_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        audit_decisions([1, 0], frame("a", "b"), **{"rules": [PARITY], **arguments})


def test_a_rule_needs_a_limit():
    with pytest.raises(ValueError, match="needs a limit"):
        Rule("demographic_parity", by=["g"])


def test_predictions_must_be_finite():
    rules = [Rule("distribution", by=["g"], max_gap=0.1)]
    with pytest.raises(InputError, match="finite"):
        audit_predictions([1, np.inf], frame("a", "b"), rules=rules, better="higher")


def test_memory_is_flat_over_a_thousand_audits():
    decisions, groups = selections(a=(50, 100), b=(40, 100))

    def audits(times):
        for _ in range(times):
            audit_decisions(decisions, groups, rules=[PARITY])
        gc.collect()
        return sys.getallocatedblocks()

    # One audit that was kept would hold over a hundred blocks.
    warm = audits(300)
    assert audits(700) - warm < 700 * 3


def partly_labelled(metric, decisions, groups, labels):
    """The verdict on rows as files give them, where a label may be missing."""
    rows = AuditRows(decisions, groups.astype("category"), labels)
    return audit_rows(rows, [Rule(metric, by=["g"], max_gap=0.1)], Standard())["verdict"]


@pytest.mark.parametrize(
    ("metric", "coverage", "verdict"),
    [
        ("equal_opportunity", {"a": 1, "b": 1}, "pass"),
        ("equal_opportunity", {"a": 0, "b": 0}, "inconclusive"),
        ("equal_opportunity", {"a": 1, "b": 0.3}, "inconclusive"),
        ("accuracy", {"a": 1, "b": 0.3}, "inconclusive"),
        ("predictive_parity", {"a": 0, "b": 0}, "pass"),
        ("demographic_parity", {"a": 0, "b": 0}, "pass"),
    ],
)
def test_error_rates_need_labels_for_the_refused_of_every_group(metric, coverage, verdict):
    random = np.random.default_rng(0)
    decisions, groups = selections(a=(10_000, 20_000), b=(1000, 2000))
    known = decisions | (random.random(len(groups)) < groups.g.map(coverage))
    labels = np.where(known, random.random(len(groups)) < 0.6, np.nan)
    assert partly_labelled(metric, decisions, groups, labels) == verdict


def test_labels_missing_after_both_decisions_alike_do_not_hold_a_rule_back():
    random = np.random.default_rng(0)
    decisions, groups = selections(a=(3000, 6000), b=(3000, 6000))
    labels = np.where(random.random(len(groups)) < 0.5, random.random(len(groups)) < 0.6, np.nan)
    assert partly_labelled("equal_opportunity", decisions, groups, labels) == "pass"


def test_a_missing_label_in_python_is_named_however_late_it_comes():
    decisions, groups = selections(a=(10_000, 20_000), b=(1, 2))
    with pytest.raises(InputError, match="position 20,001 has no value"):
        audit_decisions(decisions, groups, labels=np.r_[decisions[:-1], np.nan], rules=[PARITY])


@pytest.mark.parametrize("metric", ["individual", "calibration"])
def test_no_kind_of_rule_passes_when_nobody_is_selected(metric):
    random = np.random.default_rng(0)
    decisions, groups = selections(a=(0, 2000), b=(0, 2000))
    scores = random.uniform(0, 0.4, 4000)
    arguments = {"labels": random.random(4000) < scores, "features": pd.DataFrame({"x": scores})}
    rules = [Rule(metric, by=["g"], max_gap=0.1)]
    rule = audit_decisions(decisions, groups, rules=rules, scores=scores, **arguments).to_dict()["rules"][0]
    assert (rule["verdict"], rule["reason"][:18]) == ("inconclusive", "Nobody is selected")


def test_more_groups_do_not_excuse_labels_that_are_one_sided_overall():
    # 800 of 1,000 selected and 73 of 100 refused would be even enough; 68 of 100 is just clear of chance.
    together = np.array([[68, 800, 0, 0, 32, 200]])
    assert one_sided(together)
    assert one_sided(np.vstack([together // 4] * 4))
    assert not one_sided(np.array([[73, 800, 0, 0, 27, 200]]))
