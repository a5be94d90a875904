"""Says which policies are proved by a walk, since the search then aims differently."""

from fairness_lib.mitigation.planning import has_no_groups
from fairness_lib.policy.schema import Policy


def walks(policy: Policy) -> bool:
    """Return whether a mitigated model is proved by a walk.

    It needs sealed test rows and bounds. Neighbours, for individual fairness, cost too much for each step.
    """
    gate = policy.gate
    sealed = gate.walk and gate.evidence == "test" and gate.confidence is not None
    return sealed and not has_no_groups(policy) and not any(rule.info.needs_features for rule in policy.rule)
