"""One suite that every method must pass."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError

from fairness_lib import Rule
from fairness_lib.mitigation import METHODS, method_class
from fairness_lib.models.training.boosting import Boosting
from support.training import loans, shorten_training

RULES = [Rule("demographic_parity", by=["group"], max_gap=0.15)]
SETTINGS = {
    "threshold": {"rules": RULES},
    "inferred_threshold": {"rules": RULES},
    "constrained": {"rules": RULES, "strength": 1},
    "drop_feature": {"rules": RULES},
    "retune": {"rules": RULES},
    "related": {"related": ("region",)},
}
VARIANTS = [(name, {}) for name in METHODS] + [
    *(("resample", {"how": how}) for how in ("over", "under", "smote")),
    *(("residualise", {"how": how}) for how in ("quantile", "whiten")),
    *(("drop_proxies", {"how": how}) for how in ("shrink", "between")),
    ("penalty", {"how": "covariance", "network": "linear"}),
    ("adversarial", {"sees": "representation"}),
]


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    """What is checked here does not depend on how well a model has learnt."""
    shorten_training(monkeypatch, steps=35, trees=5)
    tuned = Boosting.tuned
    monkeypatch.setattr(Boosting, "tuned", lambda *given: replace(tuned(*given), trees=6, rate=0.4))


@cache
def rows():
    """Three groups and some unknown, missing values, some uneven, equal rows and a repeated index."""
    features, labels, sex = loans(600, historical=1)
    random = np.random.default_rng(1)
    features = features.select_dtypes("number").iloc[:, :3]
    features["region"] = np.where(random.random(600) < np.where(sex == sex[0], 0.8, 0.3), "north", "south")
    features = features.mask(random.random(features.shape) < 0.05)
    features["debt_ratio"] = features["debt_ratio"].mask((sex == sex[0]) & (np.arange(600) % 4 == 0))
    features.iloc[:30] = features.iloc[30:60].to_numpy()
    groups = pd.DataFrame({"group": np.where(random.random(600) < 0.2, "other", sex)})
    groups = groups.mask(random.random(groups.shape) < 0.05)
    return features.set_axis(np.arange(600) // 2), labels.to_numpy(), groups


@pytest.mark.filterwarnings("ignore:.* widens the gap")
@pytest.mark.parametrize(
    ("name", "options"),
    VARIANTS,
    ids=lambda value: "-".join(value.values()) if isinstance(value, dict) else value,
)
def test_method_is_repeatable_portable_and_robust(name, options):
    features, labels, groups = rows()
    method = method_class(name)(**SETTINGS.get(name, {"strength": 0.8}), **options)
    if method.regression:
        labels = labels + np.linspace(0, 1, len(labels))

    def answers(model, features=features, groups=groups):
        decided = model.predict(features, sensitive_features=groups)
        scores = (
            decided if model.regression else model.predict_proba(features, sensitive_features=groups)[:, 1]
        )
        return np.column_stack([decided, scores])

    with pytest.raises(NotFittedError):
        answers(method)
    expected = answers(method.fit(features, labels, sensitive_features=groups))
    assert np.isfinite(expected).all()
    assert (expected.std(0) > 0).all()
    assert is_regressor(method) if method.regression else is_classifier(method)

    # The same seed gives the same model from shuffled rows, with names that sort the other way.
    order = np.random.default_rng(2).permutation(len(labels))
    names = sorted(groups["group"].dropna().unique())
    renamed = groups.replace(dict(zip(names, ["z", "y", "x"], strict=True)))
    again = clone(method).fit(features.iloc[order], labels[order], sensitive_features=renamed.iloc[order])
    np.testing.assert_allclose(answers(again, groups=renamed), expected, rtol=1e-8)

    loaded = type(method).from_files(method.to_files())
    np.testing.assert_array_equal(answers(loaded), expected)
    alone = [answers(loaded, features.iloc[[row]], groups.iloc[[row]])[0] for row in (0, 77)]
    np.testing.assert_array_equal(alone, expected[[0, 77]])

    strange = features.iloc[:2].assign(region="never seen")
    strange.iloc[1] = np.nan
    assert np.isfinite(answers(loaded, strange, pd.DataFrame({"group": ["new", None]}))).all()


def test_bad_arguments_name_the_cause():
    features, labels, groups = rows()
    with pytest.raises(ValueError, match="rules to search by, or a strength"):
        method_class("reweight")().fit(features, labels, sensitive_features=groups)
    with pytest.raises(ValueError, match="needs sensitive_features"):
        method_class("reweight")(strength=1).fit(features, labels)
    with pytest.raises(ValueError, match="booleans or 0/1"):
        method_class("reweight")(strength=1).fit(
            features, np.where(labels, "y", "n"), sensitive_features=groups
        )
    with pytest.raises(ValueError, match="decides by group"):
        method_class("residualise")(strength=1).fit(features, labels, sensitive_features=groups).predict(
            features
        )
