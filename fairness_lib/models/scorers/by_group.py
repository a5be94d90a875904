"""A scorer that holds a model for each group."""

from dataclasses import dataclass

from fairness_lib.arrays import Array
from fairness_lib.models.scorer import Scorer


@dataclass(frozen=True)
class ByGroup(Scorer):
    """Scores rows by `pooled`, and moves the groups with these `codes` by `share` toward their `models`."""

    kind = "by_group"
    since = 3
    codes: list[int]
    models: list[Scorer]
    pooled: Scorer
    share: float

    def margin(self, matrix: Array, groups: Array) -> Array:
        margins = self.pooled.margin(matrix, groups).astype(float)
        for code, model in zip(self.codes, self.models, strict=True):
            if (rows := groups == code).any():
                margins[rows] += self.share * (model.margin(matrix[rows], groups[rows]) - margins[rows])
        return margins

    @property
    def reads_groups(self) -> bool:
        return True
