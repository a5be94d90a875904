"""The rows that a model is trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import Schema
from fairness_lib.models.scorer import Scorer
from fairness_lib.policy.decision_kind import DecisionKind


@dataclass(frozen=True)
class Sample:
    """Encoded training rows, in an order that their content fixes. Group -1 is unknown.

    `groups` is the intersection of the rules' attributes. Where the rules differ in those, `rule_groups`
    has the codes of each one's own groups.
    """

    matrix: Array
    labels: Array
    weights: Array
    groups: Array
    schema: Schema
    kind: DecisionKind
    rule_groups: tuple[Array, ...] = ()
    # By feature's name: 1 where the margin must rise with it, and -1 where it must fall.
    monotone: Mapping[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array | slice) -> "Sample":
        parts = {name: getattr(self, name)[rows] for name in ("matrix", "labels", "weights", "groups")}
        return replace(self, **parts, rule_groups=tuple(codes[rows] for codes in self.rule_groups))

    def grouped(self, codes: Array) -> "Sample":
        """Return the same rows, in these groups and no others."""
        return replace(self, groups=codes, rule_groups=())

    def divisions(self) -> list["Sample"]:
        """Return the rows once for each set of groups that a method should even out."""
        return [self.grouped(codes) for codes in self.rule_groups] or [self]

    @property
    def directions(self) -> list[int]:
        """For each column of the matrix, its entry in `monotone`, or 0 where it is free."""
        return [self.monotone.get(name, 0) for name in self.schema.names]

    @property
    def has_label(self) -> Array:
        return ~np.isnan(self.labels)

    def labelled(self) -> "Sample":
        """Return the rows that have a label, which are all that a learner may be given."""
        return self if self.has_label.all() else self.take(self.has_label)

    @property
    def label_rate(self) -> float:
        known = self.has_label
        return float(np.average(self.labels[known], weights=self.weights[known]))

    def head(self, most: int) -> "Sample":
        """Return at most this many rows, evenly spaced."""
        if len(self) <= most:
            return self
        return self.take(np.linspace(0, len(self) - 1, most).astype(int))

    @property
    def group_count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def unequal_weights(self) -> Array | None:
        """The weights scaled to a mean of 1, or None if all are equal."""
        return None if np.ptp(self.weights) == 0 else self.weights / self.weights.mean()

    def label_scale(self) -> tuple[float, float]:
        """Return the centre and scale that standardise a numeric label, or else 0 and 1.

        A number is learnt in standard units, so that no setting depends on its own.
        """
        standard = float(self.labels.mean()), float(self.labels.std()) or 1.0
        return self.kind.pick(yes_or_no=(0.0, 1.0), numeric=standard)


class Learner(Protocol):
    """Anything that fits a scorer to a sample.

    A stable learner gives much the same model on similar rows, so it may be refitted after measuring.
    """

    @property
    def stable(self) -> bool: ...

    def fit(self, sample: Sample) -> Scorer: ...
