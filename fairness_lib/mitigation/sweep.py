"""Finds how far to move the scores in a direction, and where to cut them, without any retraining."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from fairness_lib.arrays import Array
from fairness_lib.mitigation.calibration import cutoffs_at
from fairness_lib.mitigation.forecast import Forecast, Outlook
from fairness_lib.models.scorer import logit

SHARES = np.linspace(0, 1.4, 43)
WHOLE = np.ones(1)
SELECTION_RATES = np.linspace(0, 1, 161)


@dataclass(frozen=True)
class Swept:
    share: float
    cutoff: float
    outlook: Outlook
    others: Outlook


def sweep(forecast: Forecast, start: Array, direction: Array, shares: Array = SHARES) -> Swept:
    """The best of `start + share·direction >= cutoff`, over the forecast's rows."""
    if forecast.sample.regression:
        cutoffs = np.zeros(len(shares))
        return _best_of(forecast, start, direction, shares, cutoffs)
    tried = [_cutoffs(forecast, start + share * direction) for share in shares]
    grid = Outlook.stack(
        [_counted(forecast, start + share * direction, own) for share, own in zip(shares, tried, strict=True)]
    )
    # Among thousands of near-equal settings, the best raw objective would mostly be luck.
    merits = forecast.merit(replace(grid, objective=_smoothed(grid)))
    cutoffs = np.array([own[best] for own, best in zip(tried, merits.argmax(1), strict=True)])
    if not all(rule.rates for rule in forecast.rules):
        return _best_of(forecast, start, direction, shares, cutoffs)
    best = np.unravel_index(merits.argmax(), merits.shape)
    return Swept(float(shares[best[0]]), float(cutoffs[best[0]]), grid[best], grid)


def _best_of(forecast: Forecast, start: Array, direction: Array, shares: Array, cutoffs: Array) -> Swept:
    line = Outlook.stack(
        [forecast.of(start + s * direction, c) for s, c in zip(shares, cutoffs, strict=True)]
    )
    best = forecast.merit(line).argmax()
    return Swept(float(shares[best]), float(cutoffs[best]), line[best], line)


def _cutoffs(forecast: Forecast, margins: Array) -> Array:
    objective = forecast.problem.objective
    if objective.cutoff is not None:
        return logit(np.array([objective.cutoff]))
    rates = SELECTION_RATES if objective.selection_rate is None else np.array([objective.selection_rate])
    return cutoffs_at(margins, forecast.sample.weights, rates)


def _counted(forecast: Forecast, margins: Array, falling: Array) -> Outlook:
    first_selected, slots = np.searchsorted(-falling, -margins), 2 * forecast.size
    weights = np.bincount(
        first_selected * slots + forecast.slots, forecast.sample.weights, (len(falling) + 1) * slots
    )
    return forecast.of_counts(forecast.cells(weights.reshape(-1, slots)[:-1].cumsum(0)))


def _smoothed(grid: Outlook) -> Array:
    """Odd reflection keeps slopes as they are at the edges."""
    reach = [(min(8, size - 1),) * 2 for size in grid.objective.shape]
    padded = np.pad(grid.objective, reach, mode="reflect", reflect_type="odd")
    inner = tuple(slice(low, low + size) for (low, _), size in zip(reach, grid.objective.shape, strict=True))
    smooth = gaussian_filter(padded, (2, 2), mode="nearest")[inner]
    # Where many scores are tied, neighbouring settings are far apart and must not be averaged.
    jumps = np.abs(gaussian_filter(grid.selection_rate, (0, 2), mode="nearest") - grid.selection_rate) > 0.02
    return np.where(jumps, grid.objective, smooth)
