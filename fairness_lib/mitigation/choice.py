"""Chooses, on development rows, the one model or the one path that meets the test rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairness_lib.mitigation.planning import NO_GROUPS, has_no_groups, tests_in_sequence
from fairness_lib.mitigation.search.alternatives import Basis
from fairness_lib.mitigation.search.candidate import Measured
from fairness_lib.mitigation.search.fixed_sequence import MeasuredPath, SequencePlan, plan_for
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.search.scores import published
from fairness_lib.models.decider import Decider
from fairness_lib.models.path import CandidatePath
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import WalkRecord
from fairness_lib.records.output import Files, Output
from fairness_lib.records.search import Alternative, Assessment, Attempt, CandidateRecord, Choice
from fairness_lib.statements import Statement, Text, statement

# Power is simulated for the paths of this many of the best methods.
FINALISTS = 3
# A mitigated model must beat the baseline by more than this share to be worth its complexity.
WORTHWHILE = 0.005
# A pass is called likely from the first chance. Below the second, the methods in reserve are tried.
LIKELY, ENOUGH = 0.9, 0.7


@dataclass(frozen=True)
class Entrant:
    """A method's result, with its row in the record of alternatives and any plan for testing its path."""

    output: Output[Attempt]
    measured: Measured
    row: Alternative
    plan: SequencePlan | None = None

    @property
    def merit(self) -> tuple[float, str]:
        record = self.measured.record
        merit = -1e300 if record["merit"] is None else record["merit"]
        return merit + (WORTHWHILE if record["method"] == "baseline" else 0), record["method"]

    @property
    def power(self) -> float:
        """The simulated chance that the test along its path passes; 0 where none is aimed at."""
        return self.plan.power if self.plan else 0.0


def choose_among(
    pose: Callable[[], Problem], policy: Policy, assessed: Output[Assessment], tried: list[Output[Attempt]]
) -> Output[Choice]:
    """Return the best model and any path to test, with why each won or lost. `pose` is called if needed."""
    outputs: list[Output[Attempt]] = [assessed, *tried]
    measured = list(map(Measured.stored_in, outputs))
    candidates = [each for output in outputs for each in output.record["candidates"]]
    usable = [at for at, each in enumerate(measured) if at and each.record["publishable"]]
    objective = assessed.record["objective"]
    if has_no_groups(policy) and usable:
        first = usable[0]
        choice = _choice(candidates, measured[first].record, statement("first_method_taken"), objective)
        return Output(choice, files=_files(pose(), measured[first], outputs[first].files))
    if not any(each.files for each in tried):
        why = statement("nothing_tried", chance=measured[0].record["chance"] or 0)
        if tried and all(each.record["reason"] == NO_GROUPS for each in measured[1:]):
            why = NO_GROUPS
        elif not tried and assessed.record["blocked"]:
            why = statement("no_pass_possible")
        return Output(_choice(candidates, measured[0].record, why, objective), files=assessed.files)

    problem = pose()
    basis = Basis.shared_by(problem, measured)
    rows = basis.rows(measured)
    entrants = [Entrant(*each) for each in zip(outputs, measured, rows, strict=True)]
    best, why = _best(basis, entrants, baseline_is_likely=assessed.record["likely"])
    choice = _choice(candidates, best.measured.record, why, objective)
    choice["enough"] = (
        assessed.record["likely"] or (best.power or best.measured.record["chance"] or 0) >= ENOUGH
    )
    choice = _with_alternatives(choice, basis, rows, best.row, why)
    rivals = [each for each in rows if each is not best.row]

    def may_win(distance: float, offset: float) -> bool:
        assert best.plan is not None
        if not distance:
            return rows[0]["publishable"] and not any(basis.beats(each, rows[0]) for each in rows)
        return not basis.is_beaten(best.plan.path.candidate(distance, offset), rivals)

    if not (path := best.plan and best.plan.frozen(may_win)):
        return Output(choice, files=_files(problem, best.measured, best.output.files))
    tables = {**best.output.tables, "shared": pd.DataFrame({"row": basis.forecast.positions})}
    return Output({**choice, "path": path}, tables, best.output.files)


