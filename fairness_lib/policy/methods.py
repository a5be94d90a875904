"""The catalog of mitigation methods: what each one needs, when it is tried, and who may use it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.training import AttributeUse
from fairness_lib.statements import Statement, statement

# What a diagnosis can point to: a source of bias, features that give the group away, or one such feature.
Sign = Literal["historical", "representation", "measurement", "aggregation", "leak", "lone proxy"]

_YES_OR_NO, _NUMERIC = DecisionKind.YES_OR_NO, DecisionKind.NUMERIC
_BOTH = (_YES_OR_NO, _NUMERIC)


@dataclass(frozen=True)
class MethodInfo:
    """What is known of a method without importing it.

    A rank is a place in an order, from 1; equal ranks keep the catalog's order. A method with no rank is left
    out of that order, so with the defaults it runs only where a policy names it.
    """

    # Its class in `mitigation.methods`, as "module.Class". A bare class is in a module named as the method.
    estimator: str
    # What it does to the baseline, as a phrase for the record of alternatives.
    change: str = ""
    kinds: tuple[DecisionKind, ...] = (_YES_OR_NO,)
    # The least `attribute_use` that allows it.
    use: AttributeUse = "training"
    # Whether it reads a person's group when deciding, so that the group must have been measured.
    reads_groups: bool = False
    # Whether it needs features that stand in for the attribute. It is then the plan where no group is known.
    needs_related: bool = False
    # Whether its decisions follow the policy's `monotone` features, as long as its learner does.
    keeps_monotone: bool = True
    # Its place in the plan of a policy that lists no methods; and whether it ends that plan under "audit",
    # or where a record of alternatives is sought.
    plan_rank: Mapping[DecisionKind, int] = field(default_factory=dict)
    planned_under_audit: bool = False
    planned_for_examiners: bool = False
    # Whether the plan comes to it only where the other methods leave a pass in doubt.
    in_reserve: bool = False
    # The source of bias that it answers. Where that is found, it is tried first; of two, the earlier entry.
    remedy_for: Sign | None = None
    # Its place in a diagnosis's advice when nothing speaks for one method, and its place for each sign.
    advice_rank: int | None = None
    suits: Mapping[Sign, int] = field(default_factory=dict)

    @property
    def class_name(self) -> str:
        return self.estimator.rpartition(".")[2]


METHODS: dict[str, MethodInfo] = {
    "threshold": MethodInfo(
        "thresholds.Threshold",
        "the same scores, with the cut-off tuned for the rules",
        use="audit",
        plan_rank={_YES_OR_NO: 1},
        advice_rank=1,
        suits={"measurement": 3, "aggregation": 3},
    ),
    "constrained": MethodInfo(
        "thresholds.Constrained",
        "retrained with a price on favouring each group",
        plan_rank={_YES_OR_NO: 2},
        advice_rank=3,
        suits={"measurement": 1, "aggregation": 1, "leak": 1},
    ),
    "resample": MethodInfo(
        "reweighting.Resample",
        "retrained on rows repeated or dropped to even the groups' outcomes",
        plan_rank={_YES_OR_NO: 3},
        in_reserve=True,
        advice_rank=4,
        suits={"historical": 3, "representation": 1},
    ),
    "reweight": MethodInfo(
        "reweighting.Reweight",
        "retrained on rows weighted to even the groups' outcomes",
        remedy_for="historical",
        advice_rank=2,
        suits={"historical": 1, "representation": 2},
    ),
    "relabel": MethodInfo(
        "reweighting.Relabel",
        "retrained with the least certain outcomes flipped",
        remedy_for="historical",
        advice_rank=7,
        suits={"historical": 2},
    ),
    "balance_groups": MethodInfo(
        "reweighting.BalanceGroups",
        "retrained with more weight on the scarce groups",
        _BOTH,
        remedy_for="representation",
    ),
    "drop_mismeasured": MethodInfo(
        "variants.DropMismeasured",
        "retrained with less of the features that are recorded differently",
        _BOTH,
        use="audit",
        remedy_for="measurement",
    ),
    "group_models": MethodInfo(
        "by_group.GroupModels",
        "retrained as a model for each group",
        _BOTH,
        use="decision",
        reads_groups=True,
        remedy_for="aggregation",
    ),
    "drop_proxies": MethodInfo(
        "variants.DropProxies",
        "retrained with less of the features that give the group away",
        _BOTH,
        use="audit",
        planned_under_audit=True,
        advice_rank=8,
        suits={"lone proxy": 1},
    ),
    "residualise": MethodInfo(
        "by_group.Residualise",
        "retrained with the group taken out of each feature",
        _BOTH,
        use="decision",
        reads_groups=True,
        keeps_monotone=False,
        plan_rank={_NUMERIC: 2},
    ),
    "penalty": MethodInfo(
        "networks.Penalty",
        "a network, penalised for differences between groups",
        _BOTH,
        plan_rank={_NUMERIC: 3},
        advice_rank=5,
        suits={"measurement": 2, "leak": 3},
    ),
    "adversarial": MethodInfo(
        "networks.Adversarial",
        "a network, trained so that the group cannot be told from it",
        _BOTH,
        plan_rank={_YES_OR_NO: 4, _NUMERIC: 4},
        in_reserve=True,
        advice_rank=6,
        suits={"aggregation": 2, "leak": 2},
    ),
    "inferred_threshold": MethodInfo(
        "thresholds.InferredThreshold",
        "the same scores, with cut-offs for groups inferred from the features",
        use="decision",
        keeps_monotone=False,
    ),
    "quantile": MethodInfo(
        "by_group.Quantile",
        "the same model, with each group's predictions moved together",
        (_NUMERIC,),
        use="decision",
        reads_groups=True,
        plan_rank={_NUMERIC: 1},
    ),
    "drop_feature": MethodInfo(
        "variants.DropFeature", "retrained", _BOTH, use="audit", planned_for_examiners=True
    ),
    "retune": MethodInfo("variants.Retune", "retrained", _BOTH, use="audit", planned_for_examiners=True),
    "related": MethodInfo(
        "without_groups.Related",
        "a network, penalised for following the stand-ins",
        _BOTH,
        use="audit",
        needs_related=True,
    ),
    "latent_groups": MethodInfo(
        "without_groups.LatentGroups", "a network that evens out clusters of people", _BOTH, use="audit"
    ),
    "arl": MethodInfo(
        "without_groups.ARL", "a network that weighs up the rows it predicts worst", _BOTH, use="audit"
    ),
}


def ranked(rank_of: Callable[[MethodInfo], int | None]) -> list[str]:
    """Return the names of the methods that have this rank, in its order."""
    ranks = {name: rank for name, info in METHODS.items() if (rank := rank_of(info)) is not None}
    return sorted(ranks, key=lambda name: ranks[name])


def remedies_for(source: Sign) -> list[str]:
    """Return the names of the methods that answer a source of bias, in the order to try them."""
    return [name for name, info in METHODS.items() if info.remedy_for == source]


def obstacle(method: str, policy: Policy) -> Statement | None:
    """Return why this policy cannot use a method of the catalog, or None if it can."""
    info = METHODS.get(method, MethodInfo(method))
    if policy.kind not in info.kinds:
        return statement("method_not_for_label", method=method, kind=policy.kind.value)
    if not policy.usable_in(info.use):
        return statement("method_needs_use", method=method, use=info.use)
    if info.reads_groups and not groups_are_measured(policy):
        return statement("method_needs_groups", method=method)
    if policy.model.monotone and not info.keeps_monotone:
        return statement("method_not_monotone", method=method)
    return None


def groups_are_measured(policy: Policy) -> bool:
    """Return whether the data records each person's group, for every attribute that a rule is by."""
    return all(policy.sensitive[name].measured for rule in policy.rule for name in rule.by)
