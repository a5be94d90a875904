"""A user's estimator is kept in a form that needs no scikit-learn, wherever that gives the same scores."""

import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fairness_lib import InputError, Refusal
from fairness_lib.data.features import Feature, Schema
from fairness_lib.models.decider import Cutoffs, Decider, Grouping, make_up_rows
from fairness_lib.models.scorer import Blend, Masked, expit
from fairness_lib.models.serialization import storage_notes
from fairness_lib.models.training import conversion, custom_estimator
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.custom_estimator import Own
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.metrics import DecisionKind

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:X does not")
SCHEMA = Schema(
    (
        Feature("age", "number"),
        Feature("town", "category", tuple(f"town {number}" for number in range(70))),
        Feature("income", "number"),
        Feature("housing", "category", ("own", "rent", "other")),
        Feature("close", "number"),
    )
)


def sample(regression=False, seed=0, missing=0.1):
    """Whole numbers land on thresholds, and `close` holds neighbouring float32 values."""
    random, rows = np.random.default_rng(seed), 2000
    age, town, housing = (random.integers(0, top, rows) for top in (60, 70, 3))
    income, close = random.lognormal(10, 1, rows), random.integers(0, 6, rows)
    signal = age / 30 + np.sin(town) + np.log(income) + (housing == 1) + close % 2 + random.normal(size=rows)
    matrix = np.column_stack([age, town, income, housing, 2.0**24 + 2 * close]).astype(np.float32)
    matrix[:, 1:][random.random((rows, 4)) < missing] = np.nan
    labels = 1e6 + 1e4 * signal if regression else (signal > 12).astype(float)
    return Sample(
        matrix, labels, np.ones(rows), np.full(rows, -1), SCHEMA, DecisionKind.of(regression=regression)
    )


def pipeline(*steps, numbers=None, text=None):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), numbers or preprocessing.StandardScaler())
    text = text or preprocessing.OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer(
        (text, make_column_selector(dtype_include="category")), remainder=numbers
    )
    return make_pipeline(columns, *steps)


def files_of(scorer, rows):
    cutoffs = None if rows.kind.regression else Cutoffs(0.5)
    return Decider(SCHEMA, scorer, cutoffs, Grouping({}, []), make_up_rows(rows.matrix)).to_files()


LIGHT = {"n_estimators": 15, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
ORDINAL = preprocessing.OrdinalEncoder(
    handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
)
PORTABLE = {
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=15),
    "histogram regression": ensemble.HistGradientBoostingRegressor(max_iter=15),
    "counts regression": ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"),
    "searched": GridSearchCV(DecisionTreeClassifier(), {"max_depth": [2, 3]}, cv=2),
    "lightgbm": LGBMClassifier(**LIGHT),
    "lightgbm regression": LGBMRegressor(**LIGHT),
    "forest": ensemble.RandomForestClassifier(5),
    "extra trees regression": ensemble.ExtraTreesRegressor(3),
    "tree regression": DecisionTreeRegressor(max_depth=8),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=10),
    "logistic": linear_model.LogisticRegression(),
    "no chances": linear_model.RidgeClassifier(),
    "ridge regression": linear_model.Ridge(),
    "network": MLPClassifier((8,), max_iter=5),
    "scaled logistic": pipeline(linear_model.LogisticRegression()),
    "scaled lightgbm": pipeline(LGBMClassifier(**LIGHT)),
    "ranked forest": pipeline(
        ensemble.RandomForestClassifier(3, max_depth=6), numbers=preprocessing.MinMaxScaler(), text=ORDINAL
    ),
    "mixed logistic": pipeline(PCA(4), linear_model.LogisticRegression(), text=ORDINAL),
}


@pytest.mark.parametrize("name", PORTABLE)
def test_the_stored_form_scores_new_rows_as_the_estimator_does_in_any_batch(name):
    regression = "regression" in name
    fitted = Own(PORTABLE[name]).fit(rows := sample(regression))
    files = files_of(fitted, rows)
    assert (storage_notes(files), json.loads(files["model.json"])["format"]) == ([], 2)
    new = sample(regression, seed=1).matrix
    new[:20, 0], new[20:40, 1], new[40:400, 0] = np.nan, 70, new[40:400, 0] + 0.5
    inputs, estimator, loaded = fitted.shell.inputs(new), fitted.estimator, Decider.load(files)
    decided = pd.DataFrame(loaded.answers(new, rows.groups))
    if regression:
        np.testing.assert_allclose(decided["prediction"], estimator.predict(inputs), rtol=2e-7)
    elif name == "no chances":
        np.testing.assert_allclose(decided["score"], expit(estimator.decision_function(inputs)), atol=1e-6)
    else:
        expected = 1e-4 + 0.9998 * estimator.predict_proba(inputs)[:, 1]
        np.testing.assert_allclose(decided["score"], expected, rtol=0, atol=1e-6)
    for some in (slice(0, 1), slice(30, 31), slice(5, 12), slice(100, 400)):
        assert (
            pd.DataFrame(loaded.answers(new[some], rows.groups[some])).to_numpy() == decided[some].to_numpy()
        ).all()
    assert files_of(Own(PORTABLE[name]).fit(rows), rows) == files
    assert pd.DataFrame(pickle.loads(pickle.dumps(loaded)).answers(new, rows.groups)).equals(decided)


