"""The four sources of bias that data can show. A finding must be both significant and large."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, chdtrc, ndtr, ndtri
from sklearn.linear_model import LogisticRegression, Ridge

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.study import (
    NEGLIGIBLE_VARIANCE,
    SIGNIFICANCE,
    DesignMatrix,
    SampledAttribute,
    Study,
    covariance,
    invert,
    predicted,
    squared_distances,
    within_groups,
)
from fairness_lib.records.diagnosis import (
    MOST_UNKNOWN_SHARE,
    AggregationEvidence,
    BiasEvidence,
    BiasFinding,
    HistoricalEvidence,
    MeasurementEvidence,
    RepresentationEvidence,
    ScarceGroup,
    SlopeGain,
    Source,
    UnderfittedGroup,
    UnderstatedGroup,
    UnevenMissingness,
)
from fairness_lib.statements import statement

# Aggregation bias is tested in groups of this size, and in this many of them.
MIN_ROWS = 100
MAX_GROUPS = 12
# A boosted model recovers part of the difference through proxies, so less is left to gain over it.
_LEAST_GAIN_OVER_BOOSTED = 0.01
_LEAST_GAIN_OVER_LINEAR = 0.02
_LEAST_ROWS_PER_COLUMN = 10
_LEAST_OF_REFERENCE = 0.8
_LEAST_OF_LARGEST = 0.25
_LEAST_MISSING_GAP = 0.05


def findings_of_attribute(study: Study, attribute: SampledAttribute) -> list[BiasFinding]:
    """Return a finding for each source of bias that the data shows by this attribute."""
    aggregation = _aggregation(study, attribute)
    found: dict[Source, BiasEvidence | None] = {
        "historical": _historical(study, attribute),
        "representation": _representation(study, attribute),
        "measurement": _measurement(study, attribute, slopes_differ=aggregation is not None),
        "aggregation": aggregation,
    }
    facts = {"attribute": attribute.name, "regression": study.kind.regression, "legitimate": study.legitimate}
    return [
        {
            "source": source,
            "attribute": attribute.name,
            "summary": statement(f"{source}_bias", **facts, **evidence),
            "evidence": evidence,
        }
        for source, evidence in found.items()
        if evidence
    ]


def recorded_differently(study: Study, attribute: SampledAttribute) -> list[str]:
    """Return the features that understate a group, and then those that are missing unevenly.

    It fits no trees and draws nothing, so the remedy can repeat it cheaply and name the same features.
    """
    missing = [entry["feature"] for entry in _uneven_missingness(study, attribute)]
    return list(dict.fromkeys([*_understating(study, attribute), *missing]))


def _historical(study: Study, attribute: SampledAttribute) -> HistoricalEvidence | None:
    """Find two groups whose mean outcomes differ, and still do at equal legitimate features."""
    gap = _clearest_gap(study.target, attribute, study.least_effect)
    if gap and study.legitimate:
        factors = study.design.matrix[:, study.design.columns_of(study.legitimate)]
        gap = _gap_at_equal(factors, study, attribute)[0]
    if gap is None:
        return None
    means = attribute.means(study.target)[gap.pair].tolist()
    return {
        "groups": attribute.names(gap.pair),
        "means": means,
        "gap": means[0] - means[1],
        "gap_given_legitimate": gap.size if study.legitimate else None,
        "p_value": gap.p_value,
    }


def _representation(study: Study, attribute: SampledAttribute) -> RepresentationEvidence | None:
    """Find groups with too few rows for their share of a reference population, or beside the largest."""
    rows = dict(zip(attribute.groups, attribute.rows_before_sampling.tolist(), strict=True))
    if not (total := sum(rows.values())):
        return None
    reference = study.references.get(attribute.name)
    largest, tested = max(rows.values()), reference or rows
    scarce: list[ScarceGroup] = []
    for group in tested:
        own, due = rows.get(group, 0), float(reference[group]) if reference else None
        # The chance of so few rows, if the group had its due share or were as common as the largest.
        chance = bdtr(own, own + largest, 0.5) if due is None else bdtr(own, total, due)
        least = _LEAST_OF_LARGEST * largest if due is None else _LEAST_OF_REFERENCE * due * total
        if own < least and (p := float(chance) * len(tested)) < SIGNIFICANCE:
            share = own / total
            scarce.append({"group": group, "rows": own, "share": share, "reference_share": due, "p_value": p})
    if not scarce:
        return None
    return {"groups": scarce, "largest": attribute.groups[0], "largest_share": largest / total}


def _measurement(
    study: Study, attribute: SampledAttribute, *, slopes_differ: bool
) -> MeasurementEvidence | None:
    """Find values that are missing unevenly, a group that is understated, or many rows with no group."""
    missing = _uneven_missingness(study, attribute)
    # As in tests of differential prediction, levels are compared only where slopes agree.
    understated = None if slopes_differ else _understated_group(study, attribute)
    if not (missing or understated or MOST_UNKNOWN_SHARE < attribute.unknown_share < 1):
        return None
    return {
        "missing": missing,
        "understated": understated,
        "unknown_share": attribute.unknown_share,
        "features": recorded_differently(study, attribute),
    }


def _uneven_missingness(study: Study, attribute: SampledAttribute) -> list[UnevenMissingness]:
    incomplete = [feature for feature in study.features if np.isnan(feature.values).any()]
    uneven: list[UnevenMissingness] = []
    for feature in incomplete:
        missing = np.isnan(feature.values).astype(float)
        if gap := _clearest_gap(missing, attribute, _LEAST_MISSING_GAP, tries=len(incomplete)):
            groups, rates = attribute.names(gap.pair), attribute.means(missing)[gap.pair].tolist()
            uneven.append({"feature": feature.name, "groups": groups, "rates": rates, "p_value": gap.p_value})
    return sorted(uneven, key=lambda entry: entry["rates"][1] - entry["rates"][0])


def _understated_group(study: Study, attribute: SampledAttribute) -> UnderstatedGroup | None:
    """Return a group that the features place further below another than its outcomes do."""
    if (gap := _clearest_gap(study.target - study.predictions, attribute, study.least_effect)) is None:
        return None
    predictions = attribute.means(study.predictions)[gap.pair]
    # Otherwise the features only fall short of a difference in outcomes, which is the historical finding.
    if predictions[1] - predictions[0] < study.least_effect:
        return None
    return {
        "groups": attribute.names(gap.pair),
        "predicted": predictions.tolist(),
        "observed": attribute.means(study.target)[gap.pair].tolist(),
        "excess": gap.size,
        "p_value": gap.p_value,
    }


def _understating(study: Study, attribute: SampledAttribute) -> list[str]:
    """Return the features that lower a group whose outcomes are better than its features foretell.

    A feature must count in each of the two groups alone. One that counts in only one is aggregation bias.
    """
    if len(attribute.comparable) == 0:
        return []
    design, least = study.design, study.least_effect
    gap, common, means = _gap_at_equal(design.matrix, study, attribute)
    if gap is None or (shortfall := means[gap.pair[1]] - means[gap.pair[0]]) @ common < least:
        return []
    slopes = [common, *(_own_slopes(study, attribute.codes == group) for group in gap.pair)]
    parts = {
        name: min(float((shortfall * each)[design.columns_of([name])].sum()) for each in slopes)
        for name in dict.fromkeys(design.owners)
    }
    enough = max(least, *parts.values()) / 2
    return sorted((name for name in parts if parts[name] >= enough), key=lambda name: -parts[name])


def _own_slopes(study: Study, rows: Array) -> Array:
    joint = covariance(np.column_stack([study.design.matrix[rows], study.target[rows] - study.target.mean()]))
    return invert(joint[:-1, :-1])[0] @ joint[:-1, -1]


def _aggregation(study: Study, attribute: SampledAttribute) -> AggregationEvidence | None:
    """Find groups that a model of their own would serve better than a pooled one.

    A group must gain over two pooled models, since each alone can mislead. A linear model mistakes one
    curve, on which groups lie at different places, for two slopes. A boosted model that cannot see the
    group bends itself to a difference in level, which leaves slopes behind.
    """
    codes = np.flatnonzero(attribute.sizes >= MIN_ROWS)[:MAX_GROUPS]
    member = attribute.codes[:, None] == codes
    rows = member.any(axis=1)
    if len(codes) < 2 or np.ptp(study.target[rows]) == 0:
        return None
    if not (suspects := _chow_test(study, attribute, codes, study.predictions, _LEAST_GAIN_OVER_BOOSTED)):
        return None
    matrix = np.column_stack([study.design.matrix, member])
    model = study.kind.pick(yes_or_no=LogisticRegression(solver="newton-cholesky"), numeric=Ridge())
    linear = predicted(model.fit(matrix[rows], study.target[rows]), matrix, study.kind)
    over_linear = _chow_test(study, attribute, codes, linear, _LEAST_GAIN_OVER_LINEAR)
    gains = {entry["group"]: entry["gain"] for entry in over_linear}
    worse_off: list[UnderfittedGroup] = [
        {**one, "gain_over_linear": gains[one["group"]]} for one in suspects if one["group"] in gains
    ]
    return {"groups": worse_off} if worse_off else None


def _chow_test(
    study: Study, attribute: SampledAttribute, codes: Array, predictions: Array, least_gain: float
) -> list[SlopeGain]:
    """Return the groups among `codes` whose loss would fall significantly, and by the share `least_gain`.

    The residuals are fitted with slopes common to all groups, and with each group's own. Every group has its
    own intercept in both fits, so a mere difference in level counts for nothing. For labels the fit is one
    Newton step on the log-odds.
    """
    fits = [_GroupFit(study, predictions, attribute.codes == code) for code in codes]
    total = sum(fit.rows for fit in fits)
    pooled = invert(np.sum([fit.curvature * fit.rows / total for fit in fits], axis=0))[0]
    common_slopes = pooled @ np.sum([fit.gradient * fit.rows / total for fit in fits], axis=0)

    worse_off: list[SlopeGain] = []
    for group, fit in zip(attribute.names(codes), fits, strict=True):
        unexplained = fit.gradient - fit.curvature @ common_slopes
        inverse, rank = invert(fit.curvature)
        if rank == 0 or fit.dispersion <= NEGLIGIBLE_VARIANCE * study.target.var():
            continue
        saving = float(unexplained @ inverse @ unexplained)
        by_chance = fit.dispersion * (rank / fit.rows - float(np.sum(fit.curvature * pooled)) / total)
        gain = min((saving - by_chance) / fit.loss, 1.0)
        p_value = len(fits) * float(chdtrc(rank, fit.rows * saving / fit.dispersion))
        if gain >= least_gain and p_value < SIGNIFICANCE:
            features = _features_that_differ(study.design, fit, unexplained)
            worse_off.append({"group": group, "gain": gain, "p_value": p_value, "features": features})
    return sorted(worse_off, key=lambda entry: -entry["gain"])


class _GroupFit:
    """Gradient and curvature of a group's loss in the slopes. Both are means over its rows."""

    def __init__(self, study: Study, predictions: Array, rows: Array) -> None:
        matrix, target, predictions = study.design.matrix[rows], study.target[rows], predictions[rows]
        self.rows, residual = len(target), target - predictions
        if study.kind.regression:
            weights = np.ones(self.rows)
            self.loss = self.dispersion = float(residual.var())
        else:
            # Without the floor, one surprise at a near-certain score would outweigh all other rows.
            chance = predictions.clip(0.02, 0.98)
            weights = chance * (1 - chance)
            self.loss = float(-2 * np.log(np.where(target == 1, chance, 1 - chance)).mean())
            self.dispersion = max(1.0, float(np.mean(residual**2 / weights)))
        supported = np.count_nonzero(matrix, axis=0) >= _LEAST_ROWS_PER_COLUMN
        centred = (matrix - weights @ matrix / weights.sum()) * supported
        self.gradient = residual @ centred / self.rows
        centred *= np.sqrt(weights / self.rows)[:, None]
        self.curvature = centred.T @ centred


