"""Weights the training rows so that the label no longer depends on the group."""

from dataclasses import dataclass, replace

from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._cell_weights import cell_factors
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import Train


@dataclass(eq=False, repr=False, kw_only=True)
class Reweight(Method):
    """Train on rows that are weighted so that the label no longer depends on the group.

    Strength 1 makes the label rates equal, and more goes beyond.

    `Method` documents the parameters that all methods share.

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

    name = "reweight"
    first = 1.5

    def trainer(self, problem: Problem, strength: float) -> Train:
        return lambda rows: problem.learner.fit(
            replace(rows, weights=rows.weights * cell_factors(rows, strength))
        )
