"""What every mitigation method is: a scikit-learn estimator that the pipeline can also search with."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Literal, Self, assert_never

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.mitigation import sklearn_adapter
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import SHARES, Problem
from fairness_lib.mitigation.solvers.blend import WHOLE, sweep
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.decider import Decider
from fairness_lib.models.scorer import Blend, Scorer, expit
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.development import LARGE, Train, Trial
from fairness_lib.models.training.recalibration import fit_curve, recalibrated
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.records.model import Thresholds
from fairness_lib.records.output import Files
from fairness_lib.records.search import Settings

MOST_TRIES = 3
_WANTS_GROUPS = {"sensitive_features": True}


@dataclass(eq=False, repr=False, kw_only=True)
class Method(BaseEstimator):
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

    # With metadata routing on, the groups arrive with no call to `set_fit_request` and its kin.
    __metadata_request__fit = __metadata_request__score = _WANTS_GROUPS
    __metadata_request__predict = __metadata_request__predict_proba = _WANTS_GROUPS

    name: ClassVar[str]
    # Where the search starts and must stop.
    first: ClassVar[float] = 1.0
    strongest: ClassVar[float] = 4.0
    # A method with a ladder tries those strengths, and its model is never blended with the baseline.
    ladder: ClassVar[tuple[float, ...]] = ()
    is_network: ClassVar[bool] = False
    # Whether it only varies the baseline, with no aim at the rules. Its models are never blended either.
    is_plain: ClassVar[bool] = False
    needs_groups: ClassVar[bool] = True
    # Whether its model holds a setting for each group, and so can serve only one set of groups.
    sets_by_group: ClassVar[bool] = False

    @property
    def kind(self) -> DecisionKind:
        return DecisionKind.of(regression=self.regression)

    def trainer(self, problem: Problem, strength: float) -> Train:
        """Return the function that trains on any fold's rows at this strength.

        A method that trains nothing overrides `search` instead.
        """
        raise InputError(f"{self.name} has no strength. Give it rules.")

    def evidence(self, candidate: Candidate) -> Settings:
        """Return further figures for the record of the method's best candidate."""
        return {}

    def candidates(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        """Search on each set of groups that the method can serve, and return the best search's candidates."""
        searches = [[each.vetted() for each in self.search(own, tries)] for own in self._problems(problem)]
        best, *others = max(searches, key=lambda found: found[0].merit)
        return [best.recalibrated(), *others]

    def _problems(self, problem: Problem) -> list[Problem]:
        problems = problem.with_one_grouping() if self.sets_by_group else [problem]
        if not problems:
            raise InputError("the intersection of the rules' attributes is too thin for a setting by group.")
        return problems

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        """Return every candidate measured, the best first.

        Up to `tries` strengths are tried on one fold, and the best then on all.
        """
        development = problem.development
        large = len(problem.sample) > LARGE
        provisional = not self.is_network and (large or (problem.all_folds and problem.learner.stable))
        forecast = Forecast(
            problem,
            np.flatnonzero(development.folds == 0),
            len(problem.base.measured) if provisional else None,
        )
        probes: list[tuple[Candidate, Train, Trial]] = []
        strength: float | None = self.ladder[0] if self.ladder else self.first
        if self.strength is not None:
            strength, tries = self.strength, 1
        while strength is not None and len(probes) < tries:
            train = self._monotone_trainer(problem, strength)
            trial = development.on_first_fold(train, LARGE)
            probes.append((self._finish(forecast, trial, strength), train, trial))
            strength = self._next_strength([probe[0] for probe in probes])
        best, train, trial = max(probes, key=lambda probe: probe[0].merit)
        if provisional:
            trial = development.on_first_fold(train) if large else development.cross_validate(train, trial)
            final = self._finish(Forecast(problem, trial.measured), trial, best.strength)
        else:
            final = best
        barred = "A trial of strength, on one fold; another strength did better."
        others = [replace(probe[0], barred=barred, probe=True) for probe in probes if probe[0] is not best]
        return [replace(final, settings=final.settings | self.evidence(final)), *others]

    def _monotone_trainer(self, problem: Problem, strength: float) -> Train:
        """Return `trainer`. A network cannot be held monotone, so monotone trees then learn its margins."""
        train = self.trainer(problem, strength)
        if not (self.is_network and problem.sample.monotone):
            return train

        def imitate(sample: Sample) -> Scorer:
            margins = train(sample).margin(sample.matrix, sample.groups)
            pupil = Boosting(problem.seed, depth=5, trees=60)
            return pupil.fit(replace(sample, labels=margins, kind=DecisionKind.NUMERIC))

        return imitate

    def _finish(self, forecast: Forecast, trial: Trial, strength: float | None) -> Candidate:
        """Return the trial as a candidate, with its cut-off and its blend with the base model tuned.

        Blending tunes the strength finely, at no cost in training.
        """
        problem, rows = forecast.problem, forecast.positions
        base = problem.base
        if problem.reads_scores:
            trial = recalibrated(trial, fit_curve(trial.margins, problem.sample))
        blends = not (self.ladder or self.is_plain or problem.base_is_barred) and self.strength is None
        start, direction = base.margins[rows], (trial.margins - base.margins)[rows]
        shares = problem.blend_shares if blends else WHOLE
        allowed = [share for share in shares if forecast.keeps_auc(start + share * direction)]
        swept = sweep(forecast, start, direction, np.array(allowed) if allowed else shares)
        share, own = swept.share, trial
        if not np.isclose(share, 1):
            build = cache(lambda: Blend([base.build(), own.build()], [1 - share, share]))
            trial = Trial((1 - share) * base.margins + share * own.margins, build)
        cutoffs = Cutoffs(float(expit(np.array(swept.cutoff))))
        blend = round(share, 3) if blends else None
        return Candidate(
            self.name,
            forecast,
            trial,
            cutoffs,
            swept.cutoff,
            swept.outlook,
            swept.others,
            strength,
            blend=blend,
        )

    def _next_strength(self, tried: list[Candidate]) -> float | None:
        """Return the strength to try after these, or None to stop."""
        last = tried[-1]
        assert last.strength is not None
        if self.ladder:
            return self.ladder[len(tried)] if len(tried) < len(self.ladder) else None
        share, assured = 1 if last.blend is None else last.blend, np.exp(last.outlook.within) > 0.9
        if last.blend is not None:
            # As if the blend had the whole range that a free one has.
            share *= SHARES[-1] / last.forecast.problem.blend_shares[-1]
        if len(tried) == MOST_TRIES or (assured and (0.35 <= share <= 1.1 or share < 0.1)):
            return None
        strength = round(
            min(last.strength * (np.clip(share * 1.2, 0.3, 2) if assured else 2.5), self.strongest), 3
        )
        return (
            None
            if any(np.isclose(strength, each.strength or 0, rtol=0.1) for each in tried)
            else float(strength)
        )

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
        rules = [self.rules] if isinstance(self.rules, Rule) else list(self.rules)
        if self.needs_groups and sensitive_features is None:
            raise InputError(f"{self.name} needs sensitive_features.")
        if self.needs_groups and not rules and self.strength is None:
            raise InputError("give rules to search by, or a strength.")
        searching, features = self.needs_groups and bool(rules), sklearn_adapter.as_features(X)
        problem = sklearn_adapter.problem_of(
            self, features, y, sensitive_features, sample_weight, rules, baseline=searching
        )
        if self.needs_groups:
            sklearn_adapter.warn_of_lone_groups(problem)
        mitigating = problem.has_groups or not self.needs_groups
        if searching:
            candidates = self.candidates(problem) if mitigating else [Candidate.baseline(problem)]
            self._keep(candidates[0].decider(), features.columns)
            self.candidates_ = [candidate.record() for candidate in candidates]
            return self
        train: Train = problem.learner.fit
        if mitigating:
            problem = self._problems(problem)[0]
            train = self.trainer(problem, self.first if self.strength is None else self.strength)
        self._keep(sklearn_adapter.plain_decider(problem, train(problem.sample)), features.columns)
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
        return self._decide(
            X, sensitive_features, self.kind.pick(yes_or_no="favourable", numeric="prediction")
        )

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
        labels = sklearn_adapter.as_labels(y, self.kind, len(predicted))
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
        return sklearn_adapter.decide(self._decider, self._named(X), sensitive_features)[column].to_numpy()

    def _named(self, X: Any) -> pd.DataFrame:
        """Return X under the names that `fit` saw. Where either has none, columns are matched by position."""
        features = sklearn_adapter.as_features(X)
        if self._columns is None:
            return features
        if hasattr(self, "feature_names_in_"):
            by_position = isinstance(features.columns, pd.RangeIndex)
        else:
            known = self._columns.astype(str).isin(features.columns.astype(str)).all()
            by_position = isinstance(features.columns, pd.RangeIndex) or not known
        if not by_position:
            return features
        validate_data(self, features, reset=False, skip_check_array=True)
        return features.set_axis(self._columns, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = tags.target_tags.required = True
        match self.kind:
            case DecisionKind.YES_OR_NO:
                tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
            case DecisionKind.NUMERIC:
                tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            case other:
                assert_never(other)
        return tags
