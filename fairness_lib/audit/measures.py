"""Metrics that confusion counts cannot give: calibration, neighbours, and those of regression.

Each takes the rows, a mask of the stratum, and each row's group among `size`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import Contrast, Estimates, differences, levels, ratios, wilson
from fairness_lib.audit.neighbours import dependence, unlike_twins
from fairness_lib.audit.rates import divide
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.weighted_means import (
    Covariance,
    Means,
    covariance_of,
    effective_trials,
    group_means,
    overlap,
    student,
)
from fairness_lib.errors import InputError

# Nine edges by weight and nine by score; see `score_bins`.
CALIBRATION_BINS = 19
DISTRIBUTION_STEPS = 2000
# Below this, a sample says too little about its own spread for a normal-theory bound.
MIN_UNITS = 30


def score_bins(rows: AuditRows, use: Array, groups: Array) -> Array:
    """Return the bins of the rows in `use`. One ends at each tenth of a group's weight, and of the scale.

    With the second alone, a rare outcome puts everyone in one bin. With the first alone, a long tail is one.
    """
    assert rows.scores is not None
    order = np.flatnonzero(use)[np.argsort(rows.scores[use])]
    # A stable sort of small integers takes one pass, and keeps each group's scores in order.
    order = order[np.argsort(groups[order].astype(np.min_scalar_type(groups.max())), kind="stable")]
    scores, own = rows.scores[order], groups[order]
    # Equal scores of one group stay together.
    starts = (np.diff(scores, prepend=-1) != 0) | (np.diff(own, prepend=-1) != 0)
    tie = starts.cumsum() - 1
    mass = pd.Series(np.bincount(tie, None if rows.weights is None else rows.weights[order]))
    by_group = mass.groupby(own[starts])
    below = ((by_group.cumsum() - mass / 2) / by_group.transform("sum")).to_numpy()
    bins = np.zeros(len(rows), np.intp)
    # Both rise with the score, so their sum changes wherever either does.
    bins[order] = sum(np.minimum(10 * each, 9).astype(np.intp) for each in (below[tie], scores))
    return bins


class Measures:
    """Computes the metrics that are not rates, in one stratum. Each is the method of its name."""

    def __init__(self, rows: AuditRows, inside: Array, codes: Array, size: int) -> None:
        self.rows, self.inside, self.codes, self.size = rows, inside, codes, size

    def contrast(self, metric: str, as_ratio: bool) -> Contrast:
        if metric in ("calibration", "distribution"):
            return getattr(self, metric)()
        estimates: Estimates = getattr(self, metric)()
        return (levels if metric == "individual" else ratios if as_ratio else differences)(estimates)

    def means(self, values: Array, bins: Array | None = None) -> Means:
        """Return the mean of each group, or each group and bin, over the rows whose value is known."""
        use = self.inside & ~np.isnan(values)
        codes, size = self.codes, self.size
        if bins is not None:
            codes, size = codes * CALIBRATION_BINS + bins, size * CALIBRATION_BINS
        weights, clusters = (p if p is None else p[use] for p in (self.rows.weights, self.rows.clusters))
        return group_means(values[use], codes[use], size, weights, clusters)

    def covariance(self, values: Array) -> Covariance | None:
        """Return the covariance of the groups' means, or None where rows are independent."""
        if self.rows.clusters is None:
            return None
        use = self.inside & ~np.isnan(values)
        weights = np.ones(use.sum()) if self.rows.weights is None else self.rows.weights[use]
        return covariance_of(
            weights * values[use], weights, self.rows.clusters[use], self.codes[use], self.size
        )

    def signed_error(self, misses: Array) -> Estimates:
        """Return how far too high each group's scores or predictions are, on average."""
        means = self.means(misses)

        def bounds(z: float) -> tuple[Array, Array]:
            reach = np.where(
                means.rows >= MIN_UNITS, student(z, means.units) * np.sqrt(means.variance), np.inf
            )
            return means.mean - reach, means.mean + reach

        return Estimates("signed_error", means.mean, bounds, covariance=self.covariance(misses))

    def calibration(self) -> Contrast:
        """Return the differences between groups' expected calibration errors."""
        scores, labels = self.rows.scores, self.rows.labels
        if scores is None or labels is None or not ((scores >= 0) & (scores <= 1)).all():
            raise InputError("calibration needs labels, and scores from 0 to 1 (decisions.score, or scores=)")
        use, shape = self.inside & ~np.isnan(labels), (self.size, CALIBRATION_BINS)
        bins = score_bins(self.rows, use, self.codes)
        miss, outcome = self.means(labels - scores, bins), self.means(labels.astype(float), bins)
        weights = None if self.rows.weights is None else self.rows.weights[use]
        mass = np.bincount((self.codes * CALIBRATION_BINS + bins)[use], weights, shape[0] * shape[1])
        shares = divide(mass.reshape(shape), mass.reshape(shape).sum(1, keepdims=True))
        trials = effective_trials(outcome).reshape(shape)
        smoothed = (np.nan_to_num(outcome.mean).reshape(shape) * trials + 1) / (trials + 2)
        noise = np.sqrt(smoothed * (1 - smoothed) / np.maximum(trials, 1))
        errors = np.abs(np.nan_to_num(miss.mean)).reshape(shape)
        values = (shares * errors).sum(1)
        of_shares = divide((shares * (errors - values[:, None]) ** 2).sum(1), trials.sum(1))
        # One person's rows may fall in several bins, whose errors then move together.
        signs = np.sign(miss.mean)[self.codes * CALIBRATION_BINS + bins]
        together = self.means(signs * (labels - scores)).variance
        covariance = self.covariance(signs * (labels - scores))
        spread = np.sqrt(np.fmax(((shares * noise) ** 2).sum(1) + of_shares, together))
        # Noise can only inflate an absolute error, by at most this much on average.
        inflation = np.minimum((shares * noise).sum(1) * np.sqrt(2 / np.pi), values)
        observed = values[:, None] - values[None, :]

        def bounds(z: float) -> tuple[Array, Array]:
            reach = z * np.hypot(spread[:, None], spread[None, :])
            if covariance is not None:
                reach = reach * covariance.stretch(z, reach)
            # A bias adds in full, not in quadrature.
            reach = reach + inflation[None, :]
            return observed - reach.T, observed + reach

        def own_bounds(z: float) -> tuple[Array, Array]:
            return np.maximum(values - inflation - z * spread, 0), values + z * spread

        estimates = Estimates("calibration", values, own_bounds, higher_is_worse=True)
        return Contrast(estimates, observed, bounds)

    def individual(self) -> Estimates:
        """Return each group's share of people who are decided unlike a near twin."""
        neighbours = self.rows.neighbours
        if neighbours is None:
            raise InputError("the individual metric needs the features (data.features, or features=)")
        unlike, weights = unlike_twins(neighbours, self.rows.outcomes)
        if self.rows.flips is not None:
            unlike = np.maximum(unlike, self.rows.flips)
        sample = replace(self.rows, weights=weights * (1 if self.rows.weights is None else self.rows.weights))
        means = Measures(sample, self.inside, self.codes, self.size).means(unlike)
        trials = effective_trials(means) / dependence(neighbours)
        return Estimates("individual", means.mean, lambda z: wilson(means.mean, trials, z), True)

    def mean_prediction(self) -> Estimates:
        """Return each group's mean prediction, in standard deviations of all predictions.

        On that scale, shrinking every prediction gains nothing.
        """
        predictions = self.rows.outcomes.astype(float)
        pooled = Measures(self.rows, self.inside, np.zeros_like(self.codes), 1)
        centred = predictions - pooled.means(predictions).mean[0]
        square = pooled.means(centred**2)
        standard = divide(centred, np.sqrt(square.mean) * (np.ptp(predictions[self.inside]) > 0))
        means, reach = self._mean_with_reach(standard)
        widest = np.fmax.reduce(means.mean) - np.fmin.reduce(means.mean)
        of_scale = widest * divide(np.sqrt(square.variance), 2 * square.mean) / np.sqrt(2)

        def bounds(z: float) -> tuple[Array, Array]:
            total = np.hypot(reach(z), z * of_scale)
            return means.mean - total, means.mean + total

        worse = self.rows.better == "lower"
        return Estimates("mean_prediction", means.mean, bounds, worse, self.covariance(standard))

    def error(self) -> Estimates:
        """Return each group's root mean square error."""
        if self.rows.labels is None:
            raise InputError("the error metric needs the true values (data.label, or labels=)")
        squares = (self.rows.outcomes - self.rows.labels) ** 2
        means, reach = self._mean_with_reach(squares)
        values = np.sqrt(means.mean)
        # Scaled by the slope of the root.
        covariance = self.covariance(divide(squares, 2 * values[self.codes]))

        def bounds(z: float) -> tuple[Array, Array]:
            factor = np.exp(np.minimum(reach(z) / np.maximum(2 * means.mean, 1e-300), 50))
            return values / factor, np.where(np.isinf(reach(z)), np.inf, values * factor)

        return Estimates("error", values, bounds, True, covariance)

    def _mean_with_reach(self, values: Array) -> tuple[Means, Callable[[float], Array]]:
        """Return the groups' means, and a function from a normal quantile to the distance to their bounds.

        That is Student's bound, widened by the Cornish–Fisher term for a larger skew than the sample shows.
        A sample that missed the long tail has too low a mean, spread and skew, all at once.
        """
        means = self.means(values)
        # Scaled, so that the cubes of squared errors stay finite.
        centred = (values - means.mean[self.codes]) / (np.fmax.reduce(abs(values), initial=0) or 1)
        skew = np.nan_to_num(divide(self.means(centred**3).mean, self.means(centred**2).mean ** 1.5))

        def reach(z: float) -> Array:
            quantile = student(z, means.units) + (1 + 2 * abs(skew)) * (2 * z**2 + 1) / (6 * means.units**0.5)
            return np.where(means.units >= MIN_UNITS, quantile * np.sqrt(means.variance), np.inf)

        return means, reach

    def distribution(self) -> Contrast:
        """The Kolmogorov–Smirnov distance.

        Its upper bound is the largest pointwise one: that covers the point where the true distance peaks.
        Its lower bound must hold everywhere at once, so it takes the Dvoretzky–Kiefer–Wolfowitz width.
        """
        from scipy.special import log_ndtr

        predictions, codes = self.rows.outcomes[self.inside], self.codes[self.inside]
        steps = np.unique(predictions)
        coarse = len(steps) > DISTRIBUTION_STEPS
        if coarse:
            steps = np.unique(np.quantile(predictions, np.linspace(0, 1, DISTRIBUTION_STEPS), method="lower"))
        weights = None if self.rows.weights is None else self.rows.weights[self.inside]
        places = codes * len(steps) + np.searchsorted(steps, predictions)
        mass = np.bincount(places, weights, self.size * len(steps)).reshape(self.size, -1)
        below = np.minimum(divide(mass.cumsum(1), mass.sum(1, keepdims=True)), 1)
        # On a coarse grid the peak may lie between steps, so the bound compares with the step before.
        before = np.c_[0 * below[:, :1], below[:, :-1]] if coarse else below
        units = self.means(self.rows.outcomes.astype(float)).units
        if weights is not None:
            # Heavy weights on one side of a step make it less certain than Kish's formula says.
            squares = np.bincount(places, weights**2, mass.size).reshape(mass.shape).cumsum(1)
            share = divide(squares, squares[:, -1:])
            effect = divide(share * (1 - below) ** 2 + (1 - share) * below**2, below * (1 - below) - 1e-9)
            units = units / np.fmax.reduce(effect, axis=1, initial=1)
        observed = np.array([(below - own).max(1) for own in below])
        # The correlation differs from step to step, so the worst is assumed that shared units allow.
        stretch = np.ones_like(observed)
        if self.rows.clusters is not None:
            each = np.ones(len(codes)) if weights is None else weights
            stretch = np.sqrt(1 + overlap(each, self.rows.clusters[self.inside], codes, self.size))

        def bounds(z: float) -> tuple[Array, Array]:
            down = before - wilson(before, units[:, None], z)[0]
            up = wilson(below, units[:, None], z)[1] - below
            reaches = (stretch[i, :, None] * np.hypot(down[i], up) for i in range(self.size))
            high = np.array(
                [(below - own + reach).max(1) for own, reach in zip(before, reaches, strict=True)]
            )
            width = np.sqrt(-log_ndtr(-z) / 2 * (1 / units[:, None] + 1 / units[None, :]))
            return observed - stretch * width, high

        return Contrast(replace(self.mean_prediction(), name="distribution"), observed, bounds)
