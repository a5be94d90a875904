"""How much of a fit is owed to differences between groups, and how much of its variance to proxies."""

from collections.abc import Sequence

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.diagnosis.design import NEGLIGIBLE_VARIANCE, Design, covariance, invert
from fairness_lib.records.diagnosis import CorrelatedPair, VarianceSplit

_PAIRS_SHOWN = 5


class LinearFit:
    """Least squares of the target on the features, over the rows whose group code is not -1.

    Every figure comes from one covariance matrix of features (x), group indicators (a) and target (y).
    """

    def __init__(self, design: Design, target: Array, codes: Array) -> None:
        known = codes >= 0
        indicators = codes[known, None] == np.unique(codes[known])
        joint = covariance(np.column_stack([design.matrix[known], indicators, target[known] - target.mean()]))
        x, a = slice(len(design.owners)), slice(len(design.owners), -1)
        self._design = design
        self._xx, self._xa, self._aa = joint[x, x], joint[x, a], joint[a, a]
        self._xy, self._ay = joint[x, -1], joint[a, -1]
        self._yy = joint[-1, -1] if np.ptp(target[known]) > 0 else np.nan

    def r2(self, without: Sequence[str] = ()) -> float | None:
        """Return R² in sample, from all features but those in `without`."""
        kept = ~self._design.columns_of(without)
        return self._explained(self._xx[np.ix_(kept, kept)], self._xy[kept])

    def r2_adjusted(self, legitimate: Sequence[str] = ()) -> float | None:
        """Return R² once the features lose the part of the group that `legitimate` does not explain."""
        given = self._design.columns_of(legitimate)
        slopes = invert(self._xx[np.ix_(given, given)])[0] @ self._xa[given]
        aa = self._aa - self._xa[given].T @ slopes
        xa = self._xa - self._xx[:, given] @ slopes
        ay = self._ay - self._xy[given] @ slopes
        removed = xa @ invert(aa)[0]
        return self._explained(self._xx - removed @ xa.T, self._xy - removed @ ay)

    def variance_split(self, proxies: Sequence[str]) -> VarianceSplit:
        """Split the variance of the fitted values between the proxies and the other features."""
        is_proxy = self._design.columns_of(proxies)
        slopes = invert(self._xx)[0] @ self._xy
        proxy_slopes, other_slopes = slopes * is_proxy, slopes * ~is_proxy
        from_proxies = float(proxy_slopes @ self._xx @ proxy_slopes)
        shared = (self._xx @ proxy_slopes)[~is_proxy]
        rebuilt = float(shared @ invert(self._xx[np.ix_(~is_proxy, ~is_proxy)])[0] @ shared)
        return {
            "proxies": list(proxies),
            "total": float(slopes @ self._xx @ slopes),
            "from_proxies": from_proxies,
            "from_others": float(other_slopes @ self._xx @ other_slopes),
            "cross_covariance": float(proxy_slopes @ self._xx @ other_slopes),
            "recoverable": min(rebuilt / from_proxies, 1.0) if from_proxies > 0 else None,
            "pairs": self._closest_pairs(is_proxy),
        }

    def _closest_pairs(self, is_proxy: Array) -> list[CorrelatedPair]:
        varies = np.diag(self._xx) > NEGLIGIBLE_VARIANCE
        left, right = np.nonzero(np.outer(is_proxy & varies, ~is_proxy & varies))
        correlation = self._xx[left, right] / np.sqrt(self._xx[left, left] * self._xx[right, right])
        in_own_units = self._xx[left, right] * self._design.scales[left] * self._design.scales[right]
        return [
            {
                "proxy": self._design.labels[left[pair]],
                "other": self._design.labels[right[pair]],
                "covariance": finite_or_none(in_own_units[pair]),
                "correlation": float(correlation[pair]),
            }
            for pair in np.argsort(-np.abs(correlation), kind="stable")[:_PAIRS_SHOWN]
        ]

    def _explained(self, xx: Array, xy: Array) -> float | None:
        return finite_or_none(np.clip(xy @ invert(xx)[0] @ xy / self._yy, 0, 1))


def r2_of(predictions: Array, target: Array) -> float | None:
    """Return the R² of some predictions, or None if the target is constant."""
    return float(1 - np.mean((target - predictions) ** 2) / target.var()) if np.ptp(target) > 0 else None


def without_group_means(predictions: Array, codes: Array) -> Array:
    """Return the predictions with every group's mean moved to the overall mean.

    A flexible model is adjusted at its output because it can read the group back from residual features:
    the residual of a 0/1 column takes different values in each group.
    """
    means = np.bincount(codes, weights=predictions) / np.maximum(np.bincount(codes), 1)
    return predictions - means[codes] + predictions.mean()
