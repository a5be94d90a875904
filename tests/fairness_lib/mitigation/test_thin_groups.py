"""Rules on several attributes, whose intersection has too few rows to work on."""

import numpy as np
import pandas as pd
import pytest

from fairness_lib import Rule
from fairness_lib.mitigation import METHODS, method_class
from fairness_lib.mitigation.runner import Search
from fairness_lib.mitigation.runner import train as train_baseline
from fairness_lib.models.training import network
from fairness_lib.models.training.linear import Linear
from fairness_lib.statements import statement
from support.training import gap, prepare, train

ATTRIBUTES = {"sex": 2, "race": 2, "town": 10}
SENSITIVE = ", ".join(f"{name} = {{}}" for name in ATTRIBUTES)


def people(rows):
    """The label favours one sex and one race, and a feature tells each. There are 40 intersections."""
    random = np.random.default_rng(0)
    groups = pd.DataFrame({name: random.integers(size, size=rows) for name, size in ATTRIBUTES.items()})
    noise = random.normal(size=(4, rows))
    features = pd.DataFrame(
        {"merit": noise[0], "a": groups.sex + noise[1] / 4, "b": groups.race + noise[2] / 4}
    )
    return features, noise[0] + groups.sex + groups.race - 1 + noise[3] / 2, groups


def limits(metric, tight=("sex", "race")):
    return [(metric, name, 0.15 if name in tight else 0.9) for name in ATTRIBUTES]


def rules_in_toml(metric):
    return ", ".join(
        f'{{ metric = "{m}", by = ["{by}"], max_gap = {most} }}' for m, by, most in limits(metric)
    )


# These change the features or the model, and aim at no gap.
UNAIMED = ("drop_feature", "retune", "balance_groups", "drop_mismeasured", "group_models")


@pytest.mark.parametrize("name", [n for n in METHODS if method_class(n).needs_groups and n not in UNAIMED])
def test_every_method_works_on_each_rules_own_groups(name, monkeypatch):
    monkeypatch.setattr("fairness_lib.mitigation.method.tuned_learner", lambda *_: Linear())
    monkeypatch.setattr(network, "STEPS", 420 if name == "adversarial" else 105)
    features, target, groups = people(600)
    make = method_class(name)
    settings = {"strength": {"penalty": 5, "adversarial": 5, "relabel": 1.5}.get(name, 1)}
    if name in ("threshold", "inferred_threshold", "constrained"):
        wanted = limits("demographic_parity", ["race"] if make.sets_by_group else ["sex", "race"])
        settings = {"rules": [Rule(metric, by=[by], max_gap=most) for metric, by, most in wanted]}
    labels = target if make().regression else target > 0
    model = make(**settings).fit(features, labels, sensitive_features=groups)
    decided = make.from_files(model.to_files()).predict(features, sensitive_features=groups)
    left = [gap(decided, groups[by]) / gap(labels, groups[by]) for by in ("sex", "race")]
    # A model with a setting for each group serves one rule; the others serve all.
    assert (min if make.sets_by_group else max)(left) < 0.6
    assert np.corrcoef(decided, labels)[0, 1] > 0.4


def test_the_best_variant_is_measured_on_every_fold(tmp_path):
    features, target, groups = people(600)
    table = features.assign(sex=groups.sex, y=target > 0)
    policy, dataset = prepare(tmp_path, table, data='label = "y", favourable = [true]')
    margins = (
        Search.resume(dataset, policy, train_baseline(dataset, policy))
        .attempt("drop_feature")
        .tables["margins"]
    )
    assert margins["margin"].notna().all()


def test_with_no_group_large_enough_no_method_is_tried_and_the_choice_says_so(tmp_path):
    features, target, _ = people(200)
    table = features.assign(sex=np.arange(200) % 12, y=target > 0)
    choice = train(tmp_path, table, data='label = "y", favourable = [true]').choice.record
    assert choice["chosen"] == "baseline"
    assert len(choice["candidates"]) == 5
    assert all(each["reason"] == statement("no_groups_to_mitigate", rows=20) for each in choice["candidates"])
