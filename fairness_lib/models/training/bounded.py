"""Logistic and ridge regression with bounds on the coefficients, which scikit-learn does not offer."""

import numpy as np
from scipy.optimize import Bounds, minimize

from fairness_lib.arrays import Array
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.sample import Sample


def fit_bounded(
    values: Array, labels: Array, sample: Sample, penalty: Array, low: Array, high: Array
) -> tuple[Array, float]:
    """Return the coefficients, each from `low` to `high`, and the free intercept.

    They minimise the summed loss plus β'Pβ/2, with P the `penalty`. `sample` gives the weights and the kind.
    """
    shares, penalty = sample.weights / sample.weights.sum(), penalty / len(labels)
    measure = sample.kind.pick(yes_or_no=_log_loss, numeric=_squared_loss)

    def loss(point: Array) -> tuple[float, Array]:
        coefficients = point[:-1]
        losses, slopes = measure(values @ coefficients + point[-1], labels)
        pull, slopes = penalty @ coefficients, shares * slopes
        return shares @ losses + coefficients @ pull / 2, np.append(slopes @ values + pull, slopes.sum())

    bounds = Bounds(np.append(low, -np.inf), np.append(high, np.inf))
    start = np.clip(0, bounds.lb, bounds.ub)
    best = minimize(loss, start, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-12).x
    return best[:-1], float(best[-1])


def _log_loss(margins: Array, labels: Array) -> tuple[Array, Array]:
    return np.logaddexp(0, margins) - labels * margins, expit(margins) - labels


def _squared_loss(margins: Array, labels: Array) -> tuple[Array, Array]:
    return (margins - labels) ** 2 / 2, margins - labels
