"""Finds the offsets to a score that serve all the rules at once, by softening each decision."""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from fairness_lib.arrays import Array
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.models.scorer import expit

# The width of a soft decision, as a share of the scores' spread: broad first, then sharp.
SOFTNESS = (0.2, 0.08)
NUDGE = 1e-5
RIDGE = 1e-3


def best_offsets(forecast: Forecast, scores: Array, basis: Array, start: Array) -> Array:
    """Return the θ for which `scores >= basis·θ` has the most merit."""
    spread, count = scores.std() or 1.0, len(scores)
    gather = sparse.csr_array(
        (forecast.sample.weights, (forecast.slots, np.arange(count))), (forecast.slot_count, count)
    )
    wanted_rate = forecast.problem.objective.selection_rate

    def loss(moves: Array, softness: float) -> tuple[float, Array]:
        soft = expit((scores - basis @ (start + spread * moves)) / (softness * spread))
        selected, slopes = gather @ soft, gather @ (basis * (soft * (soft - 1) / softness)[:, None])
        outlook = forecast.of_counts(forecast.cells(np.vstack([selected, selected + NUDGE * slopes.T])))
        losses = -forecast.merit(outlook, smooth=True)
        if wanted_rate is not None:
            losses += 200 * (outlook.selection_rate - wanted_rate) ** 2 / (wanted_rate * (1 - wanted_rate))
        # Far from the rules the loss is steep enough to throw the first step out of all range.
        losses = np.arcsinh(losses)
        return losses[0] + RIDGE * moves @ moves, (losses[1:] - losses[0]) / NUDGE + 2 * RIDGE * moves

    moves, bounds = np.zeros(basis.shape[1]), [(-6, 6)] * basis.shape[1]
    for softness in SOFTNESS:
        options = {"maxiter": 40, "ftol": 1e-6}
        moves = minimize(loss, moves, (softness,), "SLSQP", jac=True, bounds=bounds, options=options).x
    return start + spread * moves
