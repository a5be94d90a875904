"""A stored model scores as the library's own does, and nothing unsafe is loaded."""

import copy
import json
import pickle
import pkgutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer
from skops import io

from fairness_lib import InputError, Refusal
from fairness_lib.data import simulation
from fairness_lib.data.features import Feature, Schema
from fairness_lib.models.decider import Decider
from fairness_lib.models.serialization import FORMATS, KINDS
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.linear import Linear
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.metrics import DecisionKind
from support.training import prepare, shorten_training, train

FACTORIES = """
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

def plain():
    text = (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category"))
    columns = make_column_transformer(text, remainder=StandardScaler())
    return make_pipeline(columns, SimpleImputer(), LogisticRegression())

def doubled(values):
    return 2 * values

def with_own_function():
    return make_pipeline(FunctionTransformer(doubled), LogisticRegression())
"""


def sample(regression):
    random = np.random.default_rng(0)
    matrix = np.column_stack([random.normal(size=(3000, 2)) * [1, 1e9], random.integers(0, 4, 3000)]).astype(
        np.float32
    )
    signal = matrix[:, 0] + matrix[:, 1] / 1e9 + (matrix[:, 2] == 2) + random.normal(size=3000)
    matrix[random.random(matrix.shape) < 0.1] = np.nan
    schema = Schema(
        (Feature("a", "number"), Feature("b", "number"), Feature("c", "category", ("x", "y", "z")))
    )
    labels = 1e6 + 1e4 * signal if regression else (signal > 0).astype(float)
    return Sample(
        matrix, labels, np.ones(3000), np.full(3000, -1), schema, DecisionKind.of(regression=regression)
    )


@pytest.mark.parametrize("regression", [False, True])
def test_trees_in_onnx_score_as_the_booster_does(regression):
    rows, learner = sample(regression), Boosting(depth=5, trees=40)
    booster, ranks = learner.grow(rows)
    expected = (booster.predict if regression else booster.decision_function)(ranks.apply(rows.matrix))
    centre, scale = rows.label_scale()
    scorer = learner.fit(rows)
    found = scorer.margin(rows.matrix, rows.groups)
    np.testing.assert_allclose((found - centre) / scale, expected, atol=40 * 2.0**-17)
    assert [scorer.margin(rows.matrix[[row]], rows.groups)[0] for row in range(20)] == list(found[:20])


def test_linear_arrays_score_as_logistic_regression_does():
    rows = sample(False)
    scorer = Linear().fit(rows)
    values = scorer.design.apply(rows.matrix)
    expected = LogisticRegression(tol=1e-9, max_iter=1000).fit(values, rows.labels).decision_function(values)
    np.testing.assert_allclose(scorer.margin(rows.matrix, rows.groups), expected, atol=1e-3)


def test_a_feature_with_no_value_does_not_stop_training():
    rows = sample(False)
    rows = replace(rows, matrix=np.where([True, False, False], np.float32("nan"), rows.matrix))
    for learner in (Boosting(), Linear()):
        assert np.isfinite(learner.fit(rows).margin(rows.matrix, rows.groups)).all()


@pytest.fixture(scope="module")
def table():
    table = simulation.loans(rows=2500, historical=1)
    return table.assign(region=np.random.default_rng(0).choice(["north", "south"], len(table)))


@pytest.mark.parametrize(
    "model",
    [
        'estimator = "lightgbm.LGBMClassifier", params = { n_estimators = 10, verbose = -1, n_jobs = 1 }',
        'estimator = "sklearn.ensemble.RandomForestClassifier", params = { n_estimators = 10 }',
        'estimator = "sklearn.ensemble.HistGradientBoostingClassifier", params = { max_iter = 10 }',
        'estimator = "sklearn.neighbors.NearestCentroid"',
        'estimator = "factories_beside_policy:plain"',
        'kind = "mlp"',
    ],
)
def test_other_models_are_mitigated_and_stored(tmp_path, table, model, monkeypatch):
    shorten_training(monkeypatch, steps=105)
    (tmp_path / "factories_beside_policy.py").write_text(FACTORIES)
    trained = train(tmp_path, table, model=model, mitigation='methods = ["reweight"], budget = 1')
    assert trained.records("reweight")[0]["gaps"][0] < trained.records("baseline")[0]["gaps"][0]
    assert np.corrcoef(trained.decided["score"], trained.labels)[0, 1] > 0.25


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        ("factories_beside_policy:with_own_function", "cannot be stored safely"),
        ("sklearn.neighbors.KNeighborsClassifier", "keeps training rows"),
        ("sklearn.svm.SVC", "keeps training rows"),
        ("sklearn.linear_model.Ridge", "not a scikit-learn classifier"),
        ("sklearn.nothing.Here", "cannot be made"),
    ],
)
def test_an_unusable_estimator_is_refused_before_training(tmp_path, table, estimator, message):
    (tmp_path / "factories_beside_policy.py").write_text(FACTORIES)
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, table, model=f'estimator = "{estimator}"')


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_changed_or_unsafe_files_are_refused(tmp_path, table):
    model = 'estimator = "sklearn.ensemble.AdaBoostClassifier", params = { n_estimators = 2 }'
    files = train(tmp_path, table, model=model, mitigation="methods = []").choice.files
    other = LogisticRegression().fit(np.eye(Decider.load(files).scorer.estimator.n_features_in_)[:2], [0, 1])
    moved, outdated = type("Anything", (), {"__module__": "_loss"})(), copy.copy(other)
    del outdated.intercept_
    newer = json.dumps(json.loads(files["model.json"]) | {"format": max(FORMATS) + 1}).encode()
    for change, message in [
        ({"model-1.skops": pickle.dumps(Trap(tmp_path / "ran"))}, "not a skops archive"),
        ({"arrays.safetensors": pickle.dumps(Trap(tmp_path / "ran"))}, "not in a form"),
        ({"model-1.skops": io.dumps(FunctionTransformer(json.dumps))}, "untrusted types"),
        ({"model-1.skops": io.dumps(other)}, "no longer scores its check rows"),
        ({"model-1.skops": io.dumps(moved)}, "untrusted types 'sklearn._loss._loss.Anything'"),
        ({"model-1.skops": io.dumps(outdated)}, "cannot run the model's estimator"),
        ({"model.json": newer}, "newer fairgate"),
    ]:
        with pytest.raises(Refusal, match=message):
            Decider.load(files | change)
    assert not (tmp_path / "ran").exists()


def test_each_listed_kind_names_its_own_class():
    places = [f"fairness_lib.models.{place}" for place in KINDS.values()]
    assert [f"{part.__module__}:{part.__name__}" for part in map(pkgutil.resolve_name, places)] == places
    assert len(set(places)) == len(KINDS)
