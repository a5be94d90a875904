"""Chooses, on development rows, the one model or the one path that meets the test rows, and says why."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from fairness_lib.errors import is_transient
from fairness_lib.mitigation.planning import (
    NO_GROUPS,
    failed_method,
    has_no_groups,
    second_method,
    tests_in_sequence,
)
from fairness_lib.mitigation.runner import Search, as_combination
from fairness_lib.mitigation.search.alternatives import compare_all, shared_rows, stored_candidates
from fairness_lib.mitigation.search.fixed_sequence import SequencePlan, plan_for
from fairness_lib.policy.methods import METHODS, groups_are_measured
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.records.search import Assessment, Attempt, CandidateRecord, Choice
from fairness_lib.statements import Statement, statement

# Power is simulated for the paths of this many of the best methods.
FINALISTS = 3
# A mitigated model must beat the baseline by more than this share to be worth its complexity.
WORTHWHILE = 0.005
LIKELY = 0.9


@dataclass(frozen=True)
class Finalist:
    output: Output[Attempt]
    plan: SequencePlan | None = None

    @property
    def power(self) -> float:
        """The simulated chance that the test along its path passes; 0 where none is aimed at."""
        return self.plan.power if self.plan else 0.0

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
    worths = [(each.plan.worth, each) for each in finalists if each.plan and each.plan.worth is not None]
    if worths and (best := max(worths, key=lambda pair: pair[0])[1]).power:
        return best
    return max(finalists, key=lambda each: _merit(each.output))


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
        return as_combination(failed_method(second, error), earlier)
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
