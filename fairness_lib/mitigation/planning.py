"""Which methods a policy allows, and which to try. Imports no model library, so a cached run stays quick."""

from dataclasses import dataclass, fields

from fairness_lib.arrays import Document
from fairness_lib.errors import InputError, suggestion
from fairness_lib.mitigation import METHODS, method_class
from fairness_lib.policy.schema import Policy

_REACH = ("audit", "training", "decision")


@dataclass(frozen=True)
class Scope:
    """The least `attribute_use` that a method needs, and the kinds of label that it handles."""

    use: str = "training"
    labels: bool = True
    numbers: bool = False


SCOPES = {
    "threshold": Scope("audit"),
    "drop_proxies": Scope("audit", numbers=True),
    "residualise": Scope("decision", numbers=True),
    "penalty": Scope(numbers=True),
    "adversarial": Scope(numbers=True),
    "inferred_threshold": Scope("decision"),
    "quantile": Scope("decision", labels=False, numbers=True),
    "related": Scope("audit", numbers=True),
    "latent_groups": Scope("audit", numbers=True),
    "arl": Scope("audit", numbers=True),
}
# These read a person's group when deciding, so it must have been measured.
_READ_GROUPS = ("residualise", "quantile")
_FOR_LABELS = ("threshold", "constrained", "resample", "adversarial")
_FOR_NUMBERS = ("quantile", "residualise", "penalty", "adversarial")
_SET_BY_POLICY = ("rules", "estimator", "objective", "regression", "random_state")


def objection(method: str, use: str, *, regression: bool) -> str | None:
    scope = SCOPES.get(method, Scope())
    if not (scope.numbers if regression else scope.labels):
        return f"{method} does not handle a {'numeric' if regression else 'yes-or-no'} label."
    if _REACH.index(use) < _REACH.index(scope.use):
        return f'{method} needs attribute_use = "{scope.use}".'
    return None


def require_fit(method: str, use: str, *, regression: bool) -> None:
    if problem := objection(method, use, regression=regression):
        raise InputError(problem)


def groups_are_measured(policy: Policy) -> bool:
    return all(policy.sensitive[name].measured for rule in policy.rule for name in rule.by)


def has_no_groups(policy: Policy) -> bool:
    return all(policy.sensitive[name].related for rule in policy.rule for name in rule.by)


def check_trainable(policy: Policy) -> None:
    mitigation = policy.mitigation
    for name in (*(mitigation.methods or ()), *mitigation.options):
        if name not in METHODS:
            raise InputError(f"mitigation: unknown method {name!r}. {suggestion(name, METHODS)}")
        require_fit(name, mitigation.attribute_use, regression=policy.regression)
        if name in _READ_GROUPS and not groups_are_measured(policy):
            raise InputError(f"{name} needs each person's group, which the data lacks.")
        if name == "related" and not any(each.related for each in policy.sensitive.values()):
            raise InputError(
                "the related method needs an attribute with related = [features] under [sensitive]."
            )
    for name, options in mitigation.options.items():
        _check_options(name, options)
    if policy.model.estimator:
        from fairness_lib.training.custom_estimator import build_estimator, require_usable

        require_usable(build_estimator(policy.model, policy.folder), regression=policy.regression)


def _check_options(name: str, options: Document) -> None:
    from pydantic import TypeAdapter, ValidationError

    known: Document = {
        each.name: each.type for each in fields(method_class(name)) if each.name not in _SET_BY_POLICY
    }
    for key, value in options.items():
        if key not in known:
            raise InputError(f"mitigation.options.{name}: unknown key {key!r}. {suggestion(key, known)}")
        try:
            TypeAdapter(known[key]).validate_python(value)
        except ValidationError as error:
            raise InputError(f"mitigation.options.{name}.{key}: {error.errors()[0]['msg']}") from None
        if key == "strength" and (isinstance(value, str | bool) or not 0 <= value < 1e6):
            raise InputError(f"mitigation.options.{name}.strength must be a number from 0 up.")


def plan_methods(policy: Policy, diagnosis: Document | None) -> list[str]:
    """The policy's own list, or else one method of each stage, in the order that the diagnosis suggests."""
    mitigation = policy.mitigation
    if mitigation.methods is not None:
        return list(dict.fromkeys(mitigation.methods))[: mitigation.budget]
    if has_no_groups(policy):
        return ["related"]
    usual = [*(_FOR_NUMBERS if policy.regression else _FOR_LABELS), *mitigation.options]
    usual += ["drop_proxies"] if mitigation.attribute_use == "audit" else []
    allowed = [
        name
        for name in dict.fromkeys(usual)
        if not objection(name, mitigation.attribute_use, regression=policy.regression)
        and (groups_are_measured(policy) or name not in _READ_GROUPS)
    ]
    advised = (diagnosis or {}).get("methods", [])
    return sorted(allowed, key=lambda name: advised.index(name) if name in advised else -1)[
        : mitigation.budget
    ]


def tries_for_each(policy: Policy) -> int:
    """The budget counts the strengths trained; a share is kept for combining methods."""
    return max(policy.mitigation.budget // (len(plan_methods(policy, None)) + 1), 1)
