from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.metrics import balanced_accuracy_score, r2_score

from fairness_lib.data.features import Schema
from fairness_lib.evaluation.decisions import Decided
from fairness_lib.evaluation.final_audit import evaluate
from fairness_lib.evaluation.guards import better_than_chance
from fairness_lib.models.scorer import Blend
from fairness_lib.report.wording import worded
from support.lending import dataset_and_policy, loans

FRAME = loans(10_000, historical=1)


def answering(outcomes, policy):
    """A model that gives these outcomes for the test rows."""
    answers = pd.DataFrame(dict.fromkeys(["favourable", "score", "prediction"], outcomes))
    stored = {"scorer": Blend([], []), "cutoffs": None, "schema": Schema(())}
    return SimpleNamespace(kind=policy.kind, decide=lambda _: answers, **stored)


def judged(final, baseline=None, frame=FRAME, **tables):
    """`final` and `baseline` make outcomes from the test rows' labels and sex."""
    dataset, policy = dataset_and_policy(frame, **tables)
    labels = dataset.targets["label"].to_numpy()[dataset.test]
    female = (dataset.groups["sex"] == "female").to_numpy()[dataset.test]
    sides = [np.asarray(make(labels, female), float) for make in (final, baseline or final)]
    document = worded(evaluate(dataset, policy, *(answering(side, policy) for side in sides)).record)
    failed = {guard["name"] for guard in document["guards"] if guard["status"] == "fail"}
    return document, failed, labels, sides[0]


def noisy(share, seed=0):
    return lambda labels, _: np.where(
        np.random.default_rng(seed).random(len(labels)) < share, 1 - labels, labels
    )


def first(share):
    """Favours that share of rows, the deserving first."""
    return lambda labels, _: np.argsort(np.argsort(-labels, kind="stable")) < share * len(labels)


def test_a_sound_model_meets_every_guard():
    document, failed, labels, outcomes = judged(noisy(0.2))
    assert not failed
    assert document["objective"]["final"] == pytest.approx((labels == outcomes).mean())
    assert document["objective"]["constant"] == pytest.approx(max(labels.mean(), 1 - labels.mean()))
    detail = next(guard["detail"] for guard in document["guards"] if guard["name"] == "better_than_chance")
    assert f"is {balanced_accuracy_score(labels, outcomes):.3f}" in detail


@pytest.mark.parametrize("decision", [0, 1])
def test_a_constant_model_has_no_gap_and_is_refused(decision):
    document, failed, *_ = judged(lambda labels, _: np.full(len(labels), decision))
    assert document["final"]["rules"][0]["observed"] == 0
    assert {"varied_decisions", "better_than_chance"} <= failed


def test_flagging_next_to_nobody_is_refused_unless_the_policy_fixes_that_rate():
    assert "varied_decisions" in judged(first(0.002))[1]
    assert "varied_decisions" in judged(first(0.002), model={"selection_rate": 0.3})[1]
    assert "varied_decisions" not in judged(first(0.005), model={"selection_rate": 0.005})[1]
    assert "varied_decisions" not in judged(first(0.02))[1]


def test_a_lottery_is_rarely_taken_for_better_than_chance():
    dataset, policy = dataset_and_policy(FRAME)
    random, rows = np.random.default_rng(0), dataset.test[:300]
    lotteries = (Decided(rows, random.random(len(rows)) < 0.5).rows(dataset, policy) for _ in range(400))
    passes = sum(better_than_chance(each, policy)["status"] == "pass" for each in lotteries)
    assert passes <= binom.ppf(0.99, 400, 0.05)


def test_a_score_that_is_no_number_is_refused():
    assert (
        "finite_scores" in judged(lambda labels, _: np.where(np.arange(len(labels)) == 7, np.nan, labels))[1]
    )


def test_the_loss_of_objective_is_a_share_of_the_gain_over_a_constant():
    document, *_ = judged(noisy(0.3), noisy(0.1))
    baseline, final, constant = (document["objective"][key] for key in ("baseline", "final", "constant"))
    lost = (baseline - final) / (baseline - constant)
    assert judged(noisy(0.3), noisy(0.1), gate={"max_objective_loss": lost - 0.01})[1] == {"objective_loss"}
    assert not judged(noisy(0.3), noisy(0.1), gate={"max_objective_loss": lost + 0.01})[1]


def test_a_group_under_its_floor_is_refused():
    assert judged(noisy(0.1), rule={"min_rate": 0.5})[1] == {"min_rate"}
    assert not judged(noisy(0.1), rule={"min_rate": 0.2})[1]


def test_levelling_down_shows_as_losses_with_no_gains():
    def fewer_men(labels, female):
        return labels * (female | (np.arange(len(labels)) % 3 > 0))

    document, _, labels, outcomes = judged(fewer_men, lambda labels, _: labels)
    changes = {change["group"][0]: (change["gained"], change["lost"]) for change in document["changes"]}
    assert changes == {"female": (0, 0), "male": (0, labels.sum() - outcomes.sum())}


NUMERIC = {
    "data": {"label": "debt_ratio", "favourable": None, "better": "lower"},
    "rule": {"metric": "mean_prediction"},
}


def test_a_numeric_model_must_beat_the_mean():
    document, failed, labels, outcomes = judged(lambda labels, _: (labels + labels.mean()) / 2, **NUMERIC)
    assert not failed
    assert document["objective"]["final"] == pytest.approx(r2_score(labels, outcomes))
    assert judged(lambda labels, _: labels[::-1], **NUMERIC)[1] == {"better_than_chance"}
    assert "varied_decisions" in judged(lambda labels, _: 0 * labels + 0.3, **NUMERIC)[1]


def test_where_lower_is_better_a_lower_prediction_is_a_gain():
    document, *_ = judged(lambda labels, female: labels - 0.01 * female, lambda labels, _: labels, **NUMERIC)
    women = next(change for change in document["changes"] if change["group"] == ["female"])
    assert (women["gained"], women["lost"]) == (women["rows"], 0)
    assert women["mean_change"] == pytest.approx(-0.01)
