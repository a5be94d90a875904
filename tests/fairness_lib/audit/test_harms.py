"""Harm that no rule names: intersections, groups served by chance, and the worst slices."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from fairness_lib import Rule, audit_decisions, audit_predictions
from fairness_lib.audit.slices import conditions_on

BY_SEX = Rule("demographic_parity", by=["sex"], max_gap=0.1)


def people(rows=12_000, seed=0):
    random = np.random.default_rng(seed)
    groups = {"sex": ["f", "m"], "race": ["a", "b"], "age": ["old", "young"]}
    return random, pd.DataFrame({name: random.choice(values, rows) for name, values in groups.items()})


def harms(result):
    exceptions = (each for rule in result.to_dict()["rules"] for each in rule["exceptions"])
    return {(each["harm"], *each["group"]) for each in exceptions if "harm" in each}


def crossed(gap, rule=BY_SEX, **keys):
    """Neither sex nor race shows a gap alone."""
    random, groups = people()
    low = (groups.sex == "f") == (groups.race == "a")
    return audit_decisions(random.random(len(groups)) < 0.7 - gap * low, groups, rules=[rule], **keys)


def test_an_intersection_beyond_the_limit_is_an_exception_and_its_parts_are_not_listed_again():
    result = crossed(0.39)
    assert result.verdict == "pass"
    assert harms(result) == {("intersection_beyond", "f", "a"), ("intersection_beyond", "m", "b")}
    assert "Pass, except for" in result._repr_html_()
    assert "By sex and race together" in repr(result)


def test_an_intersection_is_tested_against_the_limit_and_not_against_zero():
    assert harms(crossed(0.09)) == set()


def test_a_one_sided_rule_excepts_only_those_who_do_worse_than_its_reference():
    rule = Rule("demographic_parity", by=["sex"], min_ratio=0.8, reference="m", one_sided=True)
    assert harms(crossed(0.39, rule)) == {("intersection_beyond", "f", "a")}


def test_an_added_attribute_is_compared_with_the_reference_of_its_own_rule():
    random, groups = people()
    decisions = random.random(len(groups)) < np.where(groups.race == "a", 0.5, 0.9)
    rules = [
        Rule("demographic_parity", by=[name], min_ratio=0.8, reference=reference, one_sided=True)
        for name, reference in (("sex", "m"), ("race", "a"))
    ]
    assert harms(audit_decisions(decisions, groups, rules=rules)) == set()
    assert harms(audit_decisions(decisions, groups, rules=rules[:1])) == {("intersection_beyond", "a")}


def test_under_one_sided_rules_a_group_is_also_compared_with_those_of_its_own_race():
    random, groups = people()
    chances = np.select([groups.race == "a", groups.sex == "m"], [0.6, 0.8], 0.52)
    rules = [
        Rule("demographic_parity", by=[name], min_ratio=0.75, reference=reference, one_sided=True)
        for name, reference in (("sex", "m"), ("race", "a"))
    ]
    result = audit_decisions(random.random(len(groups)) < chances, groups, rules=rules)
    assert (result.verdict, harms(result)) == ("pass", {("intersection_beyond", "f", "b")})


def test_an_intersection_of_three_attributes_is_found():
    random, groups = people()
    odd = (groups == groups.iloc[0]).sum(axis=1) % 2
    found = harms(audit_decisions(random.random(len(groups)) < 0.7 - 0.3 * odd, groups, rules=[BY_SEX]))
    assert {each[1:] for each in found} == set(groups[odd == 1].itertuples(index=False, name=None))


@pytest.mark.parametrize(("size", "named"), [(4, False), (12, True)])
def test_a_group_under_five_people_is_not_named(size, named):
    groups = pd.DataFrame({"sex": ["f", "m"] * 3000, "race": "a"})
    groups.loc[: 2 * size - 1 : 2, "race"] = "b"
    assert bool(harms(audit_decisions(groups.race == "a", groups, rules=[BY_SEX]))) == named


def test_a_coin_toss_in_one_group_is_an_exception():
    random, groups = people()
    labels = random.random(len(groups)) < 0.5
    decisions = labels == (random.random(len(groups)) < np.where(groups.sex == "f", 0.5, 0.85))
    result = audit_decisions(decisions, groups, labels=labels, rules=[BY_SEX])
    assert (result.verdict, harms(result)) == ("pass", {("no_better_than_chance", "f")})
    facts = result.to_dict()["rules"][0]["exceptions"][0]["coded"]["detail"]["facts"]
    assert facts["values"] == pytest.approx([0, 0.7], abs=0.03)


def test_a_cut_off_that_selects_nearly_all_of_one_group_is_no_coin_toss():
    random, groups = people(40_000)
    scores = random.normal(size=len(groups)) + 0.6 * (groups.sex == "f")
    labels = random.random(len(groups)) < 1 / (1 + np.exp(-0.8 * scores - 1))
    rules = [Rule("demographic_parity", by=["sex"], max_gap=0.1)]
    assert harms(audit_decisions(scores > -1.9, groups, labels=labels, rules=rules)) == set()


def test_predictions_that_are_noise_in_one_group_are_an_exception():
    random, groups = people()
    labels, noise = random.normal(size=(2, len(groups)))
    rules = [Rule("mean_prediction", by=["sex"], max_gap=0.2)]
    predictions = np.where(groups.sex == "f", noise, labels)
    result = audit_predictions(predictions, groups, labels=labels, rules=rules, better="higher")
    assert harms(result) == {("no_better_than_chance", "f")}


def test_a_small_group_that_is_served_as_well_as_others_is_seldom_taken_for_a_coin_toss():
    raised = 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        groups = pd.DataFrame({"sex": random.choice(list("fmxy"), 1500, p=[0.47, 0.47, 0.03, 0.03])})
        labels = random.random(1500) < 0.5
        decisions = labels == (random.random(1500) < 0.65)
        raised += bool(harms(audit_decisions(decisions, groups, labels=labels, rules=[BY_SEX])))
    assert raised <= 2


def sliced(gap, seed=0, rows=12_000, copies=1, **keys):
    random, groups = people(rows, seed)
    features = pd.DataFrame(
        {"debt": random.integers(10, size=rows), "home": random.choice(list("orx"), rows)}
    )
    planted = (groups.sex == "f") & (features.debt > 6) & (features.home == "r")
    decisions = random.random(rows) < 0.7 - gap * planted
    each = np.arange(rows).repeat(copies)
    groups, features = (table.iloc[each].reset_index(drop=True) for table in (groups, features))
    audit = audit_decisions(decisions[each], groups, features=features, rules=[BY_SEX], ids=each, **keys)
    return audit.to_dict()["slices"], groups, features, decisions


def test_the_worst_slice_is_the_one_that_brute_force_finds_and_nested_ones_are_merged():
    (found,), groups, features, decisions = sliced(0.4)

    def z(inside):
        own, peers = decisions[inside & (groups.sex == "f")], decisions[inside & (groups.sex == "m")]
        return (peers.mean() - own.mean()) / np.sqrt(1 / len(own) + 1 / len(peers)) if len(own) else 0

    first, second = max(combinations(conditions_on(features), 2), key=lambda pair: z(pair[0][1] & pair[1][1]))
    assert found["conditions"] == [first[0], second[0]]
    assert first[0] == {"feature": "debt", "above": 6, "at_most": None}
    own = decisions[first[1] & second[1] & (groups.sex == "f")]
    assert (found["groups"], found["rows"], found["proved"]) == ({"sex": "f"}, len(own), True)
    assert found["value"] == pytest.approx(own.mean())


@pytest.mark.parametrize("copies", [1, 8])
def test_chance_alone_seldom_gives_a_slice_even_where_people_repeat(copies):
    assert sum(bool(sliced(0, seed, 1500, copies)[0]) for seed in range(40)) <= 2
