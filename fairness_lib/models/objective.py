"""What a model is meant to be good at. Higher is better, and it is a mean over rows, so models pair up."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.rates import divide
from fairness_lib.data.dataset import Dataset
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.training import Costs

# Under this share, the most accurate model gives nearly everyone the same decision.
RARE_LABEL = 0.2


@dataclass(frozen=True)
class Objective:
    """The measure that models are compared by, with any selection rate or cut-off that the policy fixes."""

    name: str
    costs: Costs | None = None
    selection_rate: float | None = None
    cutoff: float | None = None
    # Whether every model must select the share that a fitted model does at its own cut-off.
    follows_baseline: bool = False
    # As `cutoff` or `selection_rate`, whichever is set, for the levels between the worst and the best.
    lower: tuple[float, ...] = ()

    @classmethod
    def of(cls, policy: Policy, dataset: Dataset) -> "Objective":
        if policy.kind.regression:
            return cls("r2")
        model, rate = policy.model, dataset.targets["label"].iloc[dataset.studied].mean()
        usual = "balanced_accuracy" if min(rate, 1 - rate) < RARE_LABEL else "accuracy"
        name = "negative_cost" if model.costs else model.objective or usual
        own_scale = model.made_elsewhere and model.cutoff is not None
        rates, cutoffs = model.selection_rate or (), () if own_scale else model.cutoff or ()
        best_rate, best_cutoff = (own[-1] if own else None for own in (rates, cutoffs))
        return cls(name, model.costs, best_rate, best_cutoff, own_scale, (rates or cutoffs)[:-1])

    def beside(self, reached: Array, weights: Array | None, steps: int = 1) -> "Objective":
        """Return the objective of models that compete with a baseline, whose rows got so far."""
        if not self.follows_baseline:
            return self
        *lower, best = (float(np.average(reached > step, weights=weights)) for step in range(steps))
        return replace(self, selection_rate=best, lower=tuple(lower))

    def gains(self, outcomes: Array, labels: Array, weights: Array | None = None) -> Array:
        """Return each row's part in the objective, which is their mean. A row with no label has none."""
        known = ~np.isnan(labels := labels.astype(float))
        weights = known * (1.0 if weights is None else weights)
        labels, weights = np.where(known, labels, 0), divide(weights, weights.mean())
        mean = float(np.mean(weights * labels))
        if self.name == "r2":
            return weights * (1 - (outcomes - labels) ** 2 / (np.mean(weights * (labels - mean) ** 2) or 1))
        return weights * self.payoffs(mean)[2 * labels.astype(np.intp) + np.asarray(outcomes, np.intp)]

    def payoffs(self, label_rate: float) -> Array:
        """The gain of a true negative, a false positive, a false negative and a true positive."""
        if self.costs:
            return -np.array([0, self.costs.false_positive, self.costs.false_negative, 0])
        if self.name == "balanced_accuracy" and 0 < label_rate < 1:
            return np.array([0.5 / (1 - label_rate), 0, 0, 0.5 / label_rate])
        return np.array([1.0, 0, 0, 1])

    def constant(self, labels: Array, weights: Array | None = None) -> float:
        """Return the objective of a model that knows nothing: under a fixed selection rate, a lottery."""
        if self.name == "r2":
            return 0.0
        none, everyone = (float(self.gains(np.full(len(labels), d), labels, weights).mean()) for d in (0, 1))
        rate = self.selection_rate
        return max(none, everyone) if rate is None else (1 - rate) * none + rate * everyone
