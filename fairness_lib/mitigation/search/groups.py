"""The groups that methods work on: each rule's own, and the intersection of the rules' attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import AuditRows, intersect, is_known
from fairness_lib.limits import MAX_GROUPS
from fairness_lib.mitigation.planning import MIN_GROUP_ROWS
from fairness_lib.models.decider import Grouping
from fairness_lib.policy.schema import Policy

# An intersection is too thin if it has no place for more than this share of one rule's rows.
MOST_LEFT_OUT = 0.05


@dataclass(frozen=True)
class Grouped:
    """The groups that are known and large enough to work on, and each row's code, which is -1 for none."""

    grouping: Grouping
    codes: Array

    @classmethod
    def by(cls, attributes: Sequence[str], rows: AuditRows, policy: Policy) -> "Grouped":
        """Divide the rows by these attributes. Groups are coded by size, so their names change nothing."""
        by = [name for name in dict.fromkeys(attributes) if not policy.sensitive[name].related]
        if not by:
            return cls(Grouping({}, []), np.full(len(rows), -1))
        places, names = intersect(rows.groups, by, len(rows))
        _, first, sizes = np.unique(places, return_index=True, return_counts=True)
        usable = is_known(names) & (sizes >= MIN_GROUP_ROWS)
        kept = [group for group in np.lexsort((first, -sizes)) if usable[group]][:MAX_GROUPS]
        codes = np.full(len(sizes), -1)
        codes[kept] = np.arange(len(kept))
        grouping = Grouping({name: policy.sensitive[name] for name in by}, [names[group] for group in kept])
        return cls(grouping, codes[places])

    @property
    def comparable(self) -> bool:
        return len(self.grouping.names) > 1


def training_groups(rows: AuditRows, policy: Policy) -> tuple[Grouped, list[Grouped]]:
    """Return the intersection of the rules' attributes and, if the rules differ in those, each one's groups.

    A term for each rule does better than terms for the intersection, whose cells are small.
    """
    joint = Grouped.by([name for rule in policy.rule for name in rule.by], rows, policy)
    distinct = {frozenset(rule.by): rule.by for rule in policy.rule}.values()
    if len(distinct) == 1:
        return joint, []
    return joint, [each for by in distinct if (each := Grouped.by(by, rows, policy)).comparable]


def is_thin(joint: Array, own: Sequence[Array]) -> bool:
    """Return whether the intersection has no place for many of the rows that some rule's groups hold."""
    return any(np.mean(joint[codes >= 0] < 0) > MOST_LEFT_OUT for codes in own)
