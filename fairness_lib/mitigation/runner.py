"""The stages of the search, with results in the form that a store keeps.

They train the baseline and the methods, and choose the one model or the one path that meets the test rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.tables.reading import Table
from fairness_lib.errors import InputError, is_transient
from fairness_lib.mitigation import method_class
from fairness_lib.mitigation.planning import (
    NO_GROUPS,
    failed_method,
    has_no_groups,
    second_method,
    tests_in_sequence,
    tries_for_each,
    without_model,
)
from fairness_lib.mitigation.search.candidate import (
    Candidate,
    compare_all,
    measurements,
    shared_rows,
    stored_candidates,
)
from fairness_lib.mitigation.search.fixed_sequence import SequencePlan, plan_for
from fairness_lib.mitigation.search.forecast import SURELY_PASSING
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.decider import Decider
from fairness_lib.models.scorer import expit
from fairness_lib.models.serialization import pack, unpack
from fairness_lib.models.training.baseline import (
    fit_baseline,
    fitted_scorer,
    make_learner,
    tuned_learner,
    tuning_of,
)
from fairness_lib.models.training.sample import Development, Validated
from fairness_lib.policy.methods import METHODS, groups_are_measured
from fairness_lib.policy.schema import Policy
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.records.output import Output
from fairness_lib.records.search import Assessment, Attempt, BaselineRecord, CandidateRecord, Choice
from fairness_lib.statements import Statement, statement

# Power is simulated for the paths of this many of the best methods.
FINALISTS = 3
# A mitigated model must beat the baseline by more than this share to be worth its complexity.
WORTHWHILE = 0.005
LIKELY = 0.9


def train(dataset: Dataset, policy: Policy) -> Output[BaselineRecord]:
    """Train the baseline. The output holds its tuning, its out-of-fold margins and its scorer.

    A fitted model is only scored, and the learner is tuned for its alternatives.
    """
    development = Development.of(dataset, policy)
    learner = tuned_learner(policy.model, policy.folder, development)
    if dataset.fitted:
        scorer, sample = fitted_scorer(dataset), development.sample
        trial = Validated(scorer.margin(sample.matrix, sample.groups), lambda: scorer)
        if not np.isfinite(trial.margins).all():
            raise InputError("the fitted model gives a score that is not a number, so no search can start.")
    else:
        trial = fit_baseline(development, learner)
    margins = pd.DataFrame({"margin 0": trial.margins})
    return Output({"tuning": tuning_of(learner)}, {"margins": margins}, pack({"scorer": trial.build()}))


@dataclass(frozen=True)
class Search:
    """The stages that follow the baseline, on one data set under one policy."""

    problem: Problem

    @classmethod
    def resume(cls, dataset: Dataset, policy: Policy, baseline: Output[BaselineRecord]) -> "Search":
        """Rebuild the search from the stored baseline, so that each stage can run in its own process."""
        development = Development.of(dataset, policy)
        learner = make_learner(policy.model, policy.folder, baseline.record["tuning"])
        return cls(Problem.of(dataset, policy, development, learner, _stored_trial(baseline)))

    def assess(self) -> Output[Assessment]:
        """Measure the baseline as a candidate, and forecast whether it will pass."""
        candidate = Candidate.baseline(self.problem)
        output = _output([candidate])
        record: Assessment = {
            **output.record,
            "audit": candidate.audit(),
            "likely": output.record["enough"],
            "objective": self.problem.objective.name,
        }
        return Output(record, output.tables, output.files)

    def attempt(self, method: str) -> Output[Attempt]:
        """Search with one method, and return its candidates and its best model."""
        if method_class(method).needs_groups and not self.problem.has_groups:
            return without_model(method, NO_GROUPS)
        return _output(_candidates(self.problem, method))

    def combine(self, first: Output[Attempt], method: str) -> Output[Attempt]:
        """Apply a second method on top of another's model, and return the best candidate."""
        problem = replace(self.problem, base=_stored_trial(first))
        if problem.rule_groupings and (model := Decider.load(first.files)).reads_groups:
            # A model has one grouping, so the second method must keep to the one that the first reads.
            by = list(model.grouping.attributes)
            problem = next(e for e in problem.with_one_grouping() if list(e.grouping.attributes) == by)
        output = _output(_candidates(problem, method)[:1])
        return _as_combination(output, _own(first)["method"])

    def diagnose(self, dataset: Dataset) -> Diagnosis:
        """Explain the baseline's disparity on the development rows."""
        from fairness_lib.diagnosis.development import diagnose_development

        problem = self.problem
        scorer, margins = problem.baseline.build(), problem.baseline.margins

        def score(frame: pd.DataFrame) -> Array:
            matrix = problem.sample.schema.encode(Table(frame, "the data"))
            found = scorer.margin(matrix, np.full(len(frame), -1))
            return problem.policy.kind.pick(yes_or_no=expit(found), numeric=found)

        outcomes = problem.sample.outcomes(margins, problem.baseline_cutoff)
        in_file_order = outcomes[np.argsort(problem.development.positions)] if problem.all_folds else None
        return diagnose_development(dataset, problem.policy, score=score, decisions=in_file_order)


