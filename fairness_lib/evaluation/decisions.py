"""A model's decisions on some rows of a data set, and their audit."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array, Document
from fairness_lib.audit.engine import audit_rows
from fairness_lib.audit.neighbours import nearest_neighbours
from fairness_lib.audit.rows import AuditRows
from fairness_lib.data.dataset import Dataset
from fairness_lib.models.decider import Decider
from fairness_lib.policy.schema import Policy


@dataclass(frozen=True)
class Decided:
    """`outcomes` are decisions, or predictions of a numeric target."""

    positions: Array
    outcomes: Array
    scores: Array | None = None
    flips: Array | None = None

    def among(self, keep: Array) -> "Decided":
        scores, flips = (None if part is None else part[keep] for part in (self.scores, self.flips))
        return Decided(self.positions[keep], self.outcomes[keep], scores, flips)

    def rows(self, dataset: Dataset, policy: Policy) -> AuditRows:
        """A number that is not finite counts as 0 here, and a guard refuses the model for it."""
        outcomes = _finite(self.outcomes) if policy.regression else self.outcomes.astype(bool)
        scores = None if self.scores is None else _finite(self.scores)
        rows = dataset.audit_rows(policy, self.positions)
        return replace(rows, outcomes=outcomes, scores=scores, flips=self.flips)

    def audit(self, dataset: Dataset, policy: Policy) -> Document:
        rows, rules = self.rows(dataset, policy), policy.rule
        if _judges_individuals(policy):
            hidden = [policy.column_of(name) for name in policy.sensitive]
            features = dataset.features.drop(columns=hidden, errors="ignore").iloc[self.positions]
            rows = replace(rows, neighbours=nearest_neighbours(features))
        return audit_rows(rows, rules, policy.gate.standard(), dataset.population(policy))


def decide(decider: Decider, dataset: Dataset, policy: Policy, positions: Array) -> Decided:
    """Through the code that `predict` uses."""
    table = dataset.inputs(positions)
    answers = decider.decide(table)
    if decider.regression:
        return Decided(positions, answers["prediction"].to_numpy(float))
    flips = decider.flips(table) if _judges_individuals(policy) else None
    return Decided(positions, answers["favourable"].to_numpy(bool), answers["score"].to_numpy(float), flips)


def _judges_individuals(policy: Policy) -> bool:
    return any(rule.metric == "individual" for rule in policy.rule)


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)
