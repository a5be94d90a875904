"""Whether a policy can use a mitigation method, and if not, why."""

from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.methods import METHODS, MethodInfo, allows
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.training import AttributeUse


def objection(method: str, use: AttributeUse, kind: DecisionKind) -> str | None:
    """Return why a method cannot serve under this `attribute_use` and kind of decision, or None if it can."""
    info = METHODS.get(method, MethodInfo(method))
    if kind not in info.kinds:
        return f"{method} does not handle a {kind.value} label."
    if not allows(use, info.use):
        return f'{method} needs attribute_use = "{info.use}".'
    return None


def obstacle(method: str, policy: Policy) -> str | None:
    """Return why this policy cannot use a method of the catalog, or None if it can."""
    info = METHODS[method]
    if problem := objection(method, policy.mitigation.attribute_use, policy.kind):
        return problem
    if info.reads_groups and not groups_are_measured(policy):
        return f"{method} needs each person's group, which the data lacks."
    if policy.model.monotone and not info.keeps_monotone:
        return f"{method} cannot keep to model.monotone. Leave it out of [mitigation]."
    return None


def groups_are_measured(policy: Policy) -> bool:
    """Return whether the data records each person's group, for every attribute that a rule is by."""
    return all(policy.sensitive[name].measured for rule in policy.rule for name in rule.by)
