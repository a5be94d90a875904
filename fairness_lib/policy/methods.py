"""The catalog of mitigation methods: what each one needs, and when it is tried.

A method's name in a policy is the name of its module in `mitigation.methods`. That module says how it trains.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.training import AttributeUse

# What a diagnosis can point to: a source of bias, features that give the group away, or one such feature.
Sign = Literal["historical", "representation", "measurement", "aggregation", "leak", "lone proxy"]

# What stands for a method where a cut-off for each group is shown, though the policy bars it.
REFERENCE = "group_cutoffs_for_reference"

_YES_OR_NO, _NUMERIC = DecisionKind.YES_OR_NO, DecisionKind.NUMERIC
_BOTH = (_YES_OR_NO, _NUMERIC)


@dataclass(frozen=True)
class MethodInfo:
    """What is known of a method without importing it.

    A rank is a place in an order, from 1; equal ranks keep the catalog's order. A method with no rank is left
    out of that order, so with the defaults it runs only where a policy names it.
    """

    class_name: str
    # What it does to the baseline, for the record of alternatives.
    change: str = ""
    kinds: tuple[DecisionKind, ...] = (_YES_OR_NO,)
    # The least `attribute_use` that allows it.
    use: AttributeUse = "training"
    # Whether it reads a person's group when deciding, so that the group must have been measured.
    reads_groups: bool = False
    # Whether it needs features that stand in for the attribute. It is then the plan where no group is known.
    needs_related: bool = False
    # Whether it trains a model, and does not just adjust cut-offs or output. Only then can another follow it.
    retrains: bool = True
    # Whether its decisions follow the policy's `monotone` features, as long as its learner does.
    keeps_monotone: bool = True
    # Its place in the plan of a policy that lists no methods; and whether it ends that plan under "audit",
    # or where a record of alternatives is sought.
    plan_rank: Mapping[DecisionKind, int] = field(default_factory=dict)
    planned_under_audit: bool = False
    planned_for_examiners: bool = False
    # The source of bias that it answers. Where that is found, it is tried first; of two, the earlier entry.
    remedy_for: Sign | None = None
    # The kinds of decision in whose plan it gives up its place to a remedy.
    gives_way: tuple[DecisionKind, ...] = ()
    # Its place in a diagnosis's advice when nothing speaks for one method, and its place for each sign.
    advice_rank: int | None = None
    suits: Mapping[Sign, int] = field(default_factory=dict)
    # Its place as the second of two combined methods, and the least `attribute_use` at which that can help.
    combine_rank: int | None = None
    combine_use: AttributeUse = "audit"


METHODS: dict[str, MethodInfo] = {
    "threshold": MethodInfo(
        "Threshold",
        "The same scores, with the cut-off tuned for the rules",
        use="audit",
        retrains=False,
        plan_rank={_YES_OR_NO: 1},
        advice_rank=1,
        suits={"measurement": 3, "aggregation": 3},
        combine_rank=1,
        # One common cut-off has already been tuned for every candidate.
        combine_use="decision",
    ),
    "constrained": MethodInfo(
        "Constrained",
        "Retrained with a price on favouring each group",
        plan_rank={_YES_OR_NO: 2},
        advice_rank=3,
        suits={"measurement": 1, "aggregation": 1, "leak": 1},
        combine_rank=3,
    ),
    "resample": MethodInfo(
        "Resample",
        "Retrained on rows repeated or dropped to even the groups' outcomes",
        plan_rank={_YES_OR_NO: 3},
        gives_way=(_YES_OR_NO,),
        advice_rank=4,
        suits={"historical": 3, "representation": 1},
        combine_rank=5,
    ),
    "reweight": MethodInfo(
        "Reweight",
        "Retrained on rows weighted to even the groups' outcomes",
        remedy_for="historical",
        advice_rank=2,
        suits={"historical": 1, "representation": 2},
        combine_rank=6,
    ),
    "relabel": MethodInfo(
        "Relabel",
        "Retrained with the least certain outcomes flipped",
        remedy_for="historical",
        advice_rank=7,
        suits={"historical": 2},
    ),
    "balance_groups": MethodInfo(
        "BalanceGroups", "Retrained with more weight on the scarce groups", _BOTH, remedy_for="representation"
    ),
    "drop_mismeasured": MethodInfo(
        "DropMismeasured",
        "Retrained with less of the features that are recorded differently",
        _BOTH,
        use="audit",
        remedy_for="measurement",
    ),
    "group_models": MethodInfo(
        "GroupModels",
        "Retrained as a model for each group",
        _BOTH,
        use="decision",
        reads_groups=True,
        remedy_for="aggregation",
    ),
    "drop_proxies": MethodInfo(
        "DropProxies",
        "Retrained with less of the features that give the group away",
        _BOTH,
        use="audit",
        planned_under_audit=True,
        advice_rank=8,
        suits={"lone proxy": 1},
    ),
    "residualise": MethodInfo(
        "Residualise",
        "Retrained with the group taken out of each feature",
        _BOTH,
        use="decision",
        reads_groups=True,
        keeps_monotone=False,
        plan_rank={_NUMERIC: 2},
    ),
    "penalty": MethodInfo(
        "Penalty",
        "A network, penalised for differences between groups",
        _BOTH,
        plan_rank={_NUMERIC: 3},
        advice_rank=5,
        suits={"measurement": 2, "leak": 3},
        combine_rank=4,
    ),
    "adversarial": MethodInfo(
        "Adversarial",
        "A network, trained so that the group cannot be told from it",
        _BOTH,
        plan_rank={_YES_OR_NO: 4, _NUMERIC: 4},
        gives_way=(_YES_OR_NO,),
        advice_rank=6,
        suits={"aggregation": 2, "leak": 2},
        combine_rank=7,
    ),
    "inferred_threshold": MethodInfo(
        "InferredThreshold",
        "The same scores, with cut-offs for groups inferred from the features",
        use="decision",
        retrains=False,
        keeps_monotone=False,
    ),
    "quantile": MethodInfo(
        "Quantile",
        "The same model, with each group's predictions moved together",
        (_NUMERIC,),
        use="decision",
        reads_groups=True,
        retrains=False,
        plan_rank={_NUMERIC: 1},
        combine_rank=2,
    ),
    "drop_feature": MethodInfo("DropFeature", "Retrained", _BOTH, use="audit", planned_for_examiners=True),
    "retune": MethodInfo("Retune", "Retrained", _BOTH, use="audit", planned_for_examiners=True),
    "related": MethodInfo(
        "Related", "A network, penalised for following the stand-ins", _BOTH, use="audit", needs_related=True
    ),
    "latent_groups": MethodInfo(
        "LatentGroups", "A network that evens out clusters of people", _BOTH, use="audit"
    ),
    "arl": MethodInfo("ARL", "A network that weighs up the rows it predicts worst", _BOTH, use="audit"),
}


def ranked(rank_of: Callable[[MethodInfo], int | None]) -> list[str]:
    """Return the names of the methods that have this rank, in its order."""
    ranks = {name: rank for name, info in METHODS.items() if (rank := rank_of(info)) is not None}
    return sorted(ranks, key=lambda name: ranks[name])


def remedies_for(source: Sign) -> list[str]:
    """Return the names of the methods that answer a source of bias, in the order to try them."""
    return [name for name, info in METHODS.items() if info.remedy_for == source]


def allows(use: AttributeUse, needed: AttributeUse) -> bool:
    """Return whether a policy's `attribute_use` goes at least as far as the one needed."""
    return get_args(AttributeUse).index(use) >= get_args(AttributeUse).index(needed)
