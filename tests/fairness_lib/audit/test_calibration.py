"""The calibration gap, against closed forms, for rare and for common outcomes."""

import numpy as np
import pandas as pd
import pytest

from fairness_lib import Rule, audit_decisions


def judged(scores, chances, second, limit, seed=0):
    labels = np.random.default_rng(seed + 1).random(len(scores)) < chances
    rules, groups = (
        [Rule("calibration", by=["g"], max_gap=limit)],
        pd.DataFrame({"g": np.where(second, "b", "a")}),
    )
    audit = audit_decisions(scores > np.median(scores), groups, rules=rules, labels=labels, scores=scores)
    return audit.to_dict()["rules"][0]


@pytest.mark.parametrize("turns", [0, 1, 2, 5])
def test_the_gap_is_the_mean_difference_at_the_same_score_however_often_it_changes_sign(turns):
    second, scores = np.arange(400_000) % 2 == 1, np.random.default_rng(0).uniform(0.2, 0.8, 400_000)
    signs = (-1) ** ((scores - 0.2) / 0.6 * (turns + 1)).astype(int)
    rule = judged(scores, scores + 0.06 * signs * second, second, 0.05)
    assert rule["observed"] == pytest.approx(0.06, abs=0.006)
    assert rule["low"] < 0.06
    assert (rule["verdict"] != "pass", rule["affected"]) == (True, ["b"])


def test_an_error_that_both_groups_share_is_no_gap_though_their_scores_differ():
    second = np.arange(100_000) % 2 == 1
    scores = np.where(np.random.default_rng(0).random(100_000) < np.where(second, 0.7, 0.35), 0.3, 0.7)
    rule = judged(scores, np.where(scores < 0.5, 0.5, 0.7), second, 0.02)
    assert rule["verdict"] == "pass"


def test_groups_that_share_no_score_are_held_to_their_scores():
    second = np.arange(20_000) % 2 == 1
    rule = judged(np.where(second, 0.7, 0.3), np.where(second, 0.5, 0.3), second, 0.1)
    assert (rule["verdict"], rule["observed"]) == ("fail", pytest.approx(0.2, abs=0.015))


@pytest.mark.parametrize("rate", [0.005, 0.03, 0.97])
@pytest.mark.parametrize("fault", ["none", "reversed", "doubled"])
def test_a_limit_that_dwarfs_the_outcome_passes_only_a_calibrated_score(rate, fault):
    second, rarer = np.arange(60_000) % 2 == 1, min(rate, 1 - rate)
    risk = np.random.default_rng(0).uniform(0, 2 * rarer, 60_000)
    scores = np.where(second, {"none": risk, "reversed": 2 * rarer - risk, "doubled": 2 * risk}[fault], risk)
    rule = judged(*((scores, risk) if rate < 0.5 else (1 - scores, 1 - risk)), second, 0.05)
    assert [each["code"] for each in rule["doubts"]] == ["gap_in_a_rare_outcome"] * (fault != "none")
    assert (rule["verdict"] == "pass") == (fault == "none")


def test_a_handful_of_rare_labels_cannot_vouch_for_a_reversed_score():
    second, passes = np.arange(4000) % 2 == 1, 0
    for seed in range(40):
        risk = np.random.default_rng(seed + 2).uniform(0, 0.01, 4000)
        passes += judged(np.where(second, 0.01 - risk, risk), risk, second, 0.05, seed)["verdict"] == "pass"
    assert passes <= 2