@dataclass(frozen=True)
class Finalist:
    """A method's result, with the plan for testing along its path, if there is one."""

    output: Output[Attempt]
    plan: SequencePlan | None = None

    @property
    def power(self) -> float:
        """The simulated chance that the test along its path passes; 0 where none is aimed at."""
        return self.plan.power if self.plan else 0.0

    @property
    def worth(self) -> float:
        return self.plan.worth if self.plan else -np.inf

    @property
    def enough(self) -> bool:
        """Whether it needs no second method on top."""
        return self.output.record["enough"] or self.power >= LIKELY


def choose_among(
    search: Callable[[], Search], policy: Policy, assessed: Output[Assessment], tried: list[Output[Attempt]]
) -> Output[Choice]:
    """Return the best candidate's model and any path to test, with the reason why each won or lost.

    If the best is not good enough, two methods are combined first. `search` is called only if needed.
    """
    outputs: list[Output[Attempt]] = [assessed, *tried]
    usable = _publishable(tried)
    if has_no_groups(policy) or assessed.record["likely"]:
        best = Finalist(usable[0] if usable and has_no_groups(policy) else assessed)
    else:
        finalists = [Finalist(assessed), *_with_plans(search, policy, usable)]
        if not _best(finalists).enough and (combined := _combined(search, policy, usable)):
            outputs.append(combined)
            finalists += _with_plans(search, policy, _publishable([combined]))
        best = _best(finalists)
    winner, reason = _own(best.output), _why_chosen(policy, best, assessed, tried)

    def judged(record: CandidateRecord) -> CandidateRecord:
        why = reason if record is winner else record["reason"] or _why_lost(policy, record, winner)
        entry: CandidateRecord = {**record, "chosen": record is winner, "reason": why}
        entry.pop("merit", None)
        return entry

    choice: Choice = {
        "chosen": winner["method"],
        "reason": reason,
        "candidates": [judged(record) for output in outputs for record in output.record["candidates"]],
        "frontier": [point for output in outputs for point in output.record["frontier"]],
        "objective": assessed.record["objective"],
    }
    if has_no_groups(policy) or not any(output.files for output in tried):
        return Output(choice, files=best.output.files)
    stored = [each for output in outputs for each in stored_candidates(output)]
    choice["alternatives"] = compare_all(search().problem, stored, winner, reason)
    if best.plan is None:
        return Output(choice, files=best.output.files)
    tables = {**best.output.tables, "shared": pd.DataFrame({"shared": shared_rows(stored)})}
    return Output({**choice, "path": best.plan.frozen()}, tables, best.output.files)


def _as_combination(output: Output[Attempt], earlier: str) -> Output[Attempt]:
    """Return a method's result under the name that says it was applied on top of an earlier one."""
    [own] = output.record["candidates"]
    name = f"{earlier}+{own['method']}"
    record: Attempt = {
        **output.record,
        "candidates": [{**own, "method": name, "combines": [earlier, own["method"]]}],
        "frontier": [{**point, "method": name} for point in output.record["frontier"]],
    }
    return replace(output, record=record)


def _candidates(problem: Problem, name: str) -> list[Candidate]:
    policy = problem.policy
    options = policy.mitigation.options.get(name, {})
    method = method_class(name)(**options, regression=policy.kind.regression)
    return method.candidates(problem, tries_for_each(policy))


def _output(candidates: list[Candidate]) -> Output[Attempt]:
    """Return the candidates' records, with the model of the first, which is the method's own choice."""
    best = candidates[0]
    plotted = [each for each in candidates if each is best or each.strength is None]
    record: Attempt = {
        "candidates": [candidate.record() for candidate in candidates],
        "frontier": [point for each in plotted for point in each.frontier()],
        "enough": _is_good_enough(best),
    }
    return Output(record, {"margins": measurements(candidates)}, best.decider().to_files())


