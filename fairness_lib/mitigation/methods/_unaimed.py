"""What the methods share that aim at no known group, and so may widen the gap between real ones."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation import sklearn_adapter
from fairness_lib.mitigation.method import MOST_TRIES
from fairness_lib.mitigation.methods._without_groups import Unlabelled
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.decider import Decider
from fairness_lib.models.scorer import logit
from fairness_lib.policy.rule import Rule
from fairness_lib.records.audit import AuditRecord

# Two models that treat groups alike still differ by about this much in a gap or a ratio.
LEAST_WIDENING = 0.01


@dataclass(eq=False, repr=False, kw_only=True)
class Unaimed(Unlabelled):
    """A method that warns where it widens a gap, and where no groups are there to tell.

    A search puts the words in the candidate's settings, as `warning`.
    """

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        [found] = super().search(problem, tries)
        forecast, warning = found.forecast, self._caution()
        if problem.has_groups:
            before = forecast.audit(problem.baseline.margins[forecast.positions], problem.baseline_cutoff)
            warning = self._widening(forecast, before, found.audit(), "development rows")
        return [replace(found, settings={**found.settings, "warning": warning}) if warning else found]

    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None, sample_weight: Any = None) -> Self:
        """Train the model, as `Method.fit` does. `sensitive_features` only check it, and train nothing.

        Warns
        -----
        UserWarning
            If the gap on these rows is wider than an unmitigated model's, or there are no groups to tell.
        """
        super().fit(X, y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        if self.strength != 0 and (warning := self._checked(X, y, sensitive_features, sample_weight)):
            warnings.warn(warning, stacklevel=2)
        return self

    def _checked(self, X: Any, y: Any, groups: Any, weights: Any) -> str:
        """Return any warning about the fitted model, by the estimator's rules or else by parity."""
        if groups is None:
            return self._caution()
        rules = [self.rules] if isinstance(self.rules, Rule) else list(self.rules)
        features = sklearn_adapter.as_features(X)
        problem = sklearn_adapter.problem_of(self, features, y, groups, weights, rules, baseline=False)
        if not problem.has_groups:
            return self._caution()
        sample = problem.sample
        forecast = Forecast(problem, np.arange(len(sample)))

        def audit(model: Decider) -> AuditRecord:
            edges: Array | float = (
                logit(model.cutoffs.of(sample.matrix, sample.groups)) if model.cutoffs else 0.0
            )
            return forecast.audit(model.scorer.margin(sample.matrix, sample.groups), edges)

        plain = sklearn_adapter.plain_decider(problem, problem.learner.fit(sample))
        return self._widening(forecast, audit(plain), audit(self._decider), "training rows")

    def _caution(self) -> str:
        return (
            f"{self.name} aims at no known group, and can widen the gap between groups. None is recorded "
            "here, so that could not be checked. Record the groups of a sample before relying on it."
        )

    def _widening(self, forecast: Forecast, before: AuditRecord, after: AuditRecord, rows: str) -> str:
        """Return a sentence on the rules whose figure has worsened, or "" if none has."""
        moves = []
        for rule, old, new in zip(forecast.rules, before["rules"], after["rules"], strict=True):
            start, end = old["observed"], new["observed"]
            figure, worse = ("gap", 1) if rule.min_ratio is None else ("ratio", -1)
            if start is not None and end is not None and worse * (end - start) > LEAST_WIDENING:
                about = f"{rule.metric.replace('_', ' ')} by {' and '.join(rule.by)}"
                moves.append(f"the {figure} in {about} goes from {start:.3f} to {end:.3f}")
        if not moves:
            return ""
        return (
            f"{self.name} widens the gap: against the unmitigated model, on the {rows}, {'; '.join(moves)}."
        )
