"""Chooses the one model that meets the test rows, and says why each other candidate lost."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from fairness_lib.arrays import Document
from fairness_lib.mitigation.planning import has_no_groups, objection, plan_methods
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.text import without_secrets

if TYPE_CHECKING:
    from fairness_lib.mitigation.candidates import Search

# Their result lies in the cut-offs, so nothing can be built on their scores.
_CUTOFFS_ONLY = ("baseline", "threshold", "inferred_threshold")
_FINISHERS = ("threshold", "quantile", "constrained", "penalty", "resample", "reweight", "adversarial")
# A mitigated model must beat the baseline by more than this share to be worth its complexity.
WORTHWHILE = 0.005
LIKELY = 0.9


def choose_among(
    search: Callable[[], "Search"], policy: Policy, assessed: Output, tried: list[Output]
) -> Output:
    outputs = [assessed, *tried]
    usable = [output for output in tried if output.files]
    if has_no_groups(policy):
        best = usable[0] if usable else assessed
    else:
        best = _best([assessed, *usable])
        if not best.record["enough"] and (pair := _pair(policy, usable)):
            try:
                combined = search().combine(*pair)
                # At a blend of 0 the second method has added nothing.
                outputs += [combined] if _own(combined)["settings"].get("blend") != 0 else []
            except (ValueError, ArithmeticError) as error:
                outputs.append(failed_method(f"{_own(pair[0])['method']}+{pair[1]}", error))
            best = _best([output for output in outputs if output.files])
    winner = _own(best)
    reason = _why_chosen(policy, winner, bool(tried))
    records = [
        record
        | {
            "chosen": record is winner,
            "reason": reason if record is winner else _why_lost(policy, record, winner),
        }
        for output in outputs
        for record in output.record["candidates"]
    ]
    document = {
        "chosen": winner["method"],
        "reason": reason,
        "candidates": [{key: value for key, value in record.items() if key != "merit"} for record in records],
        "frontier": [point for output in outputs for point in output.record["frontier"]],
        "objective": assessed.record["objective"],
    }
    return Output(document, files=best.files)


def _own(output: Output) -> Document:
    return output.record["candidates"][0]


def _best(outputs: list[Output]) -> Output:
    def merit(output: Output) -> tuple[float, str]:
        record = _own(output)
        found = -1e300 if record["merit"] is None else record["merit"]
        return found + WORTHWHILE * (record["method"] == "baseline"), record["method"]

    return max(outputs, key=merit)


def _pair(policy: Policy, usable: list[Output]) -> tuple[Output, str] | None:
    """The best retrained model, and an allowed method of another stage."""
    trained = [output for output in usable if _own(output)["method"] not in (*_CUTOFFS_ONLY, "quantile")]
    planned = plan_methods(policy, None)
    if not trained or policy.mitigation.budget <= len(planned):
        return None
    first, use = _best(trained), policy.mitigation.attribute_use
    for name in _FINISHERS:
        allowed = name in planned and not objection(name, use, regression=policy.regression)
        # At a fixed strength a method is not blended, so it would only repeat its own model.
        allowed &= "strength" not in policy.mitigation.options.get(name, {})
        # One common cut-off has already been tuned for every candidate.
        if allowed and name != _own(first)["method"] and (name != "threshold" or use == "decision"):
            return first, name
    return None


def _why_chosen(policy: Policy, winner: Document, mitigated: bool) -> str:
    if has_no_groups(policy):
        return "No group is recorded, so nothing could be measured. This is the first method that ran."
    chance = f"Its chance of passing was forecast at {winner['chance']:.0%}."
    if not mitigated:
        return f"No mitigation was tried. {chance}"
    if winner["chance"] >= LIKELY:
        return f"It has the best objective among the candidates likely to pass. {chance}"
    return f"No useful candidate is sure to pass. This one best weighs the objective against that. {chance}"


def _why_lost(policy: Policy, record: Document, winner: Document) -> str:
    if record["reason"]:
        return record["reason"]
    if has_no_groups(policy):
        return "With no groups to measure, the policy's first method is taken."
    if record["chance"] < winner["chance"] - 0.01 and record["objective"] >= winner["objective"]:
        return f"Less likely to pass: {record['chance']:.0%} against {winner['chance']:.0%}."
    if record["objective"] < winner["objective"]:
        return f"A lower objective: {record['objective']:.4f} against {winner['objective']:.4f}."
    return (
        "No better than the baseline by a useful margin."
        if winner["method"] == "baseline"
        else "Less likely to be within the rules."
    )


def failed_method(method: str, error: BaseException | str) -> Output:
    figures = dict.fromkeys(
        ["strength", "objective", "accuracy", "selection_rate", "verdict", "rows", "chance", "merit"]
    )
    reason = f"It could not be fitted: {without_secrets(str(error) or type(error).__name__)[:300]}"
    record: Document = {
        "method": method,
        **figures,
        "settings": {},
        "gaps": [],
        "publishable": False,
        "chosen": False,
    }
    return Output({"candidates": [record | {"reason": reason}], "frontier": []})