def _stored_trial(output: Output[BaselineRecord] | Output[Attempt]) -> Validated:
    """Return the trial that a stage's output holds. Its scorer is unpacked only when it is needed."""
    return Validated(
        output.tables["margins"]["margin 0"].to_numpy(float), cache(lambda: unpack(output.files)["scorer"])
    )


def _is_good_enough(candidate: Candidate) -> bool:
    """Return whether a candidate is likely enough to pass that the search need go no further.

    Where the test rows are few, it is enough to be nearly as likely to pass as a model with no gap at all.
    """
    forecast, outlook = candidate.forecast, candidate.outlook
    if candidate.barred or forecast.blocked or forecast.loses_too_much(outlook):
        return False
    ceiling = np.exp(forecast.of(candidate.margins, candidate.edges, level=True).passing)
    wanted = SURELY_PASSING - 0.02 - 2 * (1 - ceiling)
    return bool(np.exp(outlook.passing) >= wanted) and candidate.audit()["verdict"] == "pass"


def _own(output: Output[Attempt]) -> CandidateRecord:
    """Return a method's own choice among its candidates."""
    return output.record["candidates"][0]


def _publishable(outputs: list[Output[Attempt]]) -> list[Output[Attempt]]:
    return [output for output in outputs if _own(output)["publishable"]]


def _merit(output: Output[Attempt]) -> tuple[bool, float, str]:
    record = _own(output)
    merit = -1e300 if record["merit"] is None else record["merit"]
    bonus = WORTHWHILE if record["method"] == "baseline" else 0
    return record["publishable"], merit + bonus, record["method"]


def _with_plans(
    search: Callable[[], Search], policy: Policy, usable: list[Output[Attempt]]
) -> list[Finalist]:
    return [
        Finalist(output, plan_for(search().problem, output) if tests_in_sequence(policy) else None)
        for output in sorted(usable, key=_merit, reverse=True)[:FINALISTS]
    ]


def _best(finalists: list[Finalist]) -> Finalist:
    """Return the one whose simulated test is worth the most. If that aims at no pass, merit decides."""
    best = max(finalists, key=lambda each: each.worth)
    return best if best.power else max(finalists, key=lambda each: _merit(each.output))


def _combined(
    search: Callable[[], Search], policy: Policy, usable: list[Output[Attempt]]
) -> Output[Attempt] | None:
    """Apply a second method on top of the best retrained model, if the plan and the budget have one.

    A crash is a failed method, unless it may not recur.
    """
    trained = [output for output in usable if METHODS[_own(output)["method"]].retrains]
    if not trained:
        return None
    first = max(trained, key=_merit)
    earlier = _own(first)["method"]
    if (second := second_method(policy, earlier)) is None:
        return None
    try:
        combined = search().combine(first, second)
    except Exception as error:
        if is_transient(error):
            raise
        return _as_combination(failed_method(second, error), earlier)
    # At a blend of 0 the second method has added nothing.
    return None if _own(combined)["settings"].get("blend") == 0 else combined


def _why_chosen(
    policy: Policy, best: Finalist, assessed: Output[Assessment], tried: list[Output[Attempt]]
) -> Statement:
    if best.output is assessed and tried and all(_own(each)["reason"] == NO_GROUPS for each in tried):
        return NO_GROUPS
    if best.power:
        # The simulation takes estimated groups for known ones, so its power would then mislead.
        return statement("cheapest_path", power=best.power if groups_are_measured(policy) else None)
    if has_no_groups(policy):
        return statement("first_method_taken")
    chance = _own(best.output)["chance"] or 0
    if not tried:
        return statement("nothing_tried", chance=chance)
    if assessed.record["likely"]:
        return statement("baseline_stays", chance=chance)
    return statement("best_of_the_likely" if chance >= LIKELY else "best_of_the_unsure", chance=chance)


def _why_lost(policy: Policy, record: CandidateRecord, winner: CandidateRecord) -> Statement:
    """Say why a candidate lost, by the search's own figures. Both were measured."""
    if has_no_groups(policy):
        return statement("not_the_first_method")
    chance, best_chance = record["chance"] or 0, winner["chance"] or 0
    objective, best_objective = record["objective"] or 0, winner["objective"] or 0
    if chance < best_chance - 0.01 and objective >= best_objective:
        return statement("less_likely_to_pass", chance=chance, best=best_chance)
    if objective < best_objective:
        return statement("lower_objective", objective=objective, best=best_objective)
    return statement("no_better_than_baseline" if winner["method"] == "baseline" else "less_likely_within")
