"""What the methods share that only vary the baseline, as an examiner expects to see tried."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.errors import InputError
from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.records.search import Settings
from fairness_lib.training.development import LARGE, Train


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
        found = [
            replace(self._finish(forecast, development.on_first_fold(train, LARGE), None), settings=settings)
            for settings, train in self.variants(problem, tries)
        ]
        if not found:
            raise InputError("the policy leaves it nothing to vary.")
        return sorted(found, key=lambda each: (each.vetted().barred is not None, -each.merit))
