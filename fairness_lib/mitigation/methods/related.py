"""With no group labels: keeps the score from following features that stand in for them (Zhao et al. 2022)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fairness_lib.errors import InputError
from fairness_lib.mitigation.methods._loss_terms import relative
from fairness_lib.mitigation.methods._without_groups import Unlabelled
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.network import HIDDEN, Network, Step, Term
from fairness_lib.models.training.sample import Sample


@dataclass(eq=False, repr=False, kw_only=True)
class Related(Unlabelled):
    """Train a torch model, with no group labels, whose score does not follow the group's stand-ins.

    It adds strength × the squared correlation of the score with each related feature to the loss. The
    strength is 0.3 unless given.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    related : tuple of str, default ()
        The features that stand in for the attribute. At least one is needed.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Related
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = Related(related=("income", "occupation"), strength=3).fit(X, y)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    name = "related"
    first = 0.3

    def trainer(self, problem: Problem, strength: float) -> Train:
        if not (positions := self.related_positions(problem)):
            raise InputError("name the features that stand in for the attribute, with related.")

        def make_term(design: Design, sample: Sample) -> Term:
            columns = [
                np.flatnonzero((design.source == at) & (design.role != Design.RAMP)) for at in positions
            ]

            def term(step: Step) -> Tensor:
                scores = relative(step)
                parts = (step.inputs[:, own] - step.inputs[:, own].mean(0) for own in columns)
                leaks = (
                    ((scores @ part / len(part)) ** 2).sum() / (part.var(0).max() + 1e-6) for part in parts
                )
                return strength * step.ramp * sum(leaks) / len(columns)  # type: ignore[return-value]

            return term

        return Network(problem.seed, HIDDEN, make_term).fit
