"""What every mitigation method is: a scikit-learn estimator that the pipeline can also search with."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.validation import check_is_fitted

from fairness_lib.arrays import Array, Document
from fairness_lib.errors import InputError
from fairness_lib.mitigation import sklearn_adapter
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.solvers.blend import SHARES, WHOLE, sweep
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.decider import Decider
from fairness_lib.models.scorer import Blend, expit
from fairness_lib.policy.rule import Rule
from fairness_lib.records.output import Files
from fairness_lib.training.development import LARGE, Train, Trial

MOST_TRIES = 3


@dataclass(eq=False, repr=False, kw_only=True)
class Method(BaseEstimator):
    """With `rules`, `fit` searches for the best model that is likely to pass them; or else give `strength`.

    `estimator` replaces the default boosting. Labels are 0/1, with 1 the outcome that helps the person.
    """

    strength: float | None = None
    rules: Any = ()
    estimator: Any = field(default=None)
    objective: str | None = None
    regression: bool = False
    random_state: int = 0

    name: ClassVar[str]
    # Where the search starts and must stop.
    first: ClassVar[float] = 1.0
    strongest: ClassVar[float] = 4.0
    # A method with a ladder tries those strengths, and its model is never blended with the baseline.
    ladder: ClassVar[tuple[float, ...]] = ()
    is_network: ClassVar[bool] = False
    needs_groups: ClassVar[bool] = True

    def trainer(self, problem: Problem, strength: float) -> Train:
        """How to train on any fold's rows. A method that trains nothing overrides `search` instead."""
        raise InputError(f"{self.name} has no strength. Give it rules.")

    def evidence(self, candidate: Candidate) -> Document:
        """Further figures for the record."""
        return {}

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        """Every candidate measured. Strengths are tried on one fold, and the best then on all."""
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
            train = self.trainer(problem, strength)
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
        others = [replace(probe[0], barred=barred) for probe in probes if probe[0] is not best]
        return [replace(final, settings=final.settings | self.evidence(final)), *others]

    def _finish(self, forecast: Forecast, trial: Trial, strength: float | None) -> Candidate:
        """Blending with the base model tunes the strength finely, at no cost in training."""
        base, rows = forecast.problem.base, forecast.positions
        blends = not self.ladder and self.strength is None
        swept = sweep(
            forecast, base.margins[rows], (trial.margins - base.margins)[rows], SHARES if blends else WHOLE
        )
        share, own = swept.share, trial
        if not np.isclose(share, 1):
            build = cache(lambda: Blend([base.build(), own.build()], [1 - share, share]))
            trial = Trial((1 - share) * base.margins + share * own.margins, build)
        cutoffs = Cutoffs(float(expit(np.array(swept.cutoff))))
        settings = {"blend": round(share, 3)} if blends else {}
        return Candidate(
            self.name, forecast, trial, cutoffs, swept.cutoff, swept.outlook, swept.others, strength, settings
        )

    def _next_strength(self, tried: list[Candidate]) -> float | None:
        last = tried[-1]
        assert last.strength is not None
        if self.ladder:
            return self.ladder[len(tried)] if len(tried) < len(self.ladder) else None
        share, assured = last.settings.get("blend", 1), np.exp(last.outlook.within) > 0.9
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
        rules = [self.rules] if isinstance(self.rules, Rule) else list(self.rules)
        if self.needs_groups and sensitive_features is None:
            raise InputError(f"{self.name} needs sensitive_features.")
        if self.needs_groups and not rules and self.strength is None:
            raise InputError("give rules to search by, or a strength.")
        searching = self.needs_groups and bool(rules)
        problem = sklearn_adapter.problem_of(
            self, X, y, sensitive_features, sample_weight, rules, baseline=searching
        )
        if searching:
            candidates = self.search(problem)
            self.candidates_ = [candidate.record() for candidate in candidates]
            self._decider = candidates[0].decider()
        else:
            train = self.trainer(problem, self.first if self.strength is None else self.strength)
            self._decider = sklearn_adapter.plain_decider(problem, train(problem.sample))
        self.classes_ = np.array([0, 1])
        return self

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Array:
        return self._decide(X, sensitive_features, "prediction" if self.regression else "favourable")

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Array:
        if self.regression:
            raise InputError("a regression has no probabilities. Use predict.")
        scores = self._decide(X, sensitive_features, "score")
        return np.column_stack([1 - scores, scores])

    @property
    def thresholds_(self) -> Document:
        return self._decider.thresholds

    def to_files(self) -> Files:
        """The fitted model as file names and contents, with no pickle."""
        check_is_fitted(self, "classes_")
        return self._decider.to_files()

    @classmethod
    def from_files(cls, files: Files) -> Self:
        decider = Decider.load(files)
        method = cls(regression=decider.regression)
        method._decider, method.classes_ = decider, np.array([0, 1])
        return method

    def _decide(self, X: Any, sensitive_features: Any, column: str) -> Array:
        check_is_fitted(self, "classes_")
        return sklearn_adapter.decide(self._decider, X, sensitive_features)[column].to_numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if self.regression:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        return tags
