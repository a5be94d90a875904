"""Leaves out one feature at a time."""

from dataclasses import dataclass

from fairness_lib.mitigation.methods._proxies import proxy_strengths, strongest_first, without
from fairness_lib.mitigation.methods._variants import Variants
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import Train
from fairness_lib.records.search import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class DropFeature(Variants):
    """Train without one feature, for each of those that most give the group away, and keep the best.

    It needs `rules`, and has no strength. Features that the policy keeps, or calls legitimate, are not tried.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import DropFeature
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = DropFeature(rules=[Rule("demographic_parity", by=["sex"], max_gap=0.1)])
    >>> candidates = model.fit(X, y, sensitive_features=sex).candidates_
    >>> [len(each["settings"]["dropped"]) for each in candidates]
    [1, 1]
    """

    name = "drop_feature"

    def variants(self, problem: Problem, most: int) -> list[tuple[Settings, Train]]:
        names, positions = problem.sample.schema.names, strongest_first(proxy_strengths(problem))[:most]
        return [({"dropped": [names[at]]}, without(problem, [at])) for at in positions.tolist()]
