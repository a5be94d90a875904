"""Ranks the methods' models, and says why each other candidate lost."""

from fairness_lib.mitigation.planning import MIN_GROUP_ROWS, has_no_groups, plan_methods
from fairness_lib.policy.allowed_methods import objection
from fairness_lib.policy.methods import METHODS, allows, ranked
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.records.search import Attempt, CandidateRecord
from fairness_lib.text import without_secrets

# A mitigated model must beat the baseline by more than this share to be worth its complexity.
WORTHWHILE = 0.005
LIKELY = 0.9
NO_GROUPS = f"No rule has two groups with {MIN_GROUP_ROWS} or more development rows, so nothing is mitigated."


def own_record(output: Output[Attempt]) -> CandidateRecord:
    return output.record["candidates"][0]


def by_merit(outputs: list[Output[Attempt]]) -> list[Output[Attempt]]:
    """Return the methods' results, the best first."""

    def merit(output: Output[Attempt]) -> tuple[bool, float, str]:
        record = own_record(output)
        found = -1e300 if record["merit"] is None else record["merit"]
        return record["publishable"], found + WORTHWHILE * (record["method"] == "baseline"), record["method"]

    return sorted(outputs, key=merit, reverse=True)


def pair_to_combine(policy: Policy, usable: list[Output[Attempt]]) -> tuple[Output[Attempt], str] | None:
    """Return the best retrained model and a planned method to apply on top of it, if there are both."""
    trained = [output for output in usable if METHODS[own_record(output)["method"]].retrains]
    planned = plan_methods(policy, None)
    if not trained or policy.mitigation.budget <= len(planned):
        return None
    first, use = by_merit(trained)[0], policy.mitigation.attribute_use
    for name in ranked(lambda info: info.combine_rank if allows(use, info.combine_use) else None):
        allowed = name in planned and not objection(name, use, policy.kind)
        # At a fixed strength a method is not blended, so it would only repeat its own model.
        allowed &= "strength" not in policy.mitigation.options.get(name, {})
        if allowed and name != own_record(first)["method"]:
            return first, name
    return None


def why_chosen(policy: Policy, winner: CandidateRecord, mitigated: bool, *, stays: bool) -> str:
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


def why_lost(policy: Policy, record: CandidateRecord, winner: CandidateRecord) -> str:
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