def finish(
    problem: Problem, choice: Output[Choice], baseline: Files, path: CandidatePath, tested: WalkRecord
) -> Output[Choice]:
    """Return the choice with the candidate at which the walk stopped as its model and its method's row."""
    record: Choice = {**choice.record, "walk": tested}
    del record["path"]
    basis = Basis(Forecast(problem, choice.tables["shared"]["row"].to_numpy()))
    rows, candidates = record["alternatives"]["models"], record["candidates"]
    if not (distance := tested["correction"]):
        why = statement("sequence_ended_at_baseline")
        return Output(_with_alternatives(record, basis, rows, rows[0], why), files=baseline)
    step, winner = path.record["corrections"].index(distance), next(e for e in candidates if e["chosen"])
    own = Measured.stored_in(Output({"candidates": [winner]}, choice.tables))
    stopped = MeasuredPath.of(problem, own).candidate(distance, path.record["offsets"][step])
    row = basis.row(stopped)
    rows = [row if each["chosen"] else each for each in rows]
    record = _with_alternatives(record, basis, rows, row, record["reason"])
    return Output(record, files=published(problem, stopped, path.model(step)).to_files())


def _best(basis: Basis, entrants: list[Entrant], *, baseline_is_likely: bool) -> tuple[Entrant, Statement]:
    """Return the winner among those that no other beats, and why.

    It is the one whose simulated test is worth the most. If that aims at no pass, merit decides.
    """
    baseline, problem = entrants[0], basis.forecast.problem
    unbeaten = [
        each
        for each in sorted(entrants, key=lambda each: each.merit, reverse=True)
        if each.row["publishable"] and not any(basis.beats(rival.row, each.row) for rival in entrants)
    ]
    if baseline_is_likely:
        if better := [each for each in unbeaten if basis.beats(each.row, baseline.row)]:
            return better[0], statement("beats_baseline")
        return baseline, statement("baseline_stays", chance=baseline.measured.record["chance"] or 0)
    finalists = unbeaten[:FINALISTS] or [baseline]
    if tests_in_sequence(problem.policy):
        finalists = [
            e if e is baseline else replace(e, plan=plan_for(problem, e.measured)) for e in finalists
        ]
    best = max(finalists, key=lambda each: each.plan.worth if each.plan else -np.inf)
    if best.power:
        return best, statement("cheapest_path", power=best.power)
    chance = finalists[0].measured.record["chance"] or 0
    return finalists[0], statement(
        "best_of_the_likely" if chance >= LIKELY else "best_of_the_unsure", chance=chance
    )


def _files(problem: Problem, candidate: Measured, files: Files) -> Files:
    model = Decider.load(files)
    return files if (final := published(problem, candidate, model)) is model else final.to_files()


def _choice(
    candidates: list[CandidateRecord], winner: CandidateRecord, why: Statement, objective: str
) -> Choice:
    def judged(record: CandidateRecord) -> CandidateRecord:
        reason = why if record is winner else record["reason"] or statement("not_the_first_method")
        entry: CandidateRecord = {**record, "chosen": record is winner, "reason": reason}
        entry.pop("merit", None)
        return entry

    return {
        "chosen": winner["method"],
        "reason": why,
        "candidates": list(map(judged, candidates)),
        "frontier": [
            {
                "method": e["method"],
                "strength": e["strength"],
                "objective": own,
                "gap": gap,
                "publishable": e["publishable"],
            }
            for e in candidates
            if (own := e["objective"]) is not None and (gap := e["gaps"][0]) is not None
        ],
        "objective": objective,
        "enough": False,
    }


def _with_alternatives(
    choice: Choice, basis: Basis, rows: list[Alternative], chosen: Alternative, why: Text
) -> Choice:
    """Return the choice of one of these rows. Each finished candidate takes its reason from its row."""
    record = basis.record(rows, chosen, why)
    # A method's finished candidate is its first.
    left = {each["method"]: each for each in record["models"]}
    candidates: list[CandidateRecord] = [
        {**each, "publishable": row["publishable"], "chosen": row["chosen"], "reason": row["reason"]}
        if (row := left.pop(each["method"], None))
        else each
        for each in choice["candidates"]
    ]
    return {
        **choice,
        "chosen": chosen["method"],
        "reason": why,
        "candidates": candidates,
        "alternatives": record,
    }
