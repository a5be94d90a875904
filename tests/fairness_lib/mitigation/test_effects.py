"""Each method, by itself and on new rows, against the bias that it is meant for."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from fairness_lib import Rule
from fairness_lib.data import simulation
from fairness_lib.mitigation import ARL, Adversarial, Reweight, method_class
from support.training import gap, loans, shorten_training

SEARCH = {"rules": [Rule("demographic_parity", by=["sex"], max_gap=0.08)]}
TIGHT = {"rules": [Rule("demographic_parity", by=["sex"], max_gap=0.06)]}
CASES = [
    ("threshold", SEARCH, "measurement"),
    ("inferred_threshold", SEARCH, "historical"),
    ("constrained", SEARCH, "historical"),
    ("resample", TIGHT, "representation"),
    ("resample", {"strength": 3, "how": "smote"}, "historical"),
    ("reweight", SEARCH, "historical"),
    ("relabel", SEARCH, "historical"),
    ("residualise", {"strength": 1}, "historical"),
    ("residualise", {"strength": 1, "how": "whiten"}, "measurement"),
    ("drop_proxies", {"strength": 0.9}, "historical"),
    ("drop_proxies", {"strength": 0.9, "how": "shrink"}, "historical"),
    ("drop_proxies", {"strength": 0.9, "how": "between"}, "historical"),
    ("drop_mismeasured", {"strength": 0.5}, "measurement"),
    ("group_models", {"strength": 1}, "aggregation"),
    ("penalty", {"strength": 2}, "historical"),
    ("adversarial", {"strength": 15}, "historical"),
]


pytestmark = pytest.mark.filterwarnings("ignore:.* aims at no known group")


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    shorten_training(monkeypatch)


@cache
def scenario(bias):
    old, new = loans(6000, 0, **{bias: 1}), loans(12000, 1, **{bias: 1})
    return old, new, Reweight(strength=0).fit(old[0], old[1], sensitive_features=old[2])


@pytest.mark.parametrize(("name", "options", "bias"), CASES)
def test_method_halves_the_gap_and_still_predicts(name, options, bias):
    (features, labels, sex), (new, truth, new_sex), plain = scenario(bias)
    decided = (
        method_class(name)(**options)
        .fit(features, labels, sensitive_features=sex)
        .predict(new, sensitive_features=new_sex)
    )
    before = gap(plain.predict(new), new_sex)
    assert before > 0.08
    assert gap(decided, new_sex) <= before / 2
    assert roc_auc_score(truth, decided) > 0.62
    # Taking nearly everyone would also close the gap.
    assert abs(decided.mean() - plain.predict(new).mean()) < 0.15


@pytest.mark.parametrize("sees", ["output", "representation"])
def test_a_fresh_adversary_falls_halfway_to_chance(sees):
    (features, labels, sex), (new, _, new_sex), _ = scenario("historical")

    def fresh_auc(strength):
        model = Adversarial(strength=strength, sees=sees).fit(features, labels, sensitive_features=sex)
        scores = model.predict_proba(new)
        adversary = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(scores[::2], new_sex[::2])
        return roc_auc_score(new_sex[1::2], adversary.predict_proba(scores[1::2])[:, 1])

    before = fresh_auc(0)
    assert before > 0.6
    assert fresh_auc(15) - 0.5 <= (before - 0.5) / 2


def test_a_strong_adversary_and_rare_labels_do_not_collapse():
    (features, labels, sex), _, _ = scenario("historical")
    keep = ~labels | (np.arange(len(labels)) % 12 == 0)
    model = Adversarial(strength=30).fit(features[keep], labels[keep], sensitive_features=sex[keep])
    assert 0.05 < model.predict(features).mean() < 0.95


@pytest.mark.parametrize("name", ["residualise", "quantile", "penalty", "adversarial"])
def test_regression_methods_halve_the_gap_in_mean_prediction(name):
    old, new = simulation.linear(rows=4000, seed=0), simulation.linear(rows=4000, seed=1)
    features, (group, target) = ["xa", "xz"], ("a", "y")
    plain = LinearRegression().fit(old[features], old[target]).predict(new[features])
    method = method_class(name)(strength=method_class(name).first, regression=True)
    method.fit(old[features], old[target], sensitive_features=old[group])
    predicted = method.predict(new[features], sensitive_features=new[group])
    assert gap(predicted, new[group]) / predicted.std() <= gap(plain, new[group]) / plain.std() / 2
    assert np.corrcoef(predicted, new[target])[0, 1] > 0.15


def with_stand_in(seed, rows=4000):
    """The label favours a group that no model is shown. `district` tells it 95% of the time."""
    random = np.random.default_rng(seed)
    group, merit = random.random(rows) < 0.5, random.normal(size=rows)
    district = np.where(group ^ (random.random(rows) < 0.05), "north", "south")
    labels = random.logistic(size=rows) < 2 * merit + 2 * group - 1
    return pd.DataFrame({"merit": merit, "district": district}), labels, group


@pytest.mark.parametrize("name", ["related", "latent_groups"])
def test_a_stand_in_is_enough_to_halve_the_gap_of_a_hidden_group(name):
    (features, labels, _), (new, truth, group) = with_stand_in(0), with_stand_in(1)
    plain, mitigated = (
        method_class(name)(related=("district",), strength=strength).fit(features, labels).predict(new)
        for strength in (0, 2)
    )
    assert gap(plain, group) > 0.2
    assert gap(mitigated, group) <= gap(plain, group) / 2
    assert (mitigated == truth).mean() > (plain == truth).mean() - 0.05


def test_arl_lowers_the_loss_of_the_worst_predicted_rows(monkeypatch):
    """Those are the rows with the rare label, which a plain model gives up on."""
    shorten_training(monkeypatch, steps=700)
    random = np.random.default_rng(0)
    merit = random.normal(size=(2, 4000, 1))
    labels, truth = random.logistic(size=(2, 4000)) < 2 * merit[..., 0] - 2.5

    def losses(strength):
        chances = ARL(strength=strength).fit(merit[0], labels).predict_proba(merit[1])
        return -np.log(chances[np.arange(len(truth)), truth.astype(int)])

    plain, reweighted = losses(0), losses(1)
    assert plain[truth].mean() > 3 * plain[~truth].mean()
    assert reweighted[truth].mean() < 0.9 * plain[truth].mean()
    assert reweighted.mean() < 1.1 * plain.mean()
