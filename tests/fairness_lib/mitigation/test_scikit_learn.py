"""The methods behave as scikit-learn's own estimators do."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, stats
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fairness_lib import InputError, Rule, audit_decisions, audit_predictions, diagnose
from fairness_lib.data.tables import arguments
from fairness_lib.mitigation import DropProxies, Quantile, Residualise, Reweight, Threshold
from fairness_lib.models.training import custom_estimator
from fairness_lib.models.training.linear import Linear
from fairness_lib.policy.metrics import DecisionKind
from support.training import gap, loans

RULE = Rule("demographic_parity", by=["sex"], max_gap=0.1)
TABLE, Y, SEX = loans(600, historical=1)
X = TABLE[["savings", "income", "debt_ratio"]]


@pytest.fixture
def linear(monkeypatch):
    """Makes the cheapest learner the default, where the learner is not what is tested."""
    monkeypatch.setattr("fairness_lib.mitigation.method.tuned_learner", lambda *_: Linear())


def reweighted(features=X, labels=Y, groups=SEX, **settings):
    return Reweight(strength=1, **settings).fit(features, labels, sensitive_features=groups)


class WithGroups:
    """The checks pass no groups, so every second row is put in another."""

    def fit(self, X, y, *, sample_weight=None):
        rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, sensitive_features=np.arange(rows) % 2, sample_weight=sample_weight)


class Classifier(WithGroups, Reweight):
    pass


class Regressor(WithGroups, DropProxies):
    pass


ZERO_WEIGHT = "a weight of zero is refused, as in an audit: such a row is to be left out"
ONE_COLUMN = "one column may be given as a vector, and a vector as one column, with no warning"
OTHER_CLASSES = (
    "classes other than 0 and 1 are refused, since their order does not say which helps the person"
)
ANY_KIND = {
    "check_sample_weight_equivalence_on_dense_data": ZERO_WEIGHT,
    "check_sample_weight_equivalence_on_sparse_data": ZERO_WEIGHT,
    "check_supervised_y_2d": ONE_COLUMN,
    "check_fit1d": ONE_COLUMN,
    "check_fit2d_predict1d": ONE_COLUMN,
}
# The regressor passes those of these that are not about classes.
YES_OR_NO = {
    "check_classifiers_one_label_sample_weights": ZERO_WEIGHT,
    "check_classifiers_classes": OTHER_CLASSES,
    "check_classifier_data_not_an_array": OTHER_CLASSES,
    "check_estimators_dtypes": OTHER_CLASSES,
    "check_fit2d_1feature": OTHER_CLASSES,
    "check_sample_weights_not_an_array": OTHER_CLASSES,
    "check_sample_weights_not_overwritten": OTHER_CLASSES,
    "check_sample_weights_pandas_series": OTHER_CLASSES,
    "check_sample_weights_shape": OTHER_CLASSES,
}


@pytest.mark.usefixtures("linear")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "expected"),
    [(Classifier(strength=1), ANY_KIND | YES_OR_NO), (Regressor(strength=0, regression=True), ANY_KIND)],
)
def test_scikit_learns_checks_pass_but_for_those_listed(estimator, expected):
    results = check_estimator(estimator, on_fail=None)
    assert {each["check_name"] for each in results if each["status"] == "failed"} == set(expected)


@pytest.mark.usefixtures("linear")
@pytest.mark.parametrize(
    ("table", "column"),
    [
        (sparse.csr_matrix, np.asarray),
        (sparse.coo_array, list),
        (lambda frame: frame.astype(pd.SparseDtype(float, 0)), pd.Series),
        (pa.Table.from_pandas, pa.array),
        (pa.RecordBatch.from_pandas, lambda column: pa.table(column.to_frame())),
        (pl.from_pandas, pl.from_pandas),
        (pl.from_pandas, lambda column: pl.from_pandas(column.to_frame())),
    ],
)
def test_other_containers_give_the_model_that_pandas_gives(table, column):
    numbers = X[sorted(X)]
    expected = reweighted(numbers).predict_proba(numbers)
    model = reweighted(table(numbers), column(Y), column(SEX))
    np.testing.assert_allclose(model.predict_proba(table(numbers)), expected, atol=1e-6)


def test_what_cannot_be_held_as_a_dense_table_is_refused(monkeypatch):
    with pytest.raises(InputError, match="not LazyFrame"):
        reweighted(pl.from_pandas(X).lazy())
    monkeypatch.setattr(arguments, "MAX_SPARSE_CELLS", 1000)
    with pytest.raises(InputError, match="1,800 cells"):
        reweighted(sparse.csr_array(X))


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas])
def test_audits_and_diagnoses_take_arrow_and_polars(convert):
    frame = TABLE.assign(y=Y, sex=SEX.mask(SEX.index % 9 == 0), band=pd.array([1, 2, None] * 200))[:200]
    mean = Rule("mean_prediction", by=["band"], max_gap=0.1)

    def results(make):
        table, groups, features = (
            make(frame),
            make(frame[["sex", "band"]]),
            make(frame[["income", "housing"]]),
        )
        return (
            audit_decisions(table["y"], groups, rules=RULE, labels=table["y"], features=features).to_dict(),
            audit_predictions(table["income"], groups, rules=mean, better="higher").to_dict(),
            diagnose(features, table["y"], make(frame[["sex"]])),
        )

    assert results(convert) == results(pd.DataFrame)


@pytest.mark.usefixtures("linear")
@pytest.mark.parametrize("method", [Reweight(strength=1), Residualise(strength=1), Threshold(rules=RULE)])
@pytest.mark.parametrize("groups", [["all"] * 600, ["few"] * 19 + ["most"] * 581, [None] * 600])
def test_one_group_gives_a_warning_and_the_plain_model(method, groups):
    with pytest.warns(UserWarning, match="nothing is mitigated"):
        method.fit(X, Y, sensitive_features=groups)
    plain = Reweight(strength=0).fit(X, Y, sensitive_features=SEX)
    np.testing.assert_allclose(method.predict_proba(X), plain.predict_proba(X), atol=1e-6)


@pytest.mark.usefixtures("linear")
def test_columns_are_matched_by_name_or_else_by_position():
    model = pickle.loads(pickle.dumps(reweighted()))
    assert (model.n_features_in_, list(model.feature_names_in_)) == (3, list(X))
    expected = model.predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(TABLE), expected)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_array_equal(model.predict_proba(X.to_numpy()), expected)
    assert not hasattr(model.fit(X.to_numpy(), Y, sensitive_features=SEX), "feature_names_in_")
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict(np.ones((2, 4)))


@pytest.mark.usefixtures("linear")
@pytest.mark.parametrize("routing", [False, True])
def test_cross_validation_searches_and_pipelines_hand_the_groups_on(routing):
    # Only routing can bring the groups to `score`, which a model that decides by group needs.
    make, folds = Residualise if routing else Reweight, KFold(2)
    by_hand = [
        np.mean(
            make(strength=1)
            .fit(X.iloc[old], Y[old], sensitive_features=SEX[old])
            .predict(X.iloc[new], sensitive_features=SEX[new])
            == Y[new]
        )
        for old, new in folds.split(X)
    ]
    given, step = {"sensitive_features": SEX}, make.__name__.lower()
    with config_context(enable_metadata_routing=routing):
        assert list(cross_val_score(make(strength=1), X, Y, cv=folds, params=given)) == by_hand
        pipeline = make_pipeline(StandardScaler(), make())
        search = GridSearchCV(pipeline, {f"{step}__strength": [0, 1]}, cv=folds, error_score="raise")
        search.fit(X, Y, **(given if routing else {f"{step}__sensitive_features": SEX}))
        assert search.cv_results_["mean_test_score"][1] == pytest.approx(np.mean(by_hand), abs=0.005)
        assert search.best_estimator_.predict(X, **(given if routing else {})).shape == (600,)


STRENGTHS = {"logisticregression__C": [1e-3, 1]}
INNER = {
    "search": GridSearchCV(make_pipeline(SelectKBest(k=12), LogisticRegression()), STRENGTHS, cv=2),
    "splines": make_pipeline(SplineTransformer(n_knots=3, degree=2), LogisticRegression()),
    "search inside": CalibratedClassifierCV(
        RandomizedSearchCV(LogisticRegression(), {"C": stats.uniform(1)}, n_iter=1, cv=2, scoring="roc_auc"),
        cv=KFold(2, shuffle=True, random_state=0),
    ),
}


@pytest.mark.filterwarnings("ignore:Since RandomizedSearchCV")
@pytest.mark.parametrize("name", INNER)
def test_searches_and_transformers_serve_as_the_estimator(name):
    custom_estimator.require_usable(INNER[name], DecisionKind.YES_OR_NO)
    with config_context(enable_metadata_routing=True):
        model = reweighted(TABLE, estimator=INNER[name])
    decided = Reweight.from_files(model.to_files()).predict(TABLE)
    assert (decided == Y).mean() > 0.7
    assert gap(decided, SEX) < gap(Y, SEX)


class Homemade(Ridge):
    pass


@pytest.mark.parametrize(
    ("rival", "message"), [(KNeighborsClassifier(), "keeps training rows"), (Homemade(), "stored safely")]
)
def test_a_search_may_not_choose_what_cannot_be_stored(rival, message):
    search = GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression": [rival]})
    with pytest.raises(InputError, match=message):
        custom_estimator.require_usable(search, DecisionKind.YES_OR_NO)


def test_a_rule_for_the_other_kind_of_label_is_refused():
    method = Quantile(rules=[Rule("demographic_parity", by="sex", max_gap=0.1)])
    with pytest.raises(InputError, match="demographic_parity is no metric for a numeric label"):
        method.fit(X, np.arange(len(X)) / 7, sensitive_features=SEX)
