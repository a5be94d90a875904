from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest

from fairness_lib.audit.rows import AuditRows
from fairness_lib.evaluation.outcomes import segments, swaps


def scored(scores, labels, **more):
    groups = pd.DataFrame(index=range(len(scores)))
    return AuditRows(scores >= 0.8, groups, np.asarray(labels, float), scores=scores, **more)


def borrowers(rows, seed=0, usual=0.9, indebted=0.77):
    """Features, true chances and labels. The fifth with the most debt repay less often."""
    random = np.random.default_rng(seed)
    features = pd.DataFrame({"debt": random.random(rows), "age": random.integers(18, 80, rows)})
    features["region"] = pd.Categorical(random.integers(0, 12, rows).astype(str))
    chances = np.where(features["debt"] > 0.8, indebted, usual)
    return features, chances, random.random(rows) < chances


def test_those_swapped_are_counted_with_the_exact_interval_of_the_labelled():
    random = np.random.default_rng(0)
    old, new = random.random((2, 2000))
    labels = np.where(random.random(2000) < 0.1, np.nan, random.random(2000) < old)
    found = swaps(scored(old, labels), scored(new, labels), 0.9)
    for key, (favours, refuses) in {"swapped_in": (new, old), "swapped_out": (old, new)}.items():
        own = pd.Series(labels[(favours >= 0.8) & (refuses < 0.8)])
        low, high = binomtest(int(own.sum()), int(own.count())).proportion_ci(0.9)
        expected = {"rows": len(own), "labelled": own.count(), "label_rate": own.mean()}
        assert found[key] == pytest.approx(expected | {"low": low, "high": high})


def test_weights_count_and_copies_of_a_person_add_no_certainty():
    labels, everyone, nobody = np.arange(40) % 4 > 0, np.ones(40), np.zeros(40)
    weighted = swaps(scored(nobody, labels), scored(everyone, labels, weights=3.0 - 2 * labels), None)
    assert weighted["swapped_in"]["label_rate"] == pytest.approx(0.5)
    once = swaps(scored(nobody, labels), scored(everyone, labels), None)["swapped_in"]
    copies = scored(everyone.repeat(20), labels.repeat(20), clusters=np.arange(40).repeat(20))
    copied = swaps(replace(copies, outcomes=~copies.outcomes), copies, None)["swapped_in"]
    assert once["low"] - 0.03 < copied["low"] <= once["low"]


@pytest.mark.parametrize(("people", "shown"), [(4, False), (5, True)])
def test_the_outcomes_of_under_five_people_are_not_given(people, shown):
    few = np.arange(1000) < 10 * people
    before, after = (scored(s, ~few, clusters=np.arange(1000) // 10) for s in (0.95 * ~few, 0.95 + 0 * few))
    found = swaps(before, after, None)["swapped_in"]
    assert (found["rows"], found["label_rate"] is not None) == (10 * people, shown)
    features = pd.DataFrame({"job": np.where(few, "rare", "usual")})
    named = [each["condition"]["equals"] for each in segments(before, after, features, None)]
    assert named == (["rare"] if shown else [])


def test_a_score_that_flatters_high_debt_is_found_there_first():
    features, chances, labels = borrowers(10_000)
    flattering = np.maximum(chances, 0.85)
    first, *_ = segments(scored(chances, labels), scored(flattering, labels), features, None)
    inside = features["debt"] > first["condition"]["above"]
    assert (first["condition"]["feature"], first["rows"]) == ("debt", inside.sum())
    assert first["condition"]["above"] == pytest.approx(0.8, abs=0.11)
    assert first["label_rate"] == pytest.approx(labels[inside].mean())
    assert first["mean_score"] == pytest.approx(flattering[inside].mean())
    assert first["baseline_mean_score"] == pytest.approx(chances[inside].mean())
    assert first["selection_rate"] == 1
    assert first["baseline_selection_rate"] == pytest.approx((chances[inside] >= 0.8).mean())


@pytest.mark.parametrize(("usual", "indebted"), [(0.9, 0.77), (0.999, 0.99)])
def test_true_chances_rarely_have_such_a_segment(usual, indebted):
    found = 0
    for seed in range(100):
        features, chances, labels = borrowers(600, seed, usual, indebted)
        found += bool(segments(rows := scored(chances, labels), rows, features, None))
    assert found <= binom.ppf(0.95, 100, 0.05)
