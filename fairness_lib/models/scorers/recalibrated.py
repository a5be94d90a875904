"""A scorer whose margins are mapped back to true log-odds, in the same order."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorer import Part, Scorer


@dataclass(frozen=True)
class Curve(Part):
    """A strictly rising broken line through these points. Its end pieces go on for ever."""

    kind = "curve"
    since = 3
    knots: Array
    heights: Array

    @property
    def inverse(self) -> "Curve":
        return Curve(self.heights, self.knots)

    def __call__(self, margins: Array) -> Array:
        piece = np.searchsorted(self.knots[1:-1], margins)
        slopes = np.diff(self.heights) / np.diff(self.knots)
        return self.heights[piece] + slopes[piece] * (margins - self.knots[piece])


@dataclass(frozen=True)
class Recalibrated(Scorer):
    kind = "recalibrated"
    since = 3
    inner: Scorer
    curve: Curve

    def margin(self, matrix: Array, groups: Array) -> Array:
        return self.curve(self.inner.margin(matrix, groups))

    @property
    def reads_groups(self) -> bool:
        return self.inner.reads_groups

    @property
    def ignored(self) -> set[int]:
        return self.inner.ignored

    def attributions(self, matrix: Array) -> Array | None:
        """Return the parts of the margin before the curve, which ranks reasons as it ranks people."""
        return self.inner.attributions(matrix)
