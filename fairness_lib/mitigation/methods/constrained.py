"""Cost-sensitive refits with a Lagrange multiplier for each group and rate (Agarwal et al. 2018)."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.methods._group_models import MOST_GROUPS, fit_guessers, with_label
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.solvers.smooth import best_offsets
from fairness_lib.models.cutoffs import group_chances
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.training.calibration import advantages
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.sample import Sample


@dataclass(eq=False, repr=False, kw_only=True)
class Constrained(Method):
    """Refit the model with a price on favouring each group, so that the rules hold.

    It needs `rules`, and ends in one deterministic model. The strength scales the prices, which are
    Lagrange multipliers. The reduction of Agarwal et al. finds them by dozens of refits. Here they are
    solved on a stand-in for the refit, a row's expected gain less its expected price, so one refit is
    usually enough.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Constrained
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = Constrained(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    name = "constrained"
    strongest = 3.0

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        # The prices belong to this problem, so they must not outlive it on the caller's estimator.
        priced = copy(self)
        priced._prices = _solve_prices(problem)
        return Method.search(priced, problem, tries)

    def trainer(self, problem: Problem, strength: float) -> Train:
        if not hasattr(self, "_prices"):
            raise InputError("constrained needs rules.")
        tn, fp, fn, tp = problem.objective.payoffs(problem.sample.label_rate)
        first, *others = (strength * prices for prices in self._prices)
        gains = [np.array([fp - tn, tp - fn]) - first, *(-prices for prices in others)]

        def train(sample: Sample) -> Scorer:
            own, labels = np.zeros(len(sample)), sample.labels.astype(np.intp)
            for table, division in zip(gains, sample.divisions(), strict=True):
                own += table[np.where(division.groups < len(table) - 1, division.groups, -1), labels]
            weights = sample.weights * np.maximum(np.abs(own), 1e-3 * np.abs(gains[0]).mean())
            return problem.learner.fit(replace(sample, labels=(own > 0).astype(float), weights=weights))

        return train


def _solve_prices(problem: Problem) -> list[Array]:
    """Return for each set of groups the price of a favourable decision, indexed [group, label].

    A table's last row is for unknown groups. A row pays the sum of its prices.
    """
    forecast = Forecast(problem, problem.base.measured)
    sample = forecast.sample
    tn, fp, fn, tp = forecast.payoffs
    gains = advantages(problem.base.margins[forecast.positions], sample, problem.objective) / sample.weights
    favourable = (gains - (fp - tn)) / (tp - fn + tn - fp)
    rates = np.array([[label in over for label in (0, 1)] for over in problem.conditioning], float)

    # These small models hardly overfit, and they only set a direction that out-of-fold scores then measure.
    def chances(division: Sample) -> Array:
        size = min(division.group_count, MOST_GROUPS)
        if problem.conditioning == [(0, 1)]:
            return group_chances(fit_guessers(division, size, problem.seed), sample.matrix)
        guessers = fit_guessers(with_label(division.labelled()), size, problem.seed)
        given = [group_chances(guessers, with_label(sample, label).matrix) for label in (0, 1)]
        joint = np.stack([given[0] * (1 - favourable)[:, None], given[1] * favourable[:, None]], -1)
        return (joint @ rates.T).reshape(len(sample), -1)

    parts = [chances(division) for division in problem.sample.divisions()]
    basis = np.column_stack([*parts, np.ones(len(sample))])
    solved = best_offsets(forecast, gains, basis, np.zeros(basis.shape[1]))
    *multipliers, common = np.split(solved, np.cumsum([part.shape[1] for part in parts]))
    first, *others = (np.vstack([own.reshape(-1, len(rates)) @ rates, np.zeros(2)]) for own in multipliers)
    return [first + common, *others]
