"""Weights the training rows so that the label no longer depends on the group."""

from dataclasses import dataclass, replace

from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._cell_weights import cell_factors
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.training.development import Train


@dataclass(eq=False, repr=False, kw_only=True)
class Reweight(Method):
    """Strength 1 makes the label rates equal, and more goes beyond."""

    name = "reweight"
    first = 1.5

    def trainer(self, problem: Problem, strength: float) -> Train:
        return lambda rows: problem.learner.fit(
            replace(rows, weights=rows.weights * cell_factors(rows, strength))
        )
