"""Measurement bias: the data describes one group less completely, or less truly, than another."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.design import Design, covariance, invert
from fairness_lib.diagnosis.equal_factors import at_equal_factors
from fairness_lib.diagnosis.findings import difference, finding, in_words, spoken
from fairness_lib.diagnosis.gaps import LEAST_EFFECT, clearest_gap
from fairness_lib.diagnosis.sample import Attribute, Sample
from fairness_lib.records.diagnosis import (
    BiasFinding,
    MeasurementEvidence,
    UnderstatedGroup,
    UnevenMissingness,
)

_LEAST_MISSING_GAP = 0.05
_MOST_UNKNOWN_SHARE = 0.10


def find_measurement(
    sample: Sample, design: Design, attribute: Attribute, predictions: Array, *, slopes_differ: bool
) -> BiasFinding | None:
    """Return a finding if values are missing unevenly, a group is understated, or many have no group."""
    missing = _uneven_missingness(sample, attribute)
    # As in tests of differential prediction, levels are compared only where slopes agree.
    understated = None if slopes_differ else _understated_group(sample, attribute, predictions)
    sentences = []
    if missing:
        (most, least), (high, low) = map(spoken, missing[0]["groups"]), missing[0]["rates"]
        others = f" ({len(missing)} features are uneven in this way)" if len(missing) > 1 else ""
        sentences.append(
            f"{missing[0]['feature']} is missing for {high:.1%} of {most} but {low:.1%} of {least}{others}."
        )
    if understated:
        low_group, high_group = map(spoken, understated["groups"])
        excess = difference(understated["excess"], sample.kind)
        sentences.append(
            f"The features put {low_group} below {high_group} by {excess} more than the outcomes bear out, "
            "so they may not measure the same thing for both."
        )
    if _MOST_UNKNOWN_SHARE < attribute.unknown_share < 1:
        sentences.append(f"{attribute.name} is not recorded for {attribute.unknown_share:.1%} of rows.")
    if not sentences:
        return None
    evidence: MeasurementEvidence = {
        "missing": missing,
        "understated": understated,
        "unknown_share": attribute.unknown_share,
        "features": (features := recorded_differently(sample, design, attribute)),
    }
    named = [f"Recorded differently: {in_words(features)}."] if len(features) > len(missing) else []
    return finding("measurement", attribute.name, " ".join([*sentences[:2], *named]), evidence)


def recorded_differently(sample: Sample, design: Design, attribute: Attribute) -> list[str]:
    """Return the features that understate a group, and then those that are missing unevenly.

    It fits no trees and draws nothing, so the remedy can repeat it cheaply and name the same features.
    """
    missing = [entry["feature"] for entry in _uneven_missingness(sample, attribute)]
    return list(dict.fromkeys([*_understating(sample, design, attribute), *missing]))


def _understating(sample: Sample, design: Design, attribute: Attribute) -> list[str]:
    """Return the features that lower a group whose outcomes are better than its features foretell.

    A feature must count in each of the two groups alone. One that counts in only one is aggregation bias.
    """
    if len(attribute.comparable) == 0:
        return []
    least = LEAST_EFFECT * float(sample.target.std())
    fit = at_equal_factors(design.matrix, sample, attribute)
    gap = clearest_gap(fit.adjusted, attribute, least=least, extra_variance=fit.variance)
    if gap is None or (shortfall := fit.means[gap.low] - fit.means[gap.high]) @ fit.slopes < least:
        return []
    slopes = [fit.slopes, *(_own_slopes(sample, design, attribute.codes == g) for g in (gap.high, gap.low))]
    parts = {
        name: min(float((shortfall * each)[design.columns_of([name])].sum()) for each in slopes)
        for name in dict.fromkeys(design.owners)
    }
    enough = max(least, *parts.values()) / 2
    return sorted((name for name in parts if parts[name] >= enough), key=lambda name: -parts[name])


def _own_slopes(sample: Sample, design: Design, rows: Array) -> Array:
    joint = covariance(np.column_stack([design.matrix[rows], sample.target[rows] - sample.target.mean()]))
    return invert(joint[:-1, :-1])[0] @ joint[:-1, -1]


def _uneven_missingness(sample: Sample, attribute: Attribute) -> list[UnevenMissingness]:
    incomplete = [feature for feature in sample.features if np.isnan(feature.values).any()]
    uneven: list[UnevenMissingness] = []
    for feature in incomplete:
        missing = np.isnan(feature.values).astype(float)
        if gap := clearest_gap(missing, attribute, least=_LEAST_MISSING_GAP, tries=len(incomplete)):
            uneven.append(
                {
                    "feature": feature.name,
                    "groups": [attribute.groups[gap.high], attribute.groups[gap.low]],
                    "rates": attribute.means(missing)[[gap.high, gap.low]].tolist(),
                    "p_value": gap.p_value,
                }
            )
    return sorted(uneven, key=lambda entry: entry["rates"][1] - entry["rates"][0])


def _understated_group(sample: Sample, attribute: Attribute, predictions: Array) -> UnderstatedGroup | None:
    """Return a group that the features place further below another than its outcomes do."""
    least = LEAST_EFFECT * float(sample.target.std())
    gap = clearest_gap(sample.target - predictions, attribute, least=least)
    if gap is None:
        return None
    pair = [gap.high, gap.low]
    predicted = attribute.means(predictions)[pair]
    # Otherwise the features only fall short of a difference in outcomes, which is the historical finding.
    if predicted[1] - predicted[0] < least:
        return None
    return {
        "groups": [attribute.groups[code] for code in pair],
        "predicted": predicted.tolist(),
        "observed": attribute.means(sample.target)[pair].tolist(),
        "excess": gap.size,
        "p_value": gap.p_value,
    }
