"""Turns margins back into true log-odds, keeping their order so that no decision changes."""

from functools import cache

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorers.recalibrated import Curve, Recalibrated
from fairness_lib.models.training.bounded import fit_bounded
from fairness_lib.models.training.development import LARGE, Trial
from fairness_lib.models.training.sample import Sample

MOST_PIECES = 8
# Each piece of the curve needs about this many rows of the rarer label.
ROWS_PER_PIECE = 150
# In log-odds for one standard deviation of the margins. A flat piece would tie people whom a cut-off parts.
LEAST_SLOPE = 0.02


def fit_curve(margins: Array, sample: Sample, most_pieces: int = MOST_PIECES) -> Curve:
    """Return the rising curve that best gives the sample's labels from these margins of its rows."""
    rows = np.flatnonzero(sample.has_label & np.isfinite(margins))
    rows = rows[:: len(rows) // LARGE + 1]
    margins, sample = margins[rows], sample.take(rows)
    spread, rarer = margins.std() or 1.0, min(sample.labels.sum(), (1 - sample.labels).sum())
    pieces = int(np.clip(rarer // ROWS_PER_PIECE, 1, most_pieces))
    inner = np.unique(np.quantile(margins, np.arange(1, pieces) / pieces))
    knots = np.r_[margins.min() - spread, inner, margins.max() + spread]

    def ramps(values: Array) -> Array:
        return np.clip(values[:, None], knots[:-1], knots[1:]) / spread

    means, count = ramps(margins).mean(0), len(knots) - 1
    # Neighbouring slopes are drawn together a little, so that a piece with one label stays finite.
    steps = np.diff(np.eye(count), axis=0)
    penalty = steps.T @ steps + 0.01 * np.eye(count)
    bounds = np.full(count, LEAST_SLOPE), np.full(count, np.inf)
    slopes, intercept = fit_bounded(ramps(margins) - means, sample.labels, sample, penalty, *bounds)
    return Curve(knots, (ramps(knots) - means) @ slopes + intercept)


def recalibrated(trial: Trial, curve: Curve) -> Trial:
    return Trial(curve(trial.margins), cache(lambda: Recalibrated(trial.build(), curve)))