@pytest.mark.parametrize(
    "estimator",
    [
        pipeline(linear_model.LogisticRegression(), numbers=preprocessing.PowerTransformer()),
        # These two agree with a simpler form on every training row.
        pipeline(linear_model.LogisticRegression(), numbers=preprocessing.MinMaxScaler(clip=True)),
        LGBMClassifier(**LIGHT, sigmoid=1.001),
    ],
)
def test_an_estimator_with_no_exact_form_is_kept_with_skops_and_the_reviewer_is_told(estimator):
    fitted = Own(estimator).fit(rows := sample())
    files = files_of(fitted, rows)
    assert "stored with skops" in storage_notes(files)[0]
    assert json.loads(files["model.json"])["format"] == 1
    found = Decider.load(files).scorer.margin(rows.matrix, rows.groups)
    np.testing.assert_allclose(found, fitted.margin(rows.matrix, rows.groups), atol=1e-12)


@pytest.mark.parametrize(("position", "value"), [(0, np.nan), (3, np.nan), (3, 3)])
def test_a_value_that_the_estimator_refuses_is_not_guessed_at(position, value):
    text = (preprocessing.OneHotEncoder(), ["town", "housing"])
    columns = make_column_transformer(text, remainder=preprocessing.StandardScaler())
    rows = sample(missing=0)
    stored = Own(make_pipeline(columns, linear_model.LogisticRegression())).fit(rows).stored()
    rows.matrix[7, position] = value
    with pytest.raises(InputError, match=f"'{SCHEMA.names[position]}' has a missing"):
        stored.margin(rows.matrix, rows.groups)


def test_only_what_is_kept_is_converted_and_it_loads_without_scikit_learn(tmp_path, monkeypatch):
    converted, rows = [], sample()
    monkeypatch.setattr(
        custom_estimator, "convert", lambda *given: converted.append(1) or conversion.convert(*given)
    )
    fitted = [Own(PORTABLE[name]).fit(rows) for name in ("histogram", "lightgbm", "scaled logistic")]
    scorer = Blend([fitted[0], Masked(fitted[1], [1]), fitted[2]], [0.5, 0.25, 0.25])
    scorer.margin(rows.matrix, rows.groups)
    assert not converted
    for name, content in files_of(scorer, rows).items():
        (tmp_path / name).write_bytes(content)
    assert len(converted) == 3
    program = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["sklearn", "skops", "lightgbm", "skl2onnx", "torch"]))
sys.modules.update(dict.fromkeys(f"fairness_lib.models.formats.{name}" for name in ("skops", "scorecard")))
from fairness_lib.models.decider import Decider
Decider.load({path.name: path.read_bytes() for path in pathlib.Path().iterdir()})
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("learner", [Boosting(trees=3), Own(PORTABLE["tree regression"])])
def test_a_graph_may_not_reach_outside_its_bundle(learner):
    rows = sample(True)
    files = files_of(learner.fit(rows), rows)
    outside = onnx.TensorProto(name="outside", data_type=1, dims=[1], data_location="EXTERNAL")
    outside.external_data.add(key="location", value="weights.bin")
    node = onnx.helper.make_node
    for change, message in [
        (lambda model: model.graph.initializer.append(outside), "another file"),
        (lambda model: model.graph.node.append(node("Constant", [], ["c"], value=outside)), "another file"),
        (lambda model: model.graph.node.append(node("Own", [], ["c"], domain="own")), "custom operator"),
        (lambda model: model.graph.node.append(node("Loop", [], ["c"], body=onnx.GraphProto())), "a loop"),
        (lambda model: model.functions.add(name="own"), "a function"),
    ]:
        change(model := onnx.load_from_string(files["model-1.onnx"]))
        with pytest.raises(Refusal, match=message):
            Decider.load(files | {"model-1.onnx": model.SerializeToString()})
