"""Which groups a rule judges and compares."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import Name, is_known, spoken
from fairness_lib.errors import suggestion
from fairness_lib.policy.rule import GroupName, Rule
from fairness_lib.policy.training import Standard
from fairness_lib.text import match_key

MAX_UNJUDGED_SHARE = 0.15


@dataclass(frozen=True)
class Panel:
    """Which groups a rule judges, as masks over `groups`. Any obstacle bars a pass, and says why."""

    groups: list[Name]
    judged: Array
    unjudged: Array
    # Pairs [i, j] of judged groups in which the rule limits how far i stands above j; and those in which one
    # group, or both, is unjudged. A one-sided rule has a pair in one order only.
    pairs: Array
    side_pairs: Array
    obstacles: list[str]
    one_sided: bool = False
    # Whether one obstacle is that too many people's group is unknown.
    too_many_unknown: bool = False


def find_group(wanted: GroupName, groups: list[Name]) -> Array:
    """Return a mask of the groups that a policy's name for a group picks.

    A full name picks one group; a single value picks every intersection that has it.
    """
    keys = [tuple(map(match_key, name)) for name in groups]
    if isinstance(wanted, tuple):
        return np.array([key == tuple(map(match_key, wanted)) for key in keys], dtype=bool)
    return np.array([match_key(wanted) in key for key in keys], dtype=bool)


def absent_groups(rule: Rule, groups: list[Name]) -> list[str]:
    """Return a message for each group that the rule names and that has no rows."""
    named = [*rule.must_judge, *([] if rule.reference is None else [rule.reference])]
    return [
        f"The rule names the group {name!r}, which has no rows. {suggestion(str(name), map(spoken, groups))}"
        for name in named
        if not (find_group(name, groups) & is_known(groups)).any()
    ]


def attribute_alone(rule: Rule, attribute: str, groups: list[Name]) -> Rule:
    """Return a rule by several attributes as it applies to one of them, whose groups are `groups`."""

    def own(name: GroupName | None) -> list[GroupName]:
        if isinstance(name, tuple):
            name = name[rule.by.index(attribute)] if len(name) == len(rule.by) else None
        return [name] if name is not None and find_group(name, groups).any() else []

    named = tuple(part for name in rule.must_judge for part in own(name))
    reference = next(iter(own(rule.reference)), None)
    one_sided = rule.one_sided and reference is not None
    return rule.model_copy(
        update={"by": (attribute,), "must_judge": named, "reference": reference, "one_sided": one_sided}
    )


def seat_panel(
    rule: Rule,
    groups: list[Name],
    population: Array,
    audited: Array,
    overall: Array,
    standard: Standard,
    *,
    lower_is_better: bool,
) -> Panel:
    """Decide which groups a rule judges, which pairs it compares, and what bars a pass.

    `population` sizes each group before any split, and `audited` among the rows in hand.

    `overall` is `population` over all strata. Each has a line of row counts and a line of weights,
    and the line that asks for more evidence holds.
    """
    known = is_known(groups)
    present = known & (population[0] > 0)
    judged = present & (
        _shares(np.vstack([population, overall])) >= standard.min_group_share * (1 - 1e-12)
    ).any(0)
    for name in rule.must_judge:
        judged |= known & find_group(name, groups)
    compared = ~np.eye(len(groups), dtype=bool)
    if rule.reference is not None:
        reference = known & find_group(rule.reference, groups)
        judged |= reference
        above, below = reference[:, None], reference[None, :]
        compared &= (below if lower_is_better else above) if rule.one_sided else above | below
    unjudged = present & ~judged
    pairs = compared & np.outer(judged, judged)
    side_pairs = compared & np.outer(judged | unjudged, judged | unjudged) & ~pairs

    obstacles = absent_groups(rule, groups)
    unknown = _shares(np.vstack([population, audited]))[:, ~known].sum(1).max()
    if too_many_unknown := bool(unknown > standard.max_unknown_share + 1e-12):
        obstacles.append(
            f"The group is unknown for {unknown:.0%} of rows, "
            f"over the {standard.max_unknown_share:.0%} allowed."
        )
    if judged.sum() < 2:
        obstacles.append("Fewer than two groups can be judged.")
    elif (small := _shares(population * known)[:, unjudged].sum(1).max()) > MAX_UNJUDGED_SHARE + 1e-12:
        obstacles.append(f"{small:.0%} of people are in groups too small to judge, over the 15% allowed.")
    return Panel(groups, judged, unjudged, pairs, side_pairs, obstacles, rule.one_sided, too_many_unknown)


def _shares(sizes: Array) -> Array:
    return sizes / np.maximum(sizes.sum(1, keepdims=True), 1e-300)
