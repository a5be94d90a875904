"""Finds how far to move the scores in a direction, and where to cut them, without any retraining."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from fairness_lib.arrays import Array
from fairness_lib.mitigation.search.forecast import Forecast, Outlook
from fairness_lib.mitigation.search.problem import SHARES
from fairness_lib.models.scorer import logit
from fairness_lib.models.training.calibration import cutoffs_at

WHOLE = np.ones(1)
SELECTION_RATES = np.linspace(0, 1, 161)


@dataclass(frozen=True)
class Swept:
    """The best share and cut-off with their outlook, and the outlooks of all settings tried."""

    share: float
    cutoff: float
    outlook: Outlook
    others: Outlook


def sweep(forecast: Forecast, start: Array, direction: Array, shares: Array = SHARES) -> Swept:
    """Return the share and cut-off for which `start + share·direction >= cutoff` has the most merit."""
    solve = forecast.sample.kind.pick(yes_or_no=_sweep_decisions, numeric=_sweep_predictions)
    return solve(forecast, start, direction, shares)


def _sweep_predictions(forecast: Forecast, start: Array, direction: Array, shares: Array) -> Swept:
    return _best_of(forecast, start, direction, shares, np.zeros(len(shares)))


def _sweep_decisions(forecast: Forecast, start: Array, direction: Array, shares: Array) -> Swept:
    tried = [_cutoffs(forecast, start + share * direction) for share in shares]
    selected = np.array(
        [_selected(forecast, start + s * direction, own) for s, own in zip(shares, tried, strict=True)]
    )
    grid, smooth = (
        Outlook.stack([forecast.of_counts(forecast.cells(row)) for row in each])
        for each in (selected, _smoothed(selected, len(start)))
    )
    # Among thousands of near-equal settings the best would mostly be luck, so its neighbours must agree.
    # Where many scores are tied, neighbours are far apart and say nothing.
    agreed = np.minimum(forecast.merit(smooth), forecast.merit(replace(grid, objective=smooth.objective)))
    merits = np.where(
        np.abs(smooth.selection_rate - grid.selection_rate) > 0.02, forecast.merit(grid), agreed
    )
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


def _selected(forecast: Forecast, margins: Array, falling: Array) -> Array:
    first_selected, slots = np.searchsorted(-falling, -margins), forecast.slot_count
    weights = np.bincount(
        first_selected * slots + forecast.slots, forecast.sample.weights, (len(falling) + 1) * slots
    )
    return weights.reshape(-1, slots)[:-1].cumsum(0)


def _smoothed(selected: Array, rows: int) -> Array:
    """Average each setting's counts with its neighbours', over more of them where rows are fewer.

    Odd reflection keeps the slopes at the edges.
    """
    width = float(np.clip(400 / np.sqrt(rows), 1, 8))
    (shares, cutoffs), reach = selected.shape[:2], int(4 * width)
    pads = [(min(reach, shares - 1),) * 2, (min(reach, cutoffs - 1),) * 2, (0, 0)]
    smooth = gaussian_filter(np.pad(selected, pads, "reflect", reflect_type="odd"), (width / 2, width, 0))
    return smooth[pads[0][0] : pads[0][0] + shares, pads[1][0] : pads[1][0] + cutoffs].clip(0)
