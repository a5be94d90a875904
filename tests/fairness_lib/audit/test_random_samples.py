"""Labels, or true groups, that are known for a random sample only."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fairness_lib import Rule
from fairness_lib.audit.power import rows_to_prove
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.tallies import count_all
from fairness_lib.policy.training import Standard
from support.audits import audit_rows, by_name

OPPORTUNITY = Rule("equal_opportunity", by=["g"], max_gap=0.1)
PARITY = Rule("demographic_parity", by=["g"], max_gap=0.1)


def named(second):
    return pd.DataFrame({"g": pd.Categorical.from_codes(second.astype(int), ["a", "b"])})


def applicants(rows=6000, labelled=600, seed=0):
    random = np.random.default_rng(seed)
    scores = expit(random.normal(0, 2, rows))
    labels = np.where(np.arange(rows) < labelled, random.random(rows) < scores, np.nan)
    return AuditRows(
        scores > 0.5, named(random.random(rows) < 0.5), labels, scores=scores, labels_at_random=True
    )


def people(rows=6000, sampled=900, direct=0.0, place=0.0, seed=0):
    """Calibrated probabilities. `groups` holds the truth, which an audit with memberships never reads."""
    random = np.random.default_rng(seed)
    chance = random.beta(0.3, 0.6, rows)
    groups = named(second := random.random(rows) < chance)
    return AuditRows(
        random.random(rows) < 0.6 - direct * second + place * chance,
        groups,
        memberships={"g": pd.DataFrame({"a": 1 - chance, "b": chance})},
        reported=groups.where(groups.index.to_series() < sampled, axis=0),
    )


def judged(rows, rule):
    return audit_rows(rows, [rule], Standard())["rules"][0]


def tally_of(rows, rule):
    return count_all(rows, [rule])[rule.by, ()]


@pytest.mark.parametrize("weighted", [False, True])
def test_rates_are_those_of_a_line_fitted_to_each_decision(weighted):
    rows = applicants()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(rows)) if weighted else np.ones(len(rows))
    expected = {}
    for decision in (False, True):
        block = (rows.groups.g == "b").to_numpy() & (rows.outcomes == decision)
        known = block & ~np.isnan(rows.labels)
        line = np.polyfit(rows.scores[known], rows.labels[known], 1, w=weights[known] ** 0.5)
        chances = np.polyval(line, rows.scores[block])
        expected[decision] = weights[block] @ np.c_[chances, 1 - chances]
    audit = audit_rows(replace(rows, weights=weights if weighted else None), [OPPORTUNITY], Standard())
    group = by_name(audit["groups"])["b"]
    assert [group["tpr"], group["fpr"]] == pytest.approx(expected[True] / (expected[True] + expected[False]))


@pytest.mark.parametrize(("draw", "rule"), [(applicants, OPPORTUNITY), (people, PARITY)])
def test_the_variance_of_a_gap_is_that_over_many_draws(draw, rule):
    gaps, variances = [], []
    for seed in range(100):
        rate = tally_of(draw(2500, 600, seed=seed), rule).corrected[rule.rates[0]]
        shares, covariance = rate.proportion[0], rate.covariance(0)
        matrix = covariance.matrix if covariance else np.diag(shares * (1 - shares) / rate.trials[0])
        gaps.append(shares[0] - shares[1])
        variances.append(matrix @ [1, -1] @ [1, -1])
    # The spread of 100 draws has a standard error of 7%, and the bounds are a little cautious.
    assert 0.7 < np.std(gaps) / np.sqrt(np.mean(variances)) < 1.14
    assert abs(np.mean(gaps)) < 0.3 * np.std(gaps)


@pytest.mark.parametrize("scores", ["good", "turned round", "noise", "none"])
def test_unlabelled_rows_narrow_the_bounds_whatever_the_scores(scores):
    rows = applicants()
    shown = {"good": rows.scores, "turned round": -500 * rows.scores, "noise": np.cos(1e4 * rows.scores)}
    rows = replace(rows, scores=shown.get(scores))
    plain, helped = (judged(each, OPPORTUNITY) for each in (replace(rows, labels_at_random=False), rows))
    assert helped["high"] - helped["observed"] < 0.9 * (plain["high"] - plain["observed"])
    assert (helped["unlabelled_used"], plain.get("unlabelled_used")) == (5400, None)


def test_few_labels_give_the_plain_interval():
    rows = applicants(labelled=70)
    assert judged(rows, OPPORTUNITY) == judged(replace(rows, labels_at_random=False), OPPORTUNITY)


def test_copies_in_a_cluster_add_no_evidence():
    rows = applicants(3000)
    origin = np.arange(len(rows)).repeat(3)
    once, thrice = (
        tally_of(each, OPPORTUNITY).corrected["tpr"]
        for each in (rows, replace(rows.take(origin), clusters=origin))
    )
    assert thrice.trials == pytest.approx(once.trials)


@pytest.mark.parametrize(
    "cause", ["the decision", "how extreme the score is", "the date", "the decision within a group of g"]
)
def test_labels_that_are_not_random_set_the_declaration_aside(cause):
    rows, random = applicants(labelled=6000), np.random.default_rng(1)
    rows = replace(rows, days=random.random(len(rows)))
    favoured = {
        "the decision": rows.outcomes,
        "how extreme the score is": abs(rows.scores - 0.5) < 0.3,
        "the date": rows.days < 0.5,
    }.get(cause, rows.outcomes == (rows.groups.g == "a"))
    rows = replace(
        rows, labels=np.where(random.random(len(rows)) < 0.1 + 0.2 * favoured, rows.labels, np.nan)
    )
    declared, plain = (
        audit_rows(replace(rows, labels_at_random=flag), [OPPORTUNITY], Standard()) for flag in (True, False)
    )
    assert declared["rules"] == plain["rules"]
    assert f"goes with {cause}. " in declared["warnings"][0]


def test_the_rows_planned_fall_with_the_declaration_but_not_below_those_of_a_full_labelling():
    rows = applicants()
    plain, helped, full = (
        rows_to_prove(OPPORTUNITY, count_all(each, [OPPORTUNITY]), Standard())
        for each in (replace(rows, labels_at_random=False), rows, applicants(labelled=6000))
    )
    assert full < helped < 0.75 * plain


def test_probabilities_alone_give_two_estimates_and_no_interval():
    rows = replace(people(40_000, direct=0.15), reported=None)
    chance = rows.memberships["g"]["b"]
    audit = audit_rows(rows, [PARITY], Standard())
    rule, weighted = audit["rules"][0], [np.average(rows.outcomes, weights=w) for w in (1 - chance, chance)]
    slope = np.polyfit(chance, rows.outcomes, 1)[0]
    assert rule["proxy_estimates"] == pytest.approx(
        {"weighted": weighted[0] - weighted[1], "regression": -slope}
    )
    assert rule["observed"] < 0.1 < -slope
    assert (rule["verdict"], rule["observed_breach"]) == ("inconclusive", True)
    assert [rule["low"], rule["high"], *audit["groups"][0]["intervals"]["selection_rate"]] == [None] * 4


def test_a_sample_finds_the_gap_that_place_hides_from_both_estimates():
    rows = people(20_000, 4000, direct=0.35, place=0.35)
    truth, rule = judged(replace(rows, memberships={}), PARITY), judged(rows, PARITY)
    assert max(judged(replace(rows, reported=None), PARITY)["proxy_estimates"].values()) < 0.03
    assert rule["low"] < truth["observed"] < rule["high"]
    assert rule["verdict"] == truth["verdict"] == "fail"


def test_a_sample_of_the_size_asked_for_passes_a_fair_model_about_four_times_in_five():
    asked = judged(people(3000, 0), PARITY)["random_sample"]
    verdicts = [judged(people(3000, asked["needed"], seed=seed), PARITY)["verdict"] for seed in range(40)]
    assert 0.65 < verdicts.count("pass") / 40 < 1
    assert (asked["rows"], asked["of"]) == (0, 3000)


@pytest.mark.parametrize("cause", ["the decision", "the label", "the probability of a"])
def test_a_sample_that_is_not_random_proves_nothing(cause):
    rows, random = people(), np.random.default_rng(1)
    rows = replace(rows, labels=1.0 * (random.random(len(rows)) < 0.5))
    favoured = {"the decision": rows.outcomes, "the label": rows.labels}.get(
        cause, rows.memberships["g"]["b"]
    )
    sampled = pd.Series(random.random(len(rows)) < 0.3 + 0.2 * favoured)
    rule = judged(replace(rows, reported=rows.groups.where(sampled, axis=0)), PARITY)
    assert (rule["verdict"], rule["high"]) == ("inconclusive", None)
    assert rule["held_back"][0].endswith(f"goes with {cause}.")


@pytest.mark.parametrize(
    "keys", [{"by": ["g", "h"]}, {"by": ["g"], "within": ["h"]}, {"by": ["g"], "given": ["h"]}]
)
def test_a_sample_of_everyone_gives_the_measured_figure(keys):
    rows = people(3000, 3000, direct=0.05)
    other = pd.Categorical.from_codes(np.arange(3000) % 2, ["x", "y"])
    rows = replace(rows, groups=rows.groups.assign(h=other), strata=pd.DataFrame({"h": other}))
    rule = Rule("demographic_parity", max_gap=0.1, **keys)
    measured, estimated = judged(replace(rows, memberships={}), rule), judged(rows, rule)
    assert (estimated["observed"], estimated["high"]) == pytest.approx(
        (measured["observed"], measured["high"])
    )


def test_a_group_that_the_sample_misses_is_still_judged():
    rows = people()
    chances = rows.memberships["g"].mul(0.96).assign(c=0.04)
    rule = judged(replace(rows, memberships={"g": chances}), PARITY)
    assert judged(rows, PARITY)["verdict"] == "pass"
    assert (rule["verdict"], rule["held_back"]) == ("inconclusive", ["The selection rate of c is undefined."])
