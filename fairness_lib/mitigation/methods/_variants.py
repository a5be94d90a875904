"""What the methods share that only vary the baseline, as an examiner expects to see tried."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.errors import InputError
from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import LARGE, Train, Trial
from fairness_lib.records.search import Settings

# The best of several on a smaller fold owes too much to luck, so it is measured again on every fold.
SMALL_FOLD = 1000


@dataclass(eq=False, repr=False, kw_only=True)
class Variants(Method):
    """Trains several plain variants of the baseline, each on four folds, and measures them on the fifth."""

    is_plain = True

    def variants(self, problem: Problem, most: int) -> list[tuple[Settings, Train]]:
        """Return up to this many ways to train, each with what sets it apart."""
        raise NotImplementedError

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        development = problem.development
        forecast = Forecast(problem, np.flatnonzero(development.folds == 0))
        found: list[tuple[Candidate, Train, Trial]] = []
        for settings, train in self.variants(problem, tries):
            trial = development.on_first_fold(train, LARGE)
            found.append((replace(self._finish(forecast, trial, None), settings=settings), train, trial))
        if not found:
            raise InputError("the policy leaves it nothing to vary.")
        found.sort(key=lambda each: (each[0].vetted().barred is not None, -each[0].merit))
        (best, train, trial), *others = found
        if problem.all_folds and len(forecast.positions) < SMALL_FOLD:
            trial = development.cross_validate(train, trial)
            best = replace(
                self._finish(Forecast(problem, trial.measured), trial, None), settings=best.settings
            )
        return [best, *(each[0] for each in others)]
