"""Cut-offs for each group, where the group is inferred from the features."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.methods._group_models import MOST_GROUPS, fit_guessers
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.solvers.blend import sweep
from fairness_lib.mitigation.solvers.smooth import best_offsets
from fairness_lib.models.cutoffs import Cutoffs, group_chances
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.calibration import best_cutoff


@dataclass(eq=False, repr=False, kw_only=True)
class InferredThreshold(Method):
    """Keep the model, and give each person a cut-off by the group that their features suggest.

    It needs `rules`, and has no strength. `predict` needs no sensitive column, yet the group enters the
    decision.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import InferredThreshold
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = InferredThreshold(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    name = "inferred_threshold"
    sets_by_group = True

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        if problem.objective.cutoff is not None:
            raise ValueError("the policy fixes the cut-off.")
        development, size = problem.development, min(problem.sample.group_count, MOST_GROUPS)
        forecast = Forecast(problem, problem.base.measured)
        folds, chances = development.folds[forecast.positions], np.zeros((len(forecast.positions), size))
        for fold in np.unique(folds):
            guessers = fit_guessers(development.without(fold), size, problem.seed)
            chances[folds == fold] = group_chances(guessers, forecast.sample.matrix[folds == fold])
        if problem.all_folds:
            guessers = fit_guessers(problem.sample, size, problem.seed)
        margins = problem.base.margins[forecast.positions]
        common = best_cutoff(margins, forecast.sample, problem.objective)
        moves = best_offsets(forecast, margins - common, chances, np.zeros(size))
        swept = sweep(forecast, margins, -chances @ moves)
        edges = swept.cutoff + swept.share * moves
        cutoffs = Cutoffs(
            float(expit(np.array(swept.cutoff))), dict(enumerate(expit(edges).tolist())), guessers
        )
        return [
            Candidate(
                self.name, forecast, problem.base, cutoffs, chances @ edges, swept.outlook, swept.others
            )
        ]
