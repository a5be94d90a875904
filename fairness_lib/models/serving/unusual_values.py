"""Notices values that can be read, but are unlike anything that training saw."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array, day_text
from fairness_lib.data.features import Feature, Schema
from fairness_lib.text import count

# A column that is blank throughout is noted once training's blanks would so seldom all meet.
_BY_CHANCE = 1e-3


def usual_range(feature: Feature) -> tuple[float, float]:
    """Return the least and the greatest code that is not far from what training saw.

    Far is beyond the range by more than its width, or under a tenth of a least value that is not negative.
    """
    seen = feature.seen
    if feature.kind == "category":
        return 0, len(feature.categories) - 1
    if seen is None or seen.low is None or seen.high is None:
        return -np.inf, np.inf
    if seen.is_flag:
        return 0, 1
    width = seen.high - seen.low
    floor = seen.low / 10 if seen.low >= 0 and feature.kind == "number" else -np.inf
    return max(seen.low - width, floor), seen.high + width


@dataclass(frozen=True)
class Usual:
    """For each feature, the codes and the share of blanks that need no remark."""

    schema: Schema
    low: Array
    high: Array
    blank: Array

    @classmethod
    def of(cls, schema: Schema) -> "Usual":
        """A schema of the first release has no ranges, and is taken to allow many blanks."""
        low, high = np.array([usual_range(feature) for feature in schema.features], np.float32).T
        return cls(schema, low, high, np.array([f.seen.blank if f.seen else 0.5 for f in schema.features]))


class UnusualValues:
    """Counts, over the pieces of one batch, the values that call for a warning."""

    def __init__(self, usual: Usual) -> None:
        self._usual, self._rows = usual, 0
        self._far, self._blank = np.zeros((2, len(usual.low)), int)
        # For a feature's position, the first row with a far value, and that value.
        self._first: dict[int, tuple[int, float]] = {}

    def add(self, matrix: Array) -> None:
        matrix = matrix.astype(np.float32, copy=False)
        far = (matrix < self._usual.low) | (matrix > self._usual.high)
        found = far.sum(0)
        for position in np.flatnonzero(found).tolist():
            row = int(far[:, position].argmax())
            self._first.setdefault(position, (self._rows + row + 1, float(matrix[row, position])))
        self._far += found
        self._blank += np.isnan(matrix).sum(0)
        self._rows += len(matrix)

    def notes(self) -> list[str]:
        features, share = self._usual.schema.features, self._usual.blank
        throughout = (self._blank == self._rows) & (share**self._rows < _BY_CHANCE)
        blank = np.flatnonzero((self._blank > 0) & ((share == 0) | throughout))
        return [self._far_note(position) for position in sorted(self._first)] + [
            f"Column {features[at].name!r} is blank in {count(self._blank[at], 'row')} of {self._rows:,}, "
            f"and was {'seldom' if share[at] else 'never'} blank in training. Check that it was exported."
            for at in blank
        ]

    def _far_note(self, position: int) -> str:
        feature, (row, value) = self._usual.schema.features[position], self._first[position]
        rows = count(self._far[position], "row")
        if feature.kind == "category":
            return (
                f"Column {feature.name!r} has a value that the model does not know in {rows}, "
                f"from row {row:,}. Such a value is read as a rare one."
            )
        assert feature.seen is not None
        spelled = day_text if feature.kind == "date" else "{:,g}".format
        low, high = (spelled(each or 0) for each in (feature.seen.low, feature.seen.high))
        return (
            f"Column {feature.name!r} is far outside training's range, about {low} to {high}, in {rows}: "
            f"row {row:,} has {spelled(value)}. Check its unit, and whether that is a code for no value."
        )
