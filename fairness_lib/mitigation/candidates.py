"""Runs the baseline and the methods on a data set, with results in the form that a store keeps."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, Document
from fairness_lib.data.dataset import Dataset
from fairness_lib.mitigation import method_class
from fairness_lib.mitigation.planning import tries_for_each
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import LIKELY, Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.scorer import expit
from fairness_lib.models.serialization import pack, unpack
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.tables.reading import Table
from fairness_lib.training.baseline import fit_baseline, make_learner, tuned_learner, tuning_of
from fairness_lib.training.development import Development, Trial


def train(dataset: Dataset, policy: Policy) -> Output:
    development = Development.of(dataset, policy.regression)
    learner = tuned_learner(policy.model, policy.folder, development)
    trial = fit_baseline(development, learner)
    return Output({"tuning": tuning_of(learner)}, _margins(trial), pack({"scorer": trial.build()}))


def stored_trial(output: Output) -> Trial:
    return Trial(
        output.tables["margins"]["margin"].to_numpy(float), cache(lambda: unpack(output.files)["scorer"])
    )


def _margins(trial: Trial) -> dict[str, pd.DataFrame]:
    return {"margins": pd.DataFrame({"margin": trial.margins})}


def is_good_enough(candidate: Candidate) -> bool:
    """Likely to pass; or, where the test rows are few, nearly as likely as a model with no gap at all."""
    forecast, outlook = candidate.forecast, candidate.outlook
    if forecast.blocked or forecast.loses_too_much(outlook):
        return False
    ceiling = np.exp(forecast.of(candidate.margins, candidate.edges, level=True).passing)
    wanted = LIKELY - 0.02 - 2 * (1 - ceiling)
    return bool(np.exp(outlook.passing) >= wanted) and candidate.audit()["verdict"] == "pass"


@dataclass(frozen=True)
class Search:
    problem: Problem

    @classmethod
    def resume(cls, dataset: Dataset, policy: Policy, baseline: Output) -> "Search":
        development = Development.of(dataset, policy.regression)
        learner = make_learner(policy.model, policy.folder, baseline.record["tuning"])
        return cls(Problem.of(dataset, policy, development, learner, stored_trial(baseline)))

    def assess(self) -> Output:
        problem = self.problem
        forecast, edge = Forecast(problem, problem.baseline.measured), problem.baseline_cutoff
        outlook = forecast.of(problem.baseline.margins[forecast.positions], edge)
        cutoffs = Cutoffs(problem.objective.cutoff or float(expit(np.array(edge))))
        candidate = Candidate("baseline", forecast, problem.baseline, cutoffs, edge, outlook)
        output = self._output([candidate])
        more = {
            "audit": candidate.audit(),
            "likely": output.record["enough"],
            "objective": problem.objective.name,
        }
        return replace(output, record=output.record | more)

    def attempt(self, method: str) -> Output:
        return self._output(self._candidates(self.problem, method))

    def combine(self, first: Output, method: str) -> Output:
        """Applies a second method on top of another's model."""
        earlier = first.record["candidates"][0]["method"]
        best = self._candidates(replace(self.problem, base=stored_trial(first)), method)[0]
        return self._output([replace(best, method=f"{earlier}+{method}")])

    def diagnose(self, dataset: Dataset) -> Document:
        from fairness_lib.diagnosis.development import diagnose_development

        problem, regression = self.problem, self.problem.policy.regression
        scorer, margins = problem.baseline.build(), problem.baseline.margins

        def score(frame: pd.DataFrame) -> Array:
            matrix = problem.sample.schema.encode(Table(frame, "the data"))
            found = scorer.margin(matrix, np.full(len(frame), -1))
            return found if regression else expit(found)

        outcomes = margins if regression else margins >= problem.baseline_cutoff
        in_file_order = outcomes[np.argsort(problem.development.positions)] if problem.all_folds else None
        return diagnose_development(dataset, problem.policy, score=score, decisions=in_file_order)

    @staticmethod
    def _candidates(problem: Problem, name: str) -> list[Candidate]:
        policy = problem.policy
        method = method_class(name)(**policy.mitigation.options.get(name, {}), regression=policy.regression)
        if method.needs_groups and problem.sample.group_count < 2:
            raise ValueError("fewer than two groups have enough development rows.")
        return method.search(problem, tries_for_each(policy))

    @staticmethod
    def _output(candidates: list[Candidate]) -> Output:
        """The first candidate is the method's own choice, and its model is kept."""
        best = candidates[0]
        document = {
            "candidates": [candidate.record() for candidate in candidates],
            "frontier": [
                point
                for each in candidates
                if each is best or each.strength is None
                for point in each.frontier()
            ],
            "enough": is_good_enough(best),
        }
        return Output(document, _margins(best.trial), best.decider().to_files())
