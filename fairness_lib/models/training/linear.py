"""Logistic and ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorers.dense import Dense, Design, learn_design
from fairness_lib.models.training.bounded import fit_bounded
from fairness_lib.models.training.sample import Sample

MOST_ROWS = 500_000
Penalty = Callable[[Design, Array, Sample], Array]


@dataclass(frozen=True)
class Linear:
    """Learns a logistic or a ridge regression. `penalty` gives a matrix P, adding β'Pβ/2 to the mean loss."""

    penalty: Penalty | None = None
    stable = True

    def fit(self, sample: Sample) -> Dense:
        sample = sample.head(MOST_ROWS)
        design = learn_design(sample.matrix, sample.schema.levels)
        values, (centre, scale) = design.apply(sample.matrix), sample.label_scale()
        labels, penalty = (sample.labels - centre) / scale, np.eye(values.shape[1])
        if self.penalty:
            penalty += len(sample) * self.penalty(design, values, sample)
        if sample.monotone:
            signs = np.array(sample.directions)[design.source] * (design.role == Design.VALUE)
            low, high = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
            weights, bias = fit_bounded(values, labels, sample, penalty, low, high)
        else:
            weights, bias = self._fit_free(values, labels, sample, penalty)
        return Dense(design, [scale * weights[:, None]], [np.array([centre + scale * bias])])

    def _fit_free(self, values: Array, labels: Array, sample: Sample, penalty: Array) -> tuple[Array, float]:
        from sklearn.linear_model import LogisticRegression, Ridge

        axes = np.eye(len(penalty))
        if self.penalty:
            # In these axes, the library's plain L2 penalty is the one that was asked for.
            sizes, directions = np.linalg.eigh(penalty)
            axes = directions / np.sqrt(sizes)
            values = values @ axes
        model = sample.kind.pick(
            yes_or_no=LogisticRegression(solver="newton-cholesky", tol=1e-6), numeric=Ridge()
        )
        model.fit(values, labels, sample_weight=sample.unequal_weights)
        return axes @ np.ravel(model.coef_), np.ravel(model.intercept_).item()
