"""Which methods to try, and the record of one that gave no model.

It imports no model library, so a cached run stays quick.
"""

from dataclasses import fields
from typing import get_type_hints

from pydantic import TypeAdapter, ValidationError

from fairness_lib.errors import InputError, suggestion
from fairness_lib.mitigation import method_class
from fairness_lib.mitigation.messages import message
from fairness_lib.policy.methods import METHODS, allows, obstacle, ranked
from fairness_lib.policy.schema import Policy
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.records.output import Output
from fairness_lib.records.search import Attempt, CandidateRecord, MethodSettings
from fairness_lib.statements import Statement, statement
from fairness_lib.text import without_secrets

# A group with fewer development rows takes no part in mitigation.
MIN_GROUP_ROWS = 20
# From here on a method costs many seconds, and the search is precise enough to need fewer of them.
MANY_ROWS = 20_000
NO_GROUPS = statement("no_groups_to_mitigate", rows=MIN_GROUP_ROWS)
_SET_BY_POLICY = ("rules", "estimator", "input", "objective", "regression", "random_state")


def has_no_groups(policy: Policy) -> bool:
    """Return whether the rules' attributes are known only by stand-ins, so that no gap can be measured."""
    return all(policy.sensitive[name].related for rule in policy.rule for name in rule.by)


def seeks_alternatives(policy: Policy) -> bool:
    """Return whether a search runs even where the baseline would pass, and also tries plain variants of it.

    An examiner asks for that of a lender's own model, and under an adverse impact rule.
    """
    return policy.model.made_elsewhere or any(rule.one_sided for rule in policy.rule)


def check_trainable(policy: Policy) -> None:
    """Raise an InputError if the policy names a method, an option or an estimator that it cannot use."""
    mitigation = policy.mitigation
    for name in (*(mitigation.methods or ()), *mitigation.options):
        if name not in METHODS:
            raise InputError(f"mitigation: unknown method {name!r}. {suggestion(name, METHODS)}")
        if why := obstacle(name, policy):
            raise InputError(message(why))
        if METHODS[name].needs_related and not any(each.related for each in policy.sensitive.values()):
            raise InputError(
                f"the {name} method needs an attribute with related = [features] under [sensitive]."
            )
    for name, options in mitigation.options.items():
        _check_options(name, options)
    if policy.model.estimator:
        from fairness_lib.models.training.custom_estimator import build_estimator, require_usable

        require_usable(build_estimator(policy.model, policy.folder), policy.kind)


def plan_methods(policy: Policy, diagnosis: Diagnosis | None) -> list[str]:
    """Return the methods to try, in order and within the budget.

    That is the policy's own list. Or else it is the remedy for each source of bias that the diagnosis
    found, and then one method of each stage, in the order that it suggests.
    """
    mitigation = policy.mitigation
    if mitigation.methods is not None:
        return list(dict.fromkeys(mitigation.methods))[: mitigation.budget]
    if has_no_groups(policy):
        return [name for name, info in METHODS.items() if info.needs_related][: mitigation.budget]
    usual = _usual_methods(policy, diagnosis["methods"] if diagnosis else [])
    return _with_remedies(policy, usual, diagnosis) if diagnosis else usual[: mitigation.budget]


def second_method(policy: Policy, first: str) -> str | None:
    """Return the planned method to apply on top of this one's model, if the budget has room for it."""
    mitigation, planned = policy.mitigation, plan_methods(policy, None)
    if mitigation.budget <= len(planned):
        return None
    use = mitigation.attribute_use
    for name in ranked(lambda info: info.combine_rank if allows(use, info.combine_use) else None):
        # At a fixed strength a method is not blended, so it would only repeat its own model.
        blends = "strength" not in mitigation.options.get(name, {})
        if name in planned and name != first and blends and not obstacle(name, policy):
            return name
    return None


def tries_for_each(policy: Policy) -> int:
    """Return how many strengths each method may train. A share of the budget is kept for combining.

    A method runs without the diagnosis, so the shares are those of the usual plan.
    """
    return max(policy.mitigation.budget // (len(plan_methods(policy, None)) + 1), 1)


def tests_in_sequence(policy: Policy) -> bool:
    """Return whether a mitigated model is proved by a fixed-sequence test along a path from the baseline.

    It needs sealed test rows and bounds. Neighbours, for individual fairness, cost too much for each step.
    """
    gate = policy.gate
    sealed = gate.walk and gate.evidence == "test" and gate.confidence is not None
    return sealed and not has_no_groups(policy) and not any(rule.info.needs_features for rule in policy.rule)


def failed_method(method: str, error: BaseException | str) -> Output[Attempt]:
    """Return the result of a method that could not be fitted."""
    cause = without_secrets(str(error) or type(error).__name__)[:300]
    return without_model(method, statement("method_failed", cause=cause))


def without_model(method: str, reason: Statement) -> Output[Attempt]:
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


def _check_options(name: str, options: MethodSettings) -> None:
    method = method_class(name)
    types = get_type_hints(method, include_extras=True)
    known = {each.name: types[each.name] for each in fields(method) if each.name not in _SET_BY_POLICY}
    for key, value in options.items():
        if key not in known:
            raise InputError(f"mitigation.options.{name}: unknown key {key!r}. {suggestion(key, known)}")
        try:
            TypeAdapter(known[key]).validate_python(value)
        except ValidationError as error:
            raise InputError(f"mitigation.options.{name}.{key}: {error.errors()[0]['msg']}") from None
        if key == "strength" and (
            isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e6
        ):
            raise InputError(f"mitigation.options.{name}.strength must be a number from 0 up.")


def _usual_methods(policy: Policy, advised: list[str]) -> list[str]:
    """Return the methods that the policy allows and tries where no source of bias calls for another."""
    mitigation = policy.mitigation
    usual = [*ranked(lambda info: info.plan_rank.get(policy.kind)), *mitigation.options]
    if mitigation.attribute_use == "audit":
        usual += [name for name, info in METHODS.items() if info.planned_under_audit]
    if seeks_alternatives(policy):
        usual += [name for name, info in METHODS.items() if info.planned_for_examiners]
    allowed = [name for name in dict.fromkeys(usual) if not obstacle(name, policy)]
    allowed.sort(key=lambda name: advised.index(name) if name in advised else -1)
    # The plain variants are there for the record, so a small budget goes to the others.
    return sorted(allowed, key=lambda name: METHODS[name].planned_for_examiners)


def _with_remedies(policy: Policy, usual: list[str], diagnosis: Diagnosis) -> list[str]:
    """Return the plan with the remedies at its head, in the places of the methods that give way.

    Each source's first remedy is always tried. Any other method that may give way needs one of the usual
    plan's places, and on many rows gets none.
    """
    mitigation = policy.mitigation
    remedies = [each["methods"] for each in diagnosis.get("remedies", []) if each["methods"]]
    if not remedies:
        return usual[: mitigation.budget]
    firsts, seconds = [each[0] for each in remedies], [name for each in remedies for name in each[1:]]
    spare = [
        name
        for name in ranked(lambda info: info.plan_rank.get(policy.kind))
        if name in usual and policy.kind in METHODS[name].gives_way and name not in mitigation.options
    ]
    needed = list(dict.fromkeys([*firsts, *(name for name in usual if name not in spare)]))
    wanted = list(dict.fromkeys([*needed, *seconds, *spare]))
    places = max(len(needed), len(usual)) if diagnosis["rows"] < MANY_ROWS else len(needed)
    kept = wanted[: min(places, mitigation.budget)]
    return [name for name in dict.fromkeys([*firsts, *seconds, *usual]) if name in kept]
