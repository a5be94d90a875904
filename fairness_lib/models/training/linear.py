"""Logistic and ridge regression, with a penalty of any shape and bounds on the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.encodings import Design, learn_design
from fairness_lib.models.portable import Dense
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.sample import Sample

MOST_ROWS = 500_000


@dataclass(frozen=True)
class Linear:
    """Learns a logistic or a ridge regression. `penalty` gives a matrix P, adding β'Pβ/2 to the mean loss."""

    penalty: Callable[[Design, Array, Sample], Array] | None = None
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
        model = Ridge() if sample.kind.regression else LogisticRegression(solver="newton-cholesky", tol=1e-6)
        model.fit(values, labels, sample_weight=sample.unequal_weights)
        return axes @ np.ravel(model.coef_), np.ravel(model.intercept_).item()


def fit_bounded(
    values: Array, labels: Array, sample: Sample, penalty: Array, low: Array, high: Array
) -> tuple[Array, float]:
    """Return the coefficients, each from `low` to `high`, and the free intercept.

    They minimise the summed loss plus β'Pβ/2, with P the `penalty`. `sample` gives the weights and the kind.
    scikit-learn offers no bounds.
    """
    from scipy.optimize import Bounds, minimize

    shares, penalty = sample.weights / sample.weights.sum(), penalty / len(labels)

    def loss(point: Array) -> tuple[float, Array]:
        coefficients = point[:-1]
        margins = values @ coefficients + point[-1]
        if sample.kind.regression:
            losses, slopes = (margins - labels) ** 2 / 2, margins - labels
        else:
            losses, slopes = np.logaddexp(0, margins) - labels * margins, expit(margins) - labels
        pull, slopes = penalty @ coefficients, shares * slopes
        return shares @ losses + coefficients @ pull / 2, np.append(slopes @ values + pull, slopes.sum())

    bounds = Bounds(np.append(low, -np.inf), np.append(high, np.inf))
    start = np.clip(0, bounds.lb, bounds.ub)
    best = minimize(loss, start, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-12).x
    return best[:-1], float(best[-1])
