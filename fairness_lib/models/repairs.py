"""Scorers that repair features or predictions group by group. An unknown group is left as it is."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.encodings import Ranks
from fairness_lib.models.scorer import ModelPart, Scorer


class Repair(ModelPart):
    """Maps each group's values from its own knots to its targets, then turns them. Indexed by group first."""

    knots: Array  # [group, column, knot]
    targets: Array
    turns: Array  # [group, column, column], or empty

    def apply(self, values: Array, groups: Array) -> Array:
        repaired = values.astype(float)
        for group in range(len(self.knots)):
            own = repaired[rows := groups == group]
            for column, knots in enumerate(self.knots[group]):
                own[:, column] += np.interp(own[:, column], knots, self.targets[group, column] - knots)
            if len(self.turns):
                own = np.where(np.isnan(own), np.nan, np.nan_to_num(own) @ self.turns[group])
            repaired[rows] = own
        return repaired


def toward_barycentre(values: Array, groups: Array, size: int, strength: float, knots: int) -> Repair:
    """Return the repair that moves each group's values toward those of all (Chzhen et al. 2020).

    With one knot it moves means; with many, whole distributions.
    """
    levels = (np.arange(knots) + 0.5) / knots
    own = np.zeros((size, values.shape[1], knots))
    sizes = np.zeros((size, values.shape[1], 1))
    for group in range(size):
        for column, cells in enumerate(values[groups == group].T.astype(float)):
            if len(cells := cells[~np.isnan(cells)]):
                own[group, column] = np.quantile(cells, levels) if knots > 1 else cells.mean()
                sizes[group, column] = len(cells)
    centre = (own * sizes).sum(0) / np.maximum(sizes.sum(0), 1)
    targets = own + strength * (centre - own) * (sizes > 0)
    for source, target in zip(own.reshape(-1, knots), targets.reshape(-1, knots), strict=True):
        # Equal values must stay equal, so tied knots share one target.
        tie = np.unique(source, return_inverse=True)[1]
        target[:] = (np.bincount(tie, target) / np.bincount(tie))[tie]
    return Repair(own, targets, np.empty(0))


class Residualised(Scorer):
    """Repairs the features before a scorer reads them."""

    reads_groups = True
    ranks: Ranks
    centre: Array
    repair: Repair
    inner: Scorer

    def margin(self, matrix: Array, groups: Array) -> Array:
        repaired = self.repair.apply(self.ranks.apply(matrix) - self.centre, groups)
        return self.inner.margin(repaired.astype(np.float32), groups)


class Transported(Scorer):
    """Repairs a scorer's margins."""

    reads_groups = True
    inner: Scorer
    repair: Repair

    def margin(self, matrix: Array, groups: Array) -> Array:
        return self.repair.apply(self.inner.margin(matrix, groups)[:, None], groups)[:, 0]
