"""Finds gaps that a rule's own figure cancels: between strata, and between errors of opposite sign."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit import wording
from fairness_lib.audit.comparisons import Comparison, excess_limit, rate_contrasts
from fairness_lib.audit.counts import Tally
from fairness_lib.audit.intervals import Contrast, Estimates, differences
from fairness_lib.audit.measures import CALIBRATION_BINS, score_bins
from fairness_lib.audit.rates import divide
from fairness_lib.audit.rows import spoken
from fairness_lib.audit.verdict import Judgement, judge
from fairness_lib.policy.rule import Rule


def hidden_gap(rule: Rule, comparison: Comparison, tally: Tally, confidence: float) -> str | None:
    """Describe a gap that is proved beyond the limit though the rule's figure hides it, if there is one.

    It takes proof, corrected for the number of places searched, so a fair model is not held back.
    """

    def proof(contrasts: list[Contrast], tries: int) -> Judgement | None:
        judgement = judge(contrasts, comparison.panel, excess_limit(rule), confidence, tries)
        return judgement if judgement.verdict == "fail" else None

    if rule.given and len(comparison.layers) > 1:
        plain = rule.model_copy(update={"given": ()})
        found = []
        for layer in comparison.layers:
            contrasts, _ = rate_contrasts(plain, tally, [layer], comparison.panel)
            if judgement := proof(contrasts, len(comparison.layers)):
                figures = wording.figures(plain, replace(comparison, contrasts=contrasts), judgement)
                where = f"{' / '.join(rule.given)} is {spoken(tally.strata[layer][len(rule.within) :])}"
                found.append((judgement.observed, f"Where {where}, t{figures[1:]}"))
        if found:
            return f"{max(found)[1]} That is proved beyond the limit, and the average over strata hides it."
    for where, contrast, tries in _signed_errors(rule, comparison):
        if (judgement := proof([contrast], tries)) and judgement.pair:
            errors = wording.signed_errors(rule, contrast.estimates.values, judgement.pair[1:], tally.groups)
            return f"{where}, {errors}. That gap is proved beyond the limit, and the sizes of errors hide it."
    return None


def _signed_errors(rule: Rule, comparison: Comparison) -> Iterator[tuple[str, Contrast, int]]:
    """Yield gaps in the mean error, each with where it lies and the number of such places."""
    measures = comparison.measures
    if measures is None or rule.metric not in ("calibration", "error"):
        return
    rows = measures.rows
    assert rows.labels is not None
    if rule.metric == "error":
        gaps = differences(measures.signed_error(rows.outcomes.astype(float) - rows.labels))
        # A ratio allows a gap of 1 − ratio times the larger error.
        sizes = comparison.contrasts[0].estimates.values
        yield "On average", gaps if rule.min_ratio is None else _over(gaps, np.fmax.outer(sizes, sizes)), 1
        return
    assert rows.scores is not None
    misses, bins = rows.scores - rows.labels, score_bins(rows.scores)
    yield "On average", differences(measures.signed_error(misses)), 1
    for step in np.unique(bins[measures.inside]):
        errors = measures.signed_error(np.where(bins == step, misses, np.nan))
        where = f"From {step / CALIBRATION_BINS:.0%} to {(step + 1) / CALIBRATION_BINS:.0%}"
        yield where, _where_opposite(errors), CALIBRATION_BINS


def _over(gaps: Contrast, scale: Array) -> Contrast:
    def bounds(z: float) -> tuple[Array, Array]:
        low, high = gaps.bounds(z)
        return divide(low, scale), divide(high, scale)

    return replace(gaps, observed=divide(gaps.observed, scale), bounds=bounds)


def _where_opposite(errors: Estimates) -> Contrast:
    """Return gaps that can be proved only where one group is surely too high, and the other too low."""
    gaps = differences(errors)

    def bounds(z: float) -> tuple[Array, Array]:
        (low, high), (least, most) = gaps.bounds(z), errors.bounds(z)
        return np.where(np.outer(least > 0, most < 0), low, -np.inf), high

    return replace(gaps, bounds=bounds)
