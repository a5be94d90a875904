"""The base of every mitigation method, as a scikit-learn estimator. `search.tuning` has its search."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.mitigation.messages import message
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.tuning import Tunable
from fairness_lib.mitigation.sklearn_adapter import (
    as_features,
    as_labels,
    decide,
    plain_decider,
    problem_of,
    warn_of_lone_groups,
)
from fairness_lib.models.decider import Decider
from fairness_lib.models.training.development import Train
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.records.model import Thresholds
from fairness_lib.records.output import Files

_WANTS_GROUPS = {"sensitive_features": True}


@dataclass(eq=False, repr=False, kw_only=True)
class Method(Tunable, BaseEstimator):
    """The base of every mitigation method: a scikit-learn estimator that can search for a fair model.

    With `rules`, `fit` searches for the best model that is likely to pass them. Or else give `strength`.

    Parameters
    ----------
    strength : float, optional
        How hard to mitigate, on the method's own scale. Giving it turns the search over strengths off.
    rules : Rule or sequence of Rule, default ()
        The rules to pass, on a test a quarter the size of the rows given.
    estimator : scikit-learn estimator, optional
        The model to train, in place of the default boosting.
    input : {"frame", "numbers"}, optional
        What `estimator` is given: named columns with categories and missing values, or standardised numbers.
        By default that goes by what it can read.
    objective : {"accuracy", "balanced_accuracy"}, optional
        What to be good at. The default is accuracy, or balanced accuracy where a label is under 20%.
    regression : bool, default False
        Whether the label is a number. The objective is then R².
    random_state : int, RandomState or None, default 0
        The seed. The same seed and rows give the same model, in any order of the rows.

    Attributes
    ----------
    candidates_ : list of dict
        After a search, the figures of each candidate. The first is the one that was kept.
    thresholds_ : dict
        The fitted cut-offs.
    classes_ : ndarray
        0 and 1, of which 1 is the decision that helps the person. A regression has none.
    n_features_in_ : int
        The number of columns that `fit` was given.
    feature_names_in_ : ndarray
        Their names, if all are strings.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Reweight
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = Reweight(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    strength: float | None = None
    rules: Any = ()
    estimator: Any = field(default=None)
    input: Literal["frame", "numbers"] | None = None
    objective: str | None = None
    regression: bool = False
    random_state: int | np.random.RandomState | None = 0

    # With metadata routing on, the groups arrive with no call to `set_fit_request` or the like.
    __metadata_request__fit = __metadata_request__score = _WANTS_GROUPS
    __metadata_request__predict = __metadata_request__predict_proba = _WANTS_GROUPS

    @property
    def kind(self) -> DecisionKind:
        return DecisionKind.of(regression=self.regression)

    @property
    def rule_list(self) -> list[Rule]:
        return [self.rules] if isinstance(self.rules, Rule) else list(self.rules)

    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None, sample_weight: Any = None) -> Self:
        """Train the model, searching for the best that is likely to pass if there are rules.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (rows, features)
            The features: numbers, categories or dates, with any missing values. A table may be of pandas,
            Arrow or Polars.
        y : array of shape (rows,)
            Booleans or 0/1, with 1 the outcome that helps the person; or numbers, with `regression`.
        sensitive_features : DataFrame, Series or array, optional
            Each row's groups, named as in the rules. Only the methods for unlabelled data do without.
        sample_weight : array of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        self
            The fitted estimator.

        Warns
        -----
        UserWarning
            If there are no two groups large enough to even out. The model is then not mitigated.

        Examples
        --------
        >>> from fairness_lib.data.simulation import loans
        >>> from fairness_lib.mitigation import Reweight
        >>> rows = loans(rows=3000, historical=1)
        >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
        >>> Reweight(strength=1).fit(X, y, sensitive_features=sex)
        Reweight(strength=1)
        """
        if self.needs_groups and sensitive_features is None:
            raise InputError(f"{self.name} needs sensitive_features.")
        searching = self.needs_groups and bool(self.rule_list)
        if self.needs_groups and not searching and self.strength is None:
            raise InputError("give rules to search by, or a strength.")
        features = as_features(X)
        problem = problem_of(self, features, y, sensitive_features, sample_weight, baseline=searching)
        if self.needs_groups:
            warn_of_lone_groups(problem)
        mitigating = problem.has_groups or not self.needs_groups
        if searching:
            candidates = self.candidates(problem) if mitigating else [Candidate.baseline(problem)]
            self._keep(candidates[0].decider(), features.columns)
            self.candidates_ = [
                {**each.record(), "reason": message(each.barred) if each.barred else None}
                for each in candidates
            ]
            return self
        train: Train = problem.learner.fit
        if mitigating:
            problem = self.problems(problem)[0]
            train = self.trainer(problem, self.first_strength)
        self._keep(plain_decider(problem, train(problem.sample)), features.columns)
        return self

    def _keep(self, decider: Decider, columns: pd.Index | None) -> None:
        """Replace all that an earlier fit left. `columns` are those of X, in their order, where known."""
        for name in ("candidates_", "classes_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._decider, self._columns = decider, columns
        self.n_features_in_ = len(decider.schema.names if columns is None else columns)
        if columns is not None and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.asarray(columns, dtype=object)
        if decider.kind is DecisionKind.YES_OR_NO:
            self.classes_ = np.array([0, 1])

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Return each row's decision, or its prediction for a regression.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, features)
            The features that `fit` was given.
        sensitive_features : DataFrame, Series or array, optional
            Each row's groups. Only a model that decides by group needs them.

        Returns
        -------
        ndarray of shape (rows,)
            1 for a favourable decision and 0 otherwise, by the fitted cut-offs; or the predicted numbers.

        Examples
        --------
        >>> from fairness_lib.data.simulation import loans
        >>> from fairness_lib.mitigation import Reweight
        >>> rows = loans(rows=3000, historical=1)
        >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
        >>> model = Reweight(strength=1).fit(X, y, sensitive_features=sex)
        >>> sorted(set(model.predict(X).tolist()))
        [0, 1]
        """
        column = self.kind.pick(yes_or_no="favourable", numeric="prediction")
        return self._decide(X, sensitive_features, column)

    @available_if(lambda self: not self.regression)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Return each row's score, as the chances of the two labels. A regression has none.

        `predict` compares the score with the fitted cut-offs, which need not be 0.5.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, features)
            The features that `fit` was given.
        sensitive_features : DataFrame, Series or array, optional
            Each row's groups. Only a model that decides by group needs them.

        Returns
        -------
        ndarray of shape (rows, 2)
            One less the score, and the score of the favourable label.

        Examples
        --------
        >>> from fairness_lib.data.simulation import loans
        >>> from fairness_lib.mitigation import Reweight
        >>> rows = loans(rows=3000, historical=1)
        >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
        >>> model = Reweight(strength=1).fit(X, y, sensitive_features=sex)
        >>> model.predict_proba(X).shape
        (3000, 2)
        """
        scores = self._decide(X, sensitive_features, "score")
        return np.column_stack([1 - scores, scores])

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> float:
        """Return the accuracy of `predict`, or its R² for a regression. It says nothing of fairness.

        Examples
        --------
        >>> from fairness_lib.data.simulation import loans
        >>> from fairness_lib.mitigation import Reweight
        >>> rows = loans(rows=3000, historical=1)
        >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
        >>> Reweight(strength=1).fit(X, y, sensitive_features=sex).score(X, y) > 0.6
        True
        """
        predicted = self.predict(X, sensitive_features=sensitive_features)
        labels = as_labels(y, self.kind, len(predicted))
        measure = self.kind.pick(yes_or_no=accuracy_score, numeric=r2_score)
        return float(measure(labels, predicted, sample_weight=sample_weight))

    @property
    def thresholds_(self) -> Thresholds:
        check_is_fitted(self)
        return self._decider.thresholds

    def to_files(self) -> Files:
        """Return the fitted model as file names and contents, with no pickle."""
        check_is_fitted(self)
        return self._decider.to_files()

    @classmethod
    def from_files(cls, files: Files) -> Self:
        """Return an estimator that predicts as the one whose `to_files` gave these files."""
        decider = Decider.load(files)
        method = cls(regression=decider.kind.regression)
        method._keep(decider, None)
        return method

    def _decide(self, X: Any, sensitive_features: Any, column: str) -> Array:
        check_is_fitted(self)
        return decide(self._decider, self._named(X), sensitive_features)[column].to_numpy()

    def _named(self, X: Any) -> pd.DataFrame:
        """Return X under the names that `fit` saw. Where either has none, columns are matched by position."""
        features = as_features(X)
        if self._columns is None:
            return features
        if not isinstance(features.columns, pd.RangeIndex) and (
            hasattr(self, "feature_names_in_")
            or self._columns.astype(str).isin(features.columns.astype(str)).all()
        ):
            return features
        validate_data(self, features, reset=False, skip_check_array=True)
        return features.set_axis(self._columns, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = tags.target_tags.required = True
        if self.regression:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        return tags
