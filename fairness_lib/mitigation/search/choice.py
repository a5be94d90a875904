"""Chooses the one model that meets the test rows, and says why each other candidate lost."""

from collections.abc import Callable
from typing import Protocol

from fairness_lib.errors import is_transient
from fairness_lib.mitigation.planning import MIN_GROUP_ROWS, has_no_groups, objection, plan_methods
from fairness_lib.policy.methods import METHODS, allows, ranked
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.records.search import Alternatives, Assessment, Attempt, CandidateRecord, Choice
from fairness_lib.text import without_secrets

# A mitigated model must beat the baseline by more than this share to be worth its complexity.
WORTHWHILE = 0.005
LIKELY = 0.9
NO_GROUPS = f"No rule has two groups with {MIN_GROUP_ROWS} or more development rows, so nothing is mitigated."


class Combiner(Protocol):
    """What the choice needs of a search: to apply a method on top of another, and to compare them all."""

    def combine(self, first: Output[Attempt], method: str) -> Output[Attempt]: ...

    def compare(self, outputs: list[Output[Attempt]], winner: CandidateRecord, why: str) -> Alternatives: ...


def choose_among(
    search: Callable[[], Combiner], policy: Policy, assessed: Output[Assessment], tried: list[Output[Attempt]]
) -> Output[Choice]:
    """Return the best candidate's model, with the reason why each candidate won or lost.

    If the best is not good enough, two methods are combined first. A combination that crashes is recorded
    as a failed method, unless the error may not happen on another try. `search` is called only if needed.
    """
    outputs: list[Output[Attempt]] = [assessed, *tried]
    usable = [output for output in tried if _own(output)["publishable"]]
    if has_no_groups(policy):
        best = usable[0] if usable else assessed
    elif assessed.record["likely"]:
        best = assessed
    else:
        best = _best([assessed, *usable])
        if not best.record["enough"] and (pair := _pair(policy, usable)):
            try:
                combined = search().combine(*pair)
                # At a blend of 0 the second method has added nothing.
                outputs += [combined] if _own(combined)["settings"].get("blend") != 0 else []
            except Exception as error:
                if is_transient(error):
                    raise
                outputs.append(failed_method(f"{_own(pair[0])['method']}+{pair[1]}", error))
            best = _best([output for output in outputs if output.files])
    winner = _own(best)
    reason = _why_chosen(policy, winner, bool(tried), stays=assessed.record["likely"])
    if best is assessed and {_own(each)["reason"] for each in tried} == {NO_GROUPS}:
        reason = NO_GROUPS

    def judged(record: CandidateRecord) -> CandidateRecord:
        why = reason if record is winner else _why_lost(policy, record, winner)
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
    if any(output.files for output in tried) and not has_no_groups(policy):
        choice["alternatives"] = search().compare(outputs, winner, reason)
    return Output(choice, files=best.files)


def _own(output: Output[Attempt]) -> CandidateRecord:
    return output.record["candidates"][0]


def _best(outputs: list[Output[Attempt]]) -> Output[Attempt]:
    def merit(output: Output[Attempt]) -> tuple[bool, float, str]:
        record = _own(output)
        found = -1e300 if record["merit"] is None else record["merit"]
        return record["publishable"], found + WORTHWHILE * (record["method"] == "baseline"), record["method"]

    return max(outputs, key=merit)


def _pair(policy: Policy, usable: list[Output[Attempt]]) -> tuple[Output[Attempt], str] | None:
    """Return the best retrained model and a planned method to apply on top of it, if there are both."""
    trained = [output for output in usable if METHODS[_own(output)["method"]].retrains]
    planned = plan_methods(policy, None)
    if not trained or policy.mitigation.budget <= len(planned):
        return None
    first, use = _best(trained), policy.mitigation.attribute_use
    for name in ranked(lambda info: info.combine_rank if allows(use, info.combine_use) else None):
        allowed = name in planned and not objection(name, use, policy.kind)
        # At a fixed strength a method is not blended, so it would only repeat its own model.
        allowed &= "strength" not in policy.mitigation.options.get(name, {})
        if allowed and name != _own(first)["method"]:
            return first, name
    return None


def _why_chosen(policy: Policy, winner: CandidateRecord, mitigated: bool, *, stays: bool) -> str:
    if has_no_groups(policy):
        return "No group is recorded, so nothing could be measured. This is the first method that ran."
    assert winner["chance"] is not None
    chance = f"Its chance of passing was forecast at {winner['chance']:.0%}."
    if not mitigated:
        return f"No mitigation was tried. {chance}"
    if stays:
        return f"The baseline is likely to pass, so it stays. The others were tried for the record. {chance}"
    if winner["chance"] >= LIKELY:
        return f"It has the best objective among the candidates likely to pass. {chance}"
    return f"No useful candidate is sure to pass. This one best weighs the objective against that. {chance}"


def _why_lost(policy: Policy, record: CandidateRecord, winner: CandidateRecord) -> str:
    if record["reason"]:
        return record["reason"]
    if has_no_groups(policy):
        return "With no groups to measure, the policy's first method is taken."
    chance, objective = _figures(record)
    best_chance, best_objective = _figures(winner)
    if chance < best_chance - 0.01 and objective >= best_objective:
        return f"Less likely to pass: {chance:.0%} against {best_chance:.0%}."
    if objective < best_objective:
        return f"A lower objective: {objective:.4f} against {best_objective:.4f}."
    return (
        "No better than the baseline by a useful margin."
        if winner["method"] == "baseline"
        else "Less likely to be within the rules."
    )


def _figures(record: CandidateRecord) -> tuple[float, float]:
    """Return the chance and the objective of a candidate that was measured."""
    assert record["chance"] is not None
    assert record["objective"] is not None
    return record["chance"], record["objective"]


def failed_method(method: str, error: BaseException | str) -> Output[Attempt]:
    """Return the result of a method that could not be fitted."""
    cause = without_secrets(str(error) or type(error).__name__)[:300]
    return without_model(method, f"It could not be fitted: {cause}")


def without_model(method: str, reason: str) -> Output[Attempt]:
    """Return the result of a method that gave no model: one candidate, with no figures."""
    record: CandidateRecord = {
        "method": method,
        "strength": None,
        "objective": None,
        "accuracy": None,
        "selection_rate": None,
        "verdict": None,
        "rows": None,
        "chance": None,
        "merit": None,
        "settings": {},
        "gaps": [],
        "publishable": False,
        "chosen": False,
        "reason": reason,
    }
    return Output({"candidates": [record], "frontier": []})
