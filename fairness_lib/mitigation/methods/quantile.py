"""Moves each group's predictions toward their Wasserstein barycentre (Chzhen et al. 2020)."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.solvers.blend import sweep
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.scorers.repairs import Transported, toward_barycentre
from fairness_lib.models.training.development import Train, Trial
from fairness_lib.models.training.sample import Sample

KNOTS = 100


@dataclass(eq=False, repr=False, kw_only=True)
class Quantile(Method):
    """Move each group's numeric predictions toward one common distribution.

    Strength 1 gives every group the same distribution. `predict` needs `sensitive_features`.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    regression : bool, default True
        This method is for a numeric label only.

    Examples
    --------
    >>> from fairness_lib.data.simulation import linear
    >>> from fairness_lib.mitigation import Quantile
    >>> rows = linear(rows=3000)
    >>> X, y, group = rows[["xa", "xz"]], rows["y"], rows["a"]
    >>> model = Quantile(strength=1).fit(X, y, sensitive_features=group)
    >>> predicted = model.predict(X, sensitive_features=group)
    >>> print(abs(predicted[group == 1].mean() - predicted[group == 0].mean()) < 0.1)
    True
    """

    regression: bool = True

    name = "quantile"
    sets_by_group = True

    def trainer(self, problem: Problem, strength: float) -> Train:
        def train(sample: Sample) -> Scorer:
            inner = problem.learner.fit(sample)
            own = inner.margin(sample.matrix, sample.groups)[:, None]
            return Transported(
                inner, toward_barycentre(own, sample.groups, sample.group_count, strength, KNOTS)
            )

        return train

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        base, forecast = problem.base, Forecast(problem, problem.base.measured)
        own, groups, size = (
            base.margins[forecast.positions, None],
            forecast.sample.groups,
            problem.sample.group_count,
        )
        moves = (toward_barycentre(own, groups, size, 1, KNOTS).apply(own, groups) - own)[:, 0]
        shares = np.linspace(0, 1, 26) if self.strength is None else np.array([self.strength])
        swept = sweep(forecast, own[:, 0], moves, shares)
        repair, margins = toward_barycentre(own, groups, size, swept.share, KNOTS), base.margins.copy()
        margins[forecast.positions] += swept.share * moves
        trial = Trial(margins, lambda: Transported(base.build(), repair))
        return [
            Candidate(self.name, forecast, trial, Cutoffs(0.5), 0.0, swept.outlook, swept.others, swept.share)
        ]
