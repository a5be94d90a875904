"""Plain variants of the baseline, as an examiner expects to see tried.

They aim at no rule, but models that are about as good can differ in their gaps.
"""

from dataclasses import replace

import numpy as np

from fairness_lib.errors import InputError
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.sample import Learner, Train
from fairness_lib.records.search import MethodSettings

# The best of several on a smaller fold owes too much to luck, so it is measured again on every fold.
SMALL_FOLD = 1000

DEPTHS = (1, 2, 3, 5, 7)
# A seed draws this share of the rows, since many learners have no other use for one.
DRAWN = 0.8


class Variants(Method):
    """Trains several plain variants of the baseline, each on four folds, and measures them on the fifth."""

    is_plain = True

    def variants(self, problem: Problem, most: int) -> list[tuple[MethodSettings, Train]]:
        """Return up to this many ways to train, each with what sets it apart."""
        raise NotImplementedError

    def search(self, problem: Problem, tries: int) -> list[Candidate]:
        development = problem.development
        forecast = Forecast(problem, np.flatnonzero(development.folds == 0))
        probes = [self.probe(forecast, train, settings=own) for own, train in self.variants(problem, tries)]
        if not probes:
            raise InputError("the policy leaves it nothing to vary.")
        probes.sort(key=lambda each: (each.candidate.vetted().barred is not None, -each.candidate.merit))
        best, *others = (each.candidate for each in probes)
        if problem.all_folds and len(forecast.positions) < SMALL_FOLD:
            best = self.measured_again(probes[0], all_folds=True)
        return [best, *others]


class Retune(Variants):
    """Train with other seeds and, for the default boosting, other depths, and keep the best.

    It needs `rules`, and has no strength.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Retune
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = Retune(rules=[Rule("demographic_parity", by=["sex"], max_gap=0.1)])
    >>> candidates = model.fit(X, y, sensitive_features=sex).candidates_
    >>> sorted({key for each in candidates for key in each["settings"]})
    ['depth', 'seed']
    """

    name = "retune"

    def variants(self, problem: Problem, most: int) -> list[tuple[MethodSettings, Train]]:
        learner = problem.learner
        found: list[tuple[MethodSettings, Train]] = []
        if isinstance(learner, Boosting):
            # A fitted baseline was not made by this learner, so the learner's own depth is a variant too.
            depths = [depth for depth in DEPTHS if depth != learner.depth or problem.policy.model.fitted]
            depths.sort(key=lambda depth: abs(depth - learner.depth))
            found += [
                ({"depth": depth}, replace(learner, depth=depth).fit) for depth in depths[: -(-most // 2)]
            ]
        seeds = range(problem.seed + 1, problem.seed + 1 + most - len(found))
        return found + [({"seed": seed}, _on_a_draw(learner, seed)) for seed in seeds]


def _on_a_draw(learner: Learner, seed: int) -> Train:
    return lambda rows: learner.fit(rows.take(np.random.default_rng(seed).random(len(rows)) < DRAWN))
