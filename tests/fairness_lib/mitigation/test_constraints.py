"""What a search must keep: monotone and kept features, true chances, AUC, and rules already met."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fairness_lib import InputError
from fairness_lib.data import simulation
from fairness_lib.data.features import Feature, Schema
from fairness_lib.data.tables.reading import Table
from fairness_lib.evaluation.guards import constraint_guards
from fairness_lib.models.monotonicity import breaches
from fairness_lib.models.scorer import Masked
from fairness_lib.models.training import boosting
from fairness_lib.models.training.calibration import fit_curve
from fairness_lib.models.training.linear import Linear
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.metrics import DecisionKind
from support.training import PARITY, prepare, shorten_training, train, train_on

MONOTONE = 'monotone = { Income = "increasing", debt_ratio = "decreasing" }'


@pytest.fixture(autouse=True)
def _short(monkeypatch):
    shorten_training(monkeypatch)


@pytest.fixture(scope="module")
def table():
    return simulation.loans(rows=4000, historical=1)


@pytest.fixture(scope="module")
def later():
    return simulation.loans(rows=20_000, historical=1, seed=1)


def scores(trained, rows):
    return trained.decider.decide(Table(rows, "rows"))["score"].to_numpy()


def sample_of(matrix, labels, **more):
    schema = Schema(tuple(Feature(name, "number") for name in "abc"[: matrix.shape[1]]))
    return Sample(
        matrix, labels, np.ones(len(labels)), np.full(len(labels), -1), schema, DecisionKind.YES_OR_NO, **more
    )


@pytest.mark.parametrize(
    ("kind", "method"),
    [("boosting", "constrained"), ("boosting", "penalty"), ("logistic", "reweight"), ("logistic", "relabel")],
)
def test_the_published_score_is_monotone_and_a_true_chance(kind, method, table, later, tmp_path):
    trained = train(
        tmp_path,
        table,
        model=f'kind = "{kind}", {MONOTONE}',
        mitigation=f'methods = ["{method}"], budget = 4',
    )
    assert trained.choice.record["chosen"] == method
    some = later.head(300)
    for name, sign in (("income", 1), ("debt_ratio", -1)):
        values = np.quantile(table[name], np.linspace(0, 1, 15))
        assert (
            sign * np.diff([scores(trained, some.assign(**{name: each})) for each in values], axis=0)
        ).min() > -1e-9
    found, repaid = scores(trained, later), later["repaid"] == "yes"
    thirds = pd.qcut(found, 3)
    # Three standard errors of a third of the development rows.
    assert (repaid - found).groupby(thirds, observed=True).mean().abs().max() < 0.06


def test_a_bound_that_binds_is_a_regression_without_that_feature():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(3000, 2))
    labels = (random.random(3000) < expit(matrix @ [1, -1])).astype(float)
    held = Linear().fit(sample_of(matrix, labels, monotone={"a": 1, "b": 1})).margin(matrix, None)
    alone = LogisticRegression(tol=1e-8).fit(matrix[:, :1], labels).decision_function(matrix[:, :1])
    assert held == pytest.approx(alone, abs=1e-3)


def test_a_narrow_dip_is_found():
    matrix = np.random.default_rng(0).random((5000, 1))

    def dips(rows, _):
        return rows[:, 0] - 0.5 * (abs(rows[:, 0] - 0.31) < 0.001)

    assert list(breaches(dips, matrix, np.zeros(5000), sample_of(matrix, matrix[:, 0]).schema, {"a": 1})) == [
        "a"
    ]


def test_recalibration_recovers_a_bent_scale_and_keeps_the_order():
    random = np.random.default_rng(0)
    truth = 1.5 * random.normal(size=40_000) + 1
    labels, bent = (
        (random.random(len(truth)) < expit(truth)).astype(float),
        np.where(truth < 1, truth, 4 * truth - 3),
    )
    curve = fit_curve(bent, sample_of(bent[:, None], labels))
    assert np.abs(expit(curve(bent)) - expit(truth)).max() < 0.03
    assert expit(curve(bent)).mean() == pytest.approx(labels.mean(), abs=1e-4)
    assert (np.diff(fit_curve(-bent, sample_of(bent[:, None], labels))(np.linspace(-50, 50, 999))) > 0).all()


def test_a_kept_feature_is_not_dropped_and_the_guard_reads_the_bundle(table, tmp_path):
    def dropped(keep):
        trained = train(
            tmp_path,
            table,
            model=f'kind = "logistic", keep = [{keep}]',
            mitigation='methods = ["drop_proxies"]',
        )
        return trained, trained.records("drop_proxies")[0]["settings"]["dropped"]

    assert "occupation" in dropped("")[1]
    trained, names = dropped('"occupation"')
    assert "occupation" not in names
    model = trained.decider
    hidden = replace(model, scorer=Masked(model.scorer, [model.schema.names.index("occupation")]))
    statuses = [
        constraint_guards(each, trained.dataset, trained.policy)[0]["status"] for each in (model, hidden)
    ]
    assert statuses == ["pass", "fail"]


def test_the_search_stays_within_max_auc_loss(table, later, tmp_path):
    def auc(methods, gate=""):
        trained = train(tmp_path, table, mitigation=f"methods = [{methods}]", gate=gate)
        return roc_auc_score(later["repaid"] == "yes", scores(trained, later))

    baseline = auc("")
    assert baseline - auc('"reweight"', "max_auc_loss = 0.002") < 0.004 < baseline - auc('"reweight"')


def test_a_rule_that_the_baseline_meets_is_not_given_up_for_another(tmp_path):
    """Women are on file in two regions, and only those of one can be helped, through a proxy for it."""
    random, rows = np.random.default_rng(0), 6000
    woman, north = random.random(rows) < 0.5, random.random(rows) < 0.5
    north = np.where(random.random(rows) < 0.5, woman, north)
    skill = random.normal(size=rows) - 1.4 * woman + 0.7 * north
    table = pd.DataFrame(
        {"applicant": range(rows), "skill": skill, "postcode": north + 0.1 * random.normal(size=rows)}
    )
    table = table.assign(
        sex=woman, region=north, repaid=np.where(random.random(rows) < expit(1 + 3 * skill), "yes", "no")
    )
    rules = f"{PARITY}, {PARITY.replace('sex', 'region')}"
    parts = {"sensitive": "sex = {}, region = {}", "model": 'kind = "logistic", selection_rate = 0.5'}
    trained = train(tmp_path, table, rules=rules, mitigation='methods = ["constrained", "reweight"]', **parts)
    (baseline,), (chosen,) = (
        trained.records("baseline"),
        [c for c in trained.choice.record["candidates"] if c["chosen"]],
    )
    assert baseline["gaps"][1] < 0.1 < chosen["gaps"][0] < baseline["gaps"][0]
    assert chosen["gaps"][1] <= 0.1


@pytest.mark.parametrize("listed", [None, ["savings", "income", "debt_ratio"]])
def test_an_estimator_gets_the_columns_in_the_order_of_features_or_of_the_file(listed, table, tmp_path):
    table = table[["applicant", "sex", "repaid", "income", "savings", "debt_ratio"]]
    order, features = (
        listed or ["income", "savings", "debt_ratio"],
        f", features = {listed}" if listed else "",
    )
    wrong_way = [-1 if name == "income" else 0 for name in order]
    params = f"n_estimators = 5, verbose = -1, monotone_constraints = {wrong_way}"
    model = f'estimator = "lightgbm.LGBMClassifier", params = {{ {params} }}'
    data = f'label = "repaid", favourable = ["yes"], id = "applicant"{features}'
    trained = train_on(*prepare(tmp_path, table, model=model, data=data, mitigation="methods = []"))
    assert trained.decider.schema.names == order
    assert (
        scores(trained, table.assign(income=90_000)) <= scores(trained, table.assign(income=20_000))
    ).all()


def test_a_method_that_cannot_be_monotone_is_refused(table, tmp_path):
    with pytest.raises(InputError, match="inferred_threshold cannot keep"):
        prepare(
            tmp_path,
            table,
            model=MONOTONE,
            mitigation='attribute_use = "decision", methods = ["inferred_threshold"]',
        )


def test_weighted_boosting_scores_as_the_booster_on_its_bins_does():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(2000, 3)).astype(np.float32).round(3)
    labels = (random.random(2000) < expit(matrix @ [1, -1, 0.5])).astype(float)
    matrix[(labels == 1) & (random.random(2000) < 0.2), 0] = np.nan
    sample = replace(sample_of(matrix, labels), weights=random.random(2000) + 0.5)
    bins = boosting._binned(matrix, boosting._bin_edges(sample))
    expected = boosting.Boosting().grow(replace(sample, matrix=bins))[0].decision_function(bins)
    assert boosting.Boosting().fit(sample).margin(matrix, None) == pytest.approx(expected, abs=1e-3)
