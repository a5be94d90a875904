"""The record of alternatives is true, and the model that it names can be described."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fairness_lib import run_policy
from fairness_lib.data import simulation
from fairness_lib.errors import Unsupported
from fairness_lib.models.decider import Decider
from fairness_lib.models.scorer import Banded, Scorer
from support.training import shorten_training, train

RULES = [
    '{ metric = "demographic_parity", by = ["sex"], max_gap = 0.1 }',
    '{ metric = "demographic_parity", by = ["sex"], min_ratio = 0.8, reference = "male", one_sided = true }',
    '{ metric = "equal_opportunity", by = ["sex"], max_gap = 0.12 }',
    '{ metric = "equalized_odds", by = ["race"], max_gap = 0.15 }',
]
METHODS = ["threshold", "constrained", "reweight", "resample", "relabel", "drop_feature", "retune"]


def shares_in(scorer):
    parts = [each for own in scorer.contents().values() for each in (own if isinstance(own, list) else [own])]
    inner = [share for each in parts if isinstance(each, Scorer) for share in shares_in(each)]
    return [*getattr(scorer, "shares", []), *inner]


@pytest.mark.parametrize("seed", range(12))
def test_no_alternative_beats_the_chosen_model_and_each_reason_agrees_with_the_table(tmp_path, seed):
    random = np.random.default_rng(seed)
    table = simulation.loans(
        rows=int(random.integers(2000, 7000)), seed=seed, historical=random.uniform(0, 1.2)
    )
    trained = train(
        tmp_path,
        table.assign(race=random.choice(["a", "b"], len(table))),
        rules=", ".join(random.choice(RULES, random.integers(1, 3), replace=False)),
        sensitive="sex = {}, race = {}",
        model='kind = "logistic"' + random.choice(["", ", selection_rate = 0.6"]),
        mitigation=f"methods = {random.choice(METHODS, 4, replace=False).tolist()}, "
        f'attribute_use = "{random.choice(["training", "decision"])}"',
        gate=f"walk = {random.choice(['true', 'true', 'false'])}",
    )
    assert all(0 <= share <= 1 for share in shares_in(trained.decider.scorer))
    if trained.assessed.record["likely"] and not any(rule.one_sided for rule in trained.policy.rule):
        assert "alternatives" not in trained.choice.record
        return
    record = trained.choice.record["alternatives"]
    assert record["rows"] == len(trained.dataset.development)
    (chosen,) = (each for each in record["models"] if each["chosen"])
    assert chosen["method"] == trained.choice.record["chosen"]

    def counts(model):
        gaps = zip(model["gaps"], trained.policy.rule, strict=True)
        by_rule = {n: gap if rule.min_ratio else -gap for n, (gap, rule) in enumerate(gaps, 1)}
        return {"objective": model["objective"], "auc": model["auc"]} | by_rule

    for model in (each for each in record["models"] if each["publishable"]):
        figures = {"objective": model["objective"], "auc": model["auc"], "rule_1": model["gaps"][0]}
        assert all(
            model["intervals"][name][0] <= own <= model["intervals"][name][1] for name, own in figures.items()
        )
        if worse := [name for name, own in counts(model).items() if own < counts(chosen)[name]]:
            assert (model["reason"]["code"], model["reason"]["facts"]["counts"]) == (
                "worse_than_chosen",
                worse,
            )
        else:
            assert counts(model) == counts(chosen)


@pytest.mark.parametrize("seed", range(3))
def test_a_model_under_a_floor_does_not_beat_one_that_clears_it(tmp_path, seed):
    trained = train(
        tmp_path,
        simulation.loans(rows=6000, seed=seed),
        rules='{ metric = "demographic_parity", by = ["sex"], max_gap = 0.1, min_rate = 0.75 }',
        mitigation='methods = ["threshold"]',
    )
    assert trained.choice.record["chosen"] == "threshold"
    assert trained.decided["favourable"].groupby(trained.groups["sex"]).mean().min() > 0.75


def test_repeating_each_person_narrows_no_interval(tmp_path):
    def widths(copies):
        table = simulation.loans(rows=2000, historical=1)
        table = pd.concat([table.assign(income=table["income"] + each) for each in range(copies)])
        record = train(tmp_path, table, mitigation='methods = ["threshold"]').choice.record
        intervals = record["alternatives"]["models"][0]["intervals"]
        rows = record["alternatives"]["rows"] / copies
        return [np.ptp(intervals[name]) * rows**0.5 for name in ("objective", "unfavourable_among_selected")]

    assert widths(4) == pytest.approx(widths(1), rel=0.15)


def test_a_model_is_refused_if_the_blend_that_decides_has_moved(tmp_path):
    files = train(
        tmp_path, simulation.loans(rows=6000, historical=1), mitigation='methods = ["constrained"]'
    ).choice.files
    scorer = Decider.load(files).scorer
    assert isinstance(scorer, Banded)
    share = scorer.blend.shares[1]
    moved = files["model.json"].replace(json.dumps(share).encode(), json.dumps(share + 0.001).encode())
    with pytest.raises(Unsupported, match="check rows"):
        Decider.load({**files, "model.json": moved})


@pytest.mark.parametrize("levels", [{}, {"levels": ["no", "refer", "yes"], "selection_rate": [0.8, 0.6]}])
def test_an_alternative_keeps_the_champions_order_on_each_side_of_a_cutoff(tmp_path, monkeypatch, levels):
    from lightgbm import LGBMClassifier

    shorten_training(monkeypatch)
    random = np.random.default_rng(0)
    woman, (income, debt, hint) = random.random(50_000) < 0.3, random.standard_normal((3, 50_000))
    rows = pd.DataFrame({"income": income - 0.9 * woman, "debt": debt, "hint": hint + woman})
    rows["y"] = (random.logistic(size=len(rows)) < 1 + 1.5 * rows["income"] - debt).astype(int)
    features = ["income", "debt", "hint"]
    champion = LGBMClassifier(n_estimators=40, num_leaves=8, verbose=-1, n_jobs=1).fit(
        rows[features][:20_000], rows["y"][:20_000]
    )
    champion.booster_.save_model(tmp_path / "champion.txt")
    rows = rows.assign(sex=np.where(woman, "F", "M"), own=champion.predict_proba(rows[features])[:, 1])
    model = {"fitted": str(tmp_path / "champion.txt"), "high_score": "favourable", "selection_rate": 0.6}
    policy = {
        "name": "loans",
        "data": {"label": "y", "favourable": [1]},
        "sensitive": {"sex": {}},
        "rule": [{"metric": "demographic_parity", "by": "sex", "min_ratio": 0.9}],
        "model": model | {"own_scores": "own", "unseen": True} | levels,
        "mitigation": {"methods": ["constrained"]},
    }
    result, unseen = run_policy(policy, data=rows[20_000:40_000]), rows[40_000:].reset_index(drop=True)
    assert (result.verdict, result.to_dict()["test_share"]) == ("pass", 0.5)
    answers, decider = result.model.predict(unseen), result.model.decider
    assert isinstance(decider.scorer, Banded)
    blend = decider.scorer.deciding
    blended = blend.margin(unseen[decider.schema.names].to_numpy(), np.full(len(unseen), -1))
    yes, cutoff = answers["favourable"] == 1, decider.thresholds["fallback"]
    assert blended[yes].min() > blended[~yes].max()
    assert (yes == (answers["score"] >= cutoff)).all()
    assert yes.mean() == pytest.approx(0.6, abs=0.02)
    if levels:
        assert (answers["level"] != "no").mean() == pytest.approx(0.8, abs=0.02)
    kept = np.isclose(answers["score"], unseen["own"], atol=2e-4)
    assert kept.mean() > 0.6
    assert kept[yes & (unseen["own"] > cutoff + 0.001)].all()
    assert roc_auc_score(unseen["y"], answers["score"]) > roc_auc_score(unseen["y"], blended)
