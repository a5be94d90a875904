"""Logistic and ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorers.dense import Dense, Design, learn_design
from fairness_lib.training.sample import Sample

MOST_ROWS = 500_000
Penalty = Callable[[Design, Array, Sample], Array]


@dataclass(frozen=True)
class Linear:
    """Learns a logistic or a ridge regression. `penalty` gives a matrix P, adding β'Pβ/2 to the mean loss."""

    penalty: Penalty | None = None
    stable = True

    def fit(self, sample: Sample) -> Dense:
        from sklearn.linear_model import LogisticRegression, Ridge

        sample = sample.head(MOST_ROWS)
        design = learn_design(sample.matrix, sample.schema.levels)
        values = design.apply(sample.matrix)
        axes = np.eye(values.shape[1])
        if self.penalty:
            # In these axes, the library's plain L2 penalty is the one that was asked for.
            sizes, directions = np.linalg.eigh(axes + len(sample) * self.penalty(design, values, sample))
            axes = directions / np.sqrt(sizes)
            values = values @ axes
        centre, scale = sample.label_scale()
        model = sample.kind.pick(
            yes_or_no=LogisticRegression(solver="newton-cholesky", tol=1e-6), numeric=Ridge()
        )
        model.fit(values, (sample.labels - centre) / scale, sample_weight=sample.unequal_weights)
        weights = scale * axes @ np.ravel(model.coef_)
        return Dense(design, [weights[:, None]], [centre + scale * np.ravel(model.intercept_)])
