"""Moves the cut-off, or gives each group its own."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.solvers.blend import WHOLE, sweep
from fairness_lib.mitigation.solvers.group_cutoffs import group_cutoffs
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.scorer import expit
from fairness_lib.policy.allowed_methods import groups_are_measured
from fairness_lib.policy.methods import REFERENCE


@dataclass(eq=False, repr=False, kw_only=True)
class Threshold(Method):
    """Keep the model, and move its cut-off or give each group its own.

    It needs `rules`, and has no strength. In a policy, groups get their own cut-offs only where
    `attribute_use` lets the attribute enter the decision.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    by_group : bool, default True
        Give each group a cut-off. `predict` then needs `sensitive_features`.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Threshold
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = Threshold(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X, sensitive_features=sex)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    by_group: bool = True

    name = "threshold"
    sets_by_group = True

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        if problem.objective.cutoff is not None:
            raise ValueError("the policy fixes the cut-off.")
        forecast = Forecast(problem, problem.base.measured)
        allowed = problem.policy.mitigation.attribute_use == "decision" and groups_are_measured(
            problem.policy
        )
        if allowed and self.by_group:
            return [group_cutoffs(forecast, self.name)]
        margins = problem.base.margins[forecast.positions]
        swept = sweep(forecast, margins, 0 * margins, WHOLE)
        cutoffs = Cutoffs(float(expit(np.array(swept.cutoff))))
        common = Candidate(
            self.name, forecast, problem.base, cutoffs, swept.cutoff, swept.outlook, swept.others
        )
        barred = (
            "A cut-off for each group is not allowed here. It is shown for reference, and is never published."
        )
        return [common, replace(group_cutoffs(forecast, REFERENCE), barred=barred)]
