"""Drops the features that most give the group away, or shrinks their part in a linear model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._proxies import between_groups, proxy_strengths, strongest_first, without
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.linear import Linear
from fairness_lib.models.training.sample import Sample
from fairness_lib.records.search import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class DropProxies(Method):
    """Train without the features that most give the group away, or with their part shrunk.

    The strength, up to 1, is the share of all proxy strength that is dropped, or the force of shrinking.
    Features that the policy keeps, or calls legitimate, are neither dropped nor shrunk.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    how : {"drop", "shrink", "between"}, default "drop"
        "shrink" fits a linear model with an L2 penalty on the proxies' coefficients, and "between" with one
        on the variance of the groups' mean scores.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import DropProxies
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = DropProxies(strength=0.97).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    how: Literal["drop", "shrink", "between"] = "drop"

    name = "drop_proxies"
    first = 0.7
    ladder = (0.7, 0.4, 0.9, 0.97)

    def trainer(self, problem: Problem, strength: float) -> Train:
        if self.how == "drop":
            return without(problem, _dropped(problem, strength))
        if problem.policy.mitigation.attribute_use == "audit":
            raise ValueError('shrinking shapes the loss by group, so it needs attribute_use = "training".')
        force, strengths = 10 ** (4 * min(strength, 1.5) - 2), proxy_strengths(problem)

        def penalty(design: Design, values: Array, sample: Sample) -> Array:
            if self.how == "shrink":
                return np.diag(force * strengths[design.source] * values.var(0))
            deviations = between_groups(values, sample)
            return force * deviations.T @ deviations

        return Linear(penalty).fit

    def evidence(self, candidate: Candidate) -> Settings:
        problem = candidate.forecast.problem
        hidden = _dropped(problem, candidate.strength or 0) if self.how == "drop" else []
        return {"how": self.how, "dropped": [problem.sample.schema.names[position] for position in hidden]}


def _dropped(problem: Problem, strength: float) -> list[int]:
    strengths = proxy_strengths(problem)
    order = strongest_first(strengths)
    before = np.cumsum(strengths[order]) - strengths[order]
    return order[before < strength * strengths.sum()].tolist()
