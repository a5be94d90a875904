"""XGBoost and CatBoost as a user's estimator, and the monotone directions that every estimator is given."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer
from sklearn.tree import DecisionTreeClassifier

from fairness_lib.data import simulation
from fairness_lib.data.features import Feature, Schema
from fairness_lib.errors import InputError
from fairness_lib.models.scorer import expit
from fairness_lib.models.serialization import pack, unpack
from fairness_lib.models.training.custom_estimator import Own, build_estimator, require_usable
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.training import Model
from support.training import train

lightgbm, xgboost, catboost = map(pytest.importorskip, ("lightgbm", "xgboost", "catboost"))
HOMES = ("own", "rent", "péniche")
SCHEMA = Schema((Feature("wage", "number"), Feature("home", "category", HOMES), Feature("debt", "number")))
MONOTONE = {"debt": -1, "wage": 1}
LIGHT = {"n_estimators": 8, "verbose": -1}


def sample(regression=False, **more):
    """The label waves with both numbers, so no model is monotone unless it is held so."""
    random, rows = np.random.default_rng(0), 600
    wage, debt, home = *random.uniform(-2, 2, (2, rows)), random.integers(0, 4, rows)
    signal = wage + 2 * np.sin(4 * wage) - debt + 2 * np.sin(4 * debt) + 2 * (home == 1)
    matrix = np.column_stack([wage, home, debt])
    matrix[random.random(matrix.shape) < 0.05] = np.nan
    labels, kind = signal if regression else 1.0 * (signal > 0), DecisionKind.of(regression=regression)
    return Sample(matrix, labels, np.ones(rows), np.full(rows, -1), SCHEMA, kind, **more)


def reloaded(scorer):
    return unpack(pack({"model": scorer}))["model"]


def directions(scorer):
    """The signs of the changes in the margin, as each number rises with the rest held still."""
    found = {}
    for name in MONOTONE:
        rows = np.repeat(sample().matrix[:30], 40, axis=0)
        rows[:, SCHEMA.names.index(name)] = np.tile(np.linspace(-2, 2, 40), 30)
        changes = np.diff(scorer.margin(rows, None).reshape(30, 40))
        found[name] = set(np.sign(changes[np.abs(changes) > 1e-6]))
    return found


def steps(numbers):
    """Steps that move the numbers to other columns."""
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["home"]),
        (make_pipeline(SimpleImputer(), numbers), ["debt", "wage"]),
        sparse_threshold=0,
    )


@pytest.mark.parametrize("regression", [False, True])
def test_xgboost_scores_as_it_does_when_fitted_by_hand(regression):
    rows = replace(sample(regression), weights=np.tile([0.5, 1.5], 300))
    estimator = (xgboost.XGBRegressor if regression else xgboost.XGBClassifier)(n_estimators=6, subsample=0.5)
    require_usable(estimator, rows.kind)
    stored, frame = reloaded(Own(estimator, seed=3).fit(rows)), SCHEMA.decode(rows.matrix)
    theirs = clone(estimator).set_params(random_state=3, enable_categorical=True)
    theirs.fit(frame, rows.labels, sample_weight=rows.weights)

    expected = theirs.predict(frame) if regression else theirs.predict_proba(frame)[:, 1]
    np.testing.assert_array_equal(stored.output(rows.matrix), expected)
    assert type(stored).__name__ == "XGBoost"


@pytest.mark.parametrize("regression", [False, True])
def test_catboost_scores_as_it_does_when_fitted_by_hand(tmp_path, monkeypatch, capfd, regression):
    monkeypatch.chdir(tmp_path)
    rows = replace(sample(regression), weights=np.tile([0.5, 1.5], 300))
    make = catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier
    require_usable(estimator := make(8, cat_features=["home"], thread_count=1), rows.kind)
    stored = reloaded(Own(estimator, seed=3).fit(rows))
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())

    homes = np.array([*HOMES, "(unseen by fairgate)", "nan"])[
        np.nan_to_num(rows.matrix[:, 1], nan=4).astype(int)
    ]
    frame = SCHEMA.decode(rows.matrix).assign(home=homes)
    theirs = make(8, cat_features=["home"], random_seed=3, thread_count=1)
    theirs.fit(frame, rows.labels, sample_weight=rows.weights)
    expected = theirs.predict(frame) if regression else theirs.predict_proba(frame)[:, 1]
    np.testing.assert_array_equal(stored.output(rows.matrix), expected)


@pytest.mark.parametrize("input", ["frame", "numbers"])
@pytest.mark.parametrize(
    "estimator", [xgboost.XGBClassifier(n_estimators=5), catboost.CatBoostClassifier(5, thread_count=1)]
)
def test_a_booster_is_stored_with_the_same_bytes_each_time_and_explains_itself(estimator, input):
    rows, learner = sample(), Own(estimator, input=input)
    fitted = learner.fit(rows)
    assert pack({"model": fitted}) == pack({"model": learner.fit(rows)})
    parts = reloaded(fitted).attributions(rows.matrix[:50])
    assert parts.shape == (50, 3)
    assert np.ptp(fitted.margin(rows.matrix[:50], None) - parts.sum(axis=1)) < 1e-4


def test_xgboost_in_a_pipeline_or_a_search():
    rows, last = sample(), xgboost.XGBClassifier(n_estimators=4)
    require_usable(pipeline := make_pipeline(steps("passthrough"), last), rows.kind)
    expected = (
        clone(pipeline).fit(frame := SCHEMA.decode(rows.matrix), rows.labels).predict_proba(frame)[:, 1]
    )
    found = reloaded(Own(pipeline).fit(rows)).margin(rows.matrix, None)
    np.testing.assert_allclose(expit(found), expected, atol=1e-4)
    assert type(Own(GridSearchCV(last, {"max_depth": [1, 2]}, cv=2)).fit(rows)).__name__ == "XGBoost"


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(SimpleImputer(), catboost.CatBoostClassifier()), "Name it by itself"),
        (xgboost.XGBClassifier(missing=-9), "under data.missing"),
        (catboost.CatBoostRegressor(), "not a scikit-learn classifier"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_training(estimator, message):
    with pytest.raises(InputError, match=message):
        require_usable(estimator, sample().kind)


def test_a_missing_library_is_named_with_the_way_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(InputError, match="pip install xgboost"):
        build_estimator(Model(estimator="xgboost.XGBClassifier"), tmp_path)


@pytest.mark.parametrize(
    ("estimator", "input"),
    [
        (lightgbm.LGBMClassifier(**LIGHT), None),
        (lightgbm.LGBMClassifier(**LIGHT), "numbers"),
        (xgboost.XGBClassifier(n_estimators=8), None),
        (catboost.CatBoostClassifier(15, 0.3, 4, thread_count=1), None),
        (HistGradientBoostingClassifier(max_iter=8), None),
        (RandomForestClassifier(4), None),
        (DecisionTreeClassifier(), None),
        (make_pipeline(steps(FunctionTransformer(np.negative)), DecisionTreeClassifier()), None),
    ],
)
def test_monotone_features_are_held_by_name(estimator, input):
    learner = Own(estimator, input=input)
    assert directions(learner.fit(sample(monotone=MONOTONE))) == {"wage": {1}, "debt": {-1}}
    assert directions(learner.fit(sample())) == {"wage": {1, -1}, "debt": {1, -1}}


@pytest.mark.parametrize("input", ["frame", "numbers"])
@pytest.mark.parametrize(
    "estimator",
    [
        lightgbm.LGBMClassifier(**LIGHT, mc=[0, 0, -1]),
        xgboost.XGBClassifier(n_estimators=8, monotone_constraints="(0,0,-1)"),
        xgboost.XGBClassifier(n_estimators=8, monotone_constraints=[0, 0, -1]),
        HistGradientBoostingClassifier(max_iter=8, monotonic_cst={"debt": -1}),
    ],
)
def test_an_estimators_own_constraints_land_on_their_features(estimator, input):
    learner = Own(estimator, input=input)
    assert directions(learner.fit(sample())) == {"wage": {1, -1}, "debt": {-1}}
    assert directions(learner.fit(sample(monotone={"wage": 1}))) == {"wage": {1}, "debt": {-1}}
    with pytest.raises(InputError, match="disagree on 'debt'"):
        learner.fit(sample(monotone={"debt": 1}))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(), "LogisticRegression cannot be held monotone"),
        (GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1]}), "cannot reach into a search"),
        (
            make_pipeline(steps(SplineTransformer()), DecisionTreeClassifier()),
            "do not keep the order of 'wage'",
        ),
        (lightgbm.LGBMClassifier(monotone_constraints=[1, 0]), "has 2 entries, for 3 columns"),
    ],
)
def test_an_estimator_that_cannot_be_held_monotone_is_refused(estimator, message):
    with pytest.raises(InputError, match=message):
        Own(estimator).try_out(sample(monotone=MONOTONE))


def test_as_numbers_the_features_come_first_and_in_order():
    rows = sample()
    design = Own(LogisticRegression()).fit(rows).shell.design
    assert design.source[:3].tolist() == [0, 1, 2]
    assert design.role[:3].tolist() == [design.VALUE, design.EQUALS, design.VALUE]


def test_a_converted_tree_tells_apart_numbers_that_float32_would_not():
    rows = sample()
    rows.matrix[:, 0] = 2.0**30 + rows.labels
    fitted = Own(lightgbm.LGBMClassifier(**LIGHT)).fit(rows)
    stored = reloaded(fitted)
    assert type(stored).__name__ == "Portable"
    np.testing.assert_array_equal(stored.margin(rows.matrix, None) > 0, rows.labels == 1)


@pytest.mark.parametrize("name", ["xgboost.XGBClassifier", "catboost.CatBoostClassifier"])
def test_a_policy_trains_and_stores_a_booster(tmp_path, name):
    model = f'estimator = "{name}", params = {{ n_estimators = 10, max_depth = 2, learning_rate = 0.4 }}'
    trained = train(
        tmp_path,
        simulation.loans(rows=1200, seed=0),
        model=model,
        mitigation='methods = ["reweight"], budget = 1',
    )
    assert f'"kind": "{name.partition(".")[0]}"' in trained.choice.files["model.json"].decode()
    assert np.corrcoef(trained.decided["score"], trained.labels)[0, 1] > 0.3
