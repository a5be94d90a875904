"""Takes out of each feature what the group explains."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import Feature, Schema
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._cell_weights import cell_factors
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.scorers.repairs import Residualised, toward_barycentre
from fairness_lib.models.scorers.trees import learn_ranks
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.sample import Sample

KNOTS = 50


@dataclass(eq=False, repr=False, kw_only=True)
class Residualise(Method):
    """Train on features from which the differences between groups are taken out.

    Strength 1 takes them out fully. `predict` needs `sensitive_features`.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    how : {"linear", "quantile", "whiten"}, default "linear"
        Move each group's features to common means, to common distributions, or to common means and
        covariances.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Residualise
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = Residualise(strength=1).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X, sensitive_features=sex)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    how: Literal["linear", "quantile", "whiten"] = "linear"

    name = "residualise"
    sets_by_group = True
    strongest = 1.0

    def trainer(self, problem: Problem, strength: float) -> Train:
        def train(sample: Sample) -> Scorer:
            size, groups = sample.group_count, sample.groups
            ranks = learn_ranks(sample.matrix, sample.schema.levels, sample.labels, sample.weights)
            values = ranks.apply(sample.matrix)
            centre = np.ma.masked_invalid(values.astype(float)).mean(0).filled(0)
            values = values - centre
            repair = toward_barycentre(values, groups, size, strength, KNOTS if self.how == "quantile" else 1)
            if self.how == "whiten":
                repair = replace(
                    repair, turns=_turns(np.nan_to_num(repair.apply(values, groups)), groups, size, strength)
                )
            schema = Schema(tuple(Feature(name, "number") for name in sample.schema.names))
            repaired = replace(sample, matrix=repair.apply(values, groups).astype(np.float32), schema=schema)
            # Trees can tell the group from a shifted feature's exact values, so labels must not reward it.
            level = sample.kind.pick(yes_or_no=_level_rates, numeric=_level_means)
            return Residualised(ranks, centre, repair, problem.learner.fit(level(repaired, strength)))

        return train


def _level_rates(sample: Sample, strength: float) -> Sample:
    return replace(sample, weights=sample.weights * cell_factors(sample, strength))


def _level_means(sample: Sample, strength: float) -> Sample:
    column = sample.labels[:, None]
    means = toward_barycentre(column, sample.groups, sample.group_count, strength, 1)
    return replace(sample, labels=means.apply(column, sample.groups)[:, 0])


def _turns(values: Array, groups: Array, size: int, strength: float) -> Array:
    """Whitens each group, then gives it the common covariance, which keeps the features' units."""
    scale = np.where(values.std(0) > 0, values.std(0), 1)
    standard, identity = values / scale, np.eye(len(scale))

    def root(rows: Array, power: float) -> Array:
        centred = rows - rows.sum(0) / max(len(rows), 1)
        sizes, axes = np.linalg.eigh((centred.T @ centred + len(scale) * identity) / (len(rows) + len(scale)))
        return axes * sizes**power @ axes.T

    turns = np.array([root(standard[groups == group], -0.5) @ root(standard, 0.5) for group in range(size)])
    return (identity + strength * (turns - identity)) * scale / scale[:, None]
