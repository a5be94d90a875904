"""What the methods share that work with no group labels, and so have no gap to tune by."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.errors import InputError, suggestion
from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.calibration import best_cutoff
from fairness_lib.text import match_key


@dataclass(eq=False, repr=False, kw_only=True)
class Unlabelled(Method):
    """A method that trains once, at one strength, and never sees a group.

    `related` names the features that stand in for the attribute; in a policy, [sensitive] does.
    """

    related: tuple[str, ...] = ()

    is_network = True
    needs_groups = False

    def related_positions(self, problem: Problem) -> list[int]:
        listed = self.related or [name for each in problem.policy.sensitive.values() for name in each.related]
        names = problem.sample.schema.names
        keys = list(map(match_key, names))
        for name in listed:
            if match_key(name) not in keys:
                raise InputError(f"related names {name!r}, which is no feature. {suggestion(name, names)}")
        return sorted({keys.index(match_key(name)) for name in listed})

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        strength = self.first if self.strength is None else self.strength
        trial = problem.development.on_first_fold(self.trainer(problem, strength))
        forecast = Forecast(problem, trial.measured)
        margins = trial.margins[forecast.positions]
        edge = best_cutoff(margins, forecast.sample, problem.objective)
        cutoffs = Cutoffs(float(expit(np.array(edge))))
        return [
            Candidate(
                self.name, forecast, trial, cutoffs, edge, forecast.of(margins, edge), strength=strength
            )
        ]
