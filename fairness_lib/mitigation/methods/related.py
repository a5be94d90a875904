"""With no group labels: keeps the score from following features that stand in for them (Zhao et al. 2022)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fairness_lib.errors import InputError
from fairness_lib.mitigation.methods._loss_terms import relative
from fairness_lib.mitigation.methods._without_groups import Unlabelled
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorers.dense import Design
from fairness_lib.training.development import Train
from fairness_lib.training.network import HIDDEN, Network, Step, Term
from fairness_lib.training.sample import Sample


@dataclass(eq=False, repr=False, kw_only=True)
class Related(Unlabelled):
    """Adds strength × the squared correlation of the score with each related feature to the loss."""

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
