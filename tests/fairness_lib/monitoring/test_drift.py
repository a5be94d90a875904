import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

from fairness_lib.data.checks.profile import distributions_of
from fairness_lib.data.features import Schema
from fairness_lib.models.decider import make_up_rows
from fairness_lib.monitoring.changes import feature_drift
from fairness_lib.storage.upgrade import rough_distributions


def table(random, rows, shift=0.0, renting=0.3, blank=0.0, flagged=0.95):
    income = np.where(random.random(rows) < blank, np.nan, random.normal(50_000 + 9000 * shift, 9000, rows))
    home = pd.Categorical.from_codes((random.random(rows) < renting).astype(int), ["own", "rent"])
    flag = random.random(rows) < flagged
    return pd.DataFrame({"income": income.astype("f4"), "home": home, "flag": flag.astype("f4")})


TRAINING = table(np.random.default_rng(0), 5000)
SCHEMA = Schema.learn(TRAINING)
KEPT = distributions_of(SCHEMA, TRAINING)


def encoded(rows):
    return np.column_stack([feature.encode(rows[feature.name]) for feature in SCHEMA.features])


def drifted(rows, kept=KEPT):
    return [each for each in feature_drift(SCHEMA, encoded(rows), kept) if each["drifted"]]


@pytest.mark.parametrize(
    ("change", "feature", "values"),
    [
        ({"shift": 0.6}, "income", "over 6"),
        ({"blank": 0.2}, "income", "blank"),
        ({"renting": 0.6}, "home", "rent"),
        ({"flagged": 0.7}, "flag", "up to 0"),
    ],
)
def test_the_feature_that_moved_is_named(change, feature, values):
    (found,) = drifted(table(np.random.default_rng(1), 1000, **change))
    assert (found["feature"], found["values"][: len(values)]) == (feature, values)


def test_the_index_is_the_symmetric_divergence():
    rows = table(np.random.default_rng(1), 1000, renting=0.6)
    then, now = (each["home"].value_counts(sort=False) for each in (TRAINING, rows))
    assert drifted(rows)[0]["psi"] == pytest.approx(entropy(then, now) + entropy(now, then))


@pytest.mark.parametrize("rows", [5, 30, 200])
def test_noise_in_a_small_window_is_no_drift(rows):
    random = np.random.default_rng(rows)
    assert sum(bool(drifted(table(random, rows))) for _ in range(100)) <= 3


def test_no_edge_is_a_persons_value():
    assert not np.isin(np.float32(KEPT[0]["edges"]), TRAINING["income"]).any()


def test_an_old_bundle_is_compared_by_its_made_up_rows():
    random, rough = (
        np.random.default_rng(1),
        rough_distributions(SCHEMA.features, make_up_rows(encoded(TRAINING))),
    )
    assert not drifted(table(random, 20_000), rough)
    assert [each["feature"] for each in drifted(table(random, 1000, shift=0.6), rough)] == ["income"]
