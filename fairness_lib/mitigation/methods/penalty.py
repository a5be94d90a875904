"""A torch model whose loss also counts how much its scores differ by group."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._loss_terms import (
    conditions,
    group_deviations,
    inside,
    relative,
    summed_over_divisions,
)
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.network import HIDDEN, Network, Step


@dataclass(eq=False, repr=False, kw_only=True)
class Penalty(Method):
    """Train a torch model whose loss also counts how much its scores differ by group.

    The strength multiplies that term. `estimator` serves only as the baseline.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    how : {"variance", "covariance"}, default "variance"
        The term: the variance of the groups' mean scores, or the squared covariance of score and group.
    network : {"mlp", "linear"}, default "mlp"
        Two hidden layers, or none.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Penalty
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = Penalty(strength=2).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    how: Literal["variance", "covariance"] = "variance"
    network: Literal["mlp", "linear"] = "mlp"

    name = "penalty"
    first = 2.0
    strongest = 100.0
    is_network = True

    def trainer(self, problem: Problem, strength: float) -> Train:
        compared = conditions(problem)

        def term(size: int, step: Step) -> Tensor:
            scores, total = relative(step), torch.zeros((), device=step.scores.device)
            for over in compared:
                rows = torch.nonzero(inside(step, over))[:, 0]
                # The product of two halves' deviations has no noise in its mean, as a square would.
                (first, shares), (second, _) = (
                    group_deviations(scores[half], step.groups[half], step.weights[half], size)
                    for half in (rows[::2], rows[1::2])
                )
                # Roots of the shares keep a small group from being ignored.
                weights = 2 * shares**2 if self.how == "covariance" else shares.sqrt() / size**0.5
                total = total + (weights * first * second).sum()
            return strength * step.ramp * total

        summed = summed_over_divisions(problem, lambda size: partial(term, size))
        return Network(problem.seed, HIDDEN if self.network == "mlp" else (), lambda *_: summed).fit
