"""A Chow test on what a model got wrong: would a group gain from slopes of its own?

The residuals are fitted with slopes common to all groups, and with each group's own. Every group has its
own intercept in both fits, so a mere difference in level counts for nothing. For labels the fit is one
Newton step on the log-odds.
"""

from dataclasses import dataclass
from typing import assert_never

import numpy as np
from scipy.special import chdtrc

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.design import NEGLIGIBLE_VARIANCE, Design, invert
from fairness_lib.diagnosis.gaps import SIGNIFICANCE
from fairness_lib.diagnosis.sample import Attribute, Sample
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.diagnosis import SlopeGain

_LEAST_ROWS_PER_COLUMN = 10


@dataclass(frozen=True)
class _GroupFit:
    """Gradient and curvature of a group's loss in the slopes. Both are means over its rows."""

    code: int
    rows: int
    gradient: Array
    curvature: Array
    loss: float
    dispersion: float


def groups_with_own_slopes(
    sample: Sample, design: Design, attribute: Attribute, codes: Array, predictions: Array, least_gain: float
) -> list[SlopeGain]:
    """Return the groups among `codes` whose loss would fall significantly, and by the share `least_gain`."""
    fits = [_fit(sample, design, predictions, attribute.codes, int(code)) for code in codes]
    total = sum(fit.rows for fit in fits)
    pooled = invert(np.sum([fit.curvature * fit.rows / total for fit in fits], axis=0))[0]
    common_slopes = pooled @ np.sum([fit.gradient * fit.rows / total for fit in fits], axis=0)

    worse_off: list[SlopeGain] = []
    for fit in fits:
        unexplained = fit.gradient - fit.curvature @ common_slopes
        inverse, rank = invert(fit.curvature)
        if rank == 0 or fit.dispersion <= NEGLIGIBLE_VARIANCE * sample.target.var():
            continue
        saving = float(unexplained @ inverse @ unexplained)
        by_chance = fit.dispersion * (rank / fit.rows - float(np.sum(fit.curvature * pooled)) / total)
        gain = min((saving - by_chance) / fit.loss, 1.0)
        p_value = len(fits) * float(chdtrc(rank, fit.rows * saving / fit.dispersion))
        if gain >= least_gain and p_value < SIGNIFICANCE:
            features = _features_that_differ(design, fit, unexplained)
            group = attribute.groups[fit.code]
            worse_off.append({"group": group, "gain": gain, "p_value": p_value, "features": features})
    return sorted(worse_off, key=lambda entry: -entry["gain"])


def _fit(sample: Sample, design: Design, predictions: Array, codes: Array, code: int) -> _GroupFit:
    rows = codes == code
    matrix, target, predicted = design.matrix[rows], sample.target[rows], predictions[rows]
    residual = target - predicted
    match sample.kind:
        case DecisionKind.YES_OR_NO:
            # Without the floor, one surprise at a near-certain score would outweigh all other rows.
            chance = predicted.clip(0.02, 0.98)
            weights = chance * (1 - chance)
            loss = float(-2 * np.log(np.where(target == 1, chance, 1 - chance)).mean())
            dispersion = max(1.0, float(np.mean(residual**2 / weights)))
        case DecisionKind.NUMERIC:
            weights = np.ones(len(target))
            loss = dispersion = float(residual.var())
        case _:
            assert_never(sample.kind)
    supported = np.count_nonzero(matrix, axis=0) >= _LEAST_ROWS_PER_COLUMN
    centred = (matrix - weights @ matrix / weights.sum()) * supported
    gradient = residual @ centred / len(target)
    centred *= np.sqrt(weights / len(target))[:, None]
    return _GroupFit(code, len(target), gradient, centred.T @ centred, loss, dispersion)


def _features_that_differ(design: Design, fit: _GroupFit, unexplained: Array) -> list[str]:
    """Return up to three features whose own slopes would, taken singly, save the most beyond chance."""
    savings = {}
    for feature in dict.fromkeys(design.owners):
        own = design.columns_of([feature])
        inverse, rank = invert(fit.curvature[np.ix_(own, own)])
        savings[feature] = unexplained[own] @ inverse @ unexplained[own] - fit.dispersion * rank / fit.rows
    best, *rest = sorted(savings, key=lambda feature: -savings[feature])
    return [best, *(feature for feature in rest[:2] if savings[feature] > savings[best] / 4)]