def _features_that_differ(design: DesignMatrix, fit: _GroupFit, unexplained: Array) -> list[str]:
    """Return up to three features whose own slopes would, taken singly, save the most beyond chance."""
    savings = {}
    for feature in dict.fromkeys(design.owners):
        own = design.columns_of([feature])
        inverse, rank = invert(fit.curvature[np.ix_(own, own)])
        savings[feature] = unexplained[own] @ inverse @ unexplained[own] - fit.dispersion * rank / fit.rows
    best, *rest = sorted(savings, key=lambda feature: -savings[feature])
    return [best, *(feature for feature in rest[:2] if savings[feature] > savings[best] / 4)]


@dataclass(frozen=True)
class _Gap:
    """The codes of a higher group and a lower, the difference of their means, and its adjusted p-value."""

    pair: list[int]
    size: float
    p_value: float


def _clearest_gap(
    values: Array,
    attribute: SampledAttribute,
    least: float,
    *,
    tries: int = 1,
    extra_variance: Array | float = 0.0,
) -> _Gap | None:
    """Return the pair of groups surest to differ most, of those that differ significantly and by `least`.

    `tries` counts the other places where the caller looks. `extra_variance` is by pair of comparable groups.
    """
    groups = attribute.comparable
    if len(groups) == 0 or np.ptp(values) == 0:
        return None
    centred = values - values.mean()
    means = attribute.means(centred)[groups]
    own = attribute.means(centred**2)[groups] - means**2
    # A small group whose rows happen to agree is not thereby certain.
    noise = np.maximum(own, np.average(own, weights=attribute.sizes[groups])) / attribute.sizes[groups]
    error = np.sqrt(np.maximum(np.add.outer(noise, noise) + extra_variance, 1e-12 * values.var()))
    sizes = np.subtract.outer(means, means)
    comparisons = tries * len(groups) * (len(groups) - 1)
    at_least = np.where(sizes >= least, sizes + ndtri(SIGNIFICANCE / comparisons) * error, 0)
    high, low = np.unravel_index(np.argmax(at_least), sizes.shape)
    if at_least[high, low] <= 0:
        return None
    p_value = comparisons * ndtr(-sizes[high, low] / error[high, low])
    return _Gap(groups[[high, low]].tolist(), float(sizes[high, low]), float(p_value))


def _gap_at_equal(
    factors: Array, study: Study, attribute: SampledAttribute
) -> tuple[_Gap | None, Array, Array]:
    """Return the clearest gap in outcomes where these columns are equal, their slopes, and groups' means.

    This is an analysis of covariance. Slopes are fitted within groups, or the factors would take the credit
    for the group's own effect.
    """
    joint = np.column_stack([factors, study.target - study.target.mean()])
    means, within = within_groups(joint[attribute.known], attribute.codes[attribute.known])
    precision = invert(within[:-1, :-1])[0]
    slopes = precision @ within[:-1, -1]
    noise = (within[-1, -1] - slopes @ within[:-1, -1]) / attribute.known.sum()
    centres = means[attribute.comparable, :-1]
    variance = noise * squared_distances(centres @ precision @ centres.T)
    adjusted = study.target - factors @ slopes
    gap = _clearest_gap(adjusted, attribute, study.least_effect, extra_variance=variance)
    return gap, slopes, means[:, :-1]
