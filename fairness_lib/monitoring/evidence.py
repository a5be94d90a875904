"""Adds up the evidence that a limit is broken, over every window at which the breach may have begun.

This is the Shiryaev–Roberts statistic (Roberts 1966), with each window weighted by the share of a year that
it stands for. While the limit holds, the statistic grows on average by no more than those shares, so the
chance that it reaches 1 / rate within a year is at most `rate`, however many windows the year has.
"""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from fairness_lib.arrays import Array

# Of a year's false alarms, the part for this test. The rest is for single windows, and for changes.
POOLED_PART = 0.95
# The part of that kept for a model that was over the limit from its first window.
HEAD_START = 0.5
# This much of the evidence for an alarm gives an early warning.
WARNING = 0.05
# The quantile at which a bound's distance is turned into a standard error. Alarms are decided near it.
REACH = 3.0
# Breaches that are bet on, as multiples of the one that matters most, and the stake on each.
_BETS = ((1.0, 0.87), (0.4, 0.1), (2.5, 0.03))
# Newer rows that are this many standard errors within the limit show that a breach is over.
_RECOVERED = 2.33
# Evidence comes in steps, so it passes a boundary by about this many of their standard deviations, and the
# boundary may be that much lower (Siegmund 1985). Steps count as no larger than 1, where that holds well.
_OVERSHOOT = 0.583
_SPAN_GROWTH = 1.2
_HOUR, _DAY, _YEAR = 3600, 86_400, 365 * 86_400
_PACE_DAYS = 28


def year_shares(times: Sequence[datetime]) -> Array:
    """Return each window's share of a year's false alarms, from the times at which they were first judged.

    That follows the pace of the last four weeks. The first hour's windows are a backlog, and count as daily.
    """
    seconds = np.maximum.accumulate([(each - times[0]).total_seconds() for each in times])
    backlog = int((seconds < _HOUR).sum())
    starts = np.maximum(seconds - _PACE_DAYS * _DAY, seconds[backlog - 1])
    recent = np.arange(1, len(times) + 1) - np.searchsorted(seconds, starts, side="right")
    each = np.where(seconds < _HOUR, _DAY, (seconds - starts) / np.maximum(recent, 1))
    shares = (1 - HEAD_START) * each / _YEAR
    shares[0] += HEAD_START
    return shares


def spans_of(shares: Array) -> tuple[Array, Array]:
    """Return how many of the newest windows each span pools, and the shares of the starts nearest to it."""
    count = len(shares)
    lengths = _SPAN_GROWTH ** np.arange(np.log(count) / np.log(_SPAN_GROWTH))
    lengths = np.unique(np.append(lengths.round(), count).astype(int))
    firsts = np.append(0, (lengths[:-1] + lengths[1:]) // 2)
    return lengths, np.add.reduceat(shares[::-1], firsts)


def breach_evidence(excess: Array, error: Array, weights: Array, breach: float, rate: float) -> Array:
    """Return each span's evidence of a breach. A sum of 1 over the spans raises an alarm.

    `excess` is how far a span's figure lies beyond the limit, with its standard `error`. Their last axis
    runs over the spans, shortest first. The test is most sensitive to an excess of `breach`, and `rate` is
    this comparison's part of `false_alarm_rate`.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.zeros_like(excess)
        for size, stake in _BETS:
            bet = size * breach
            overshoot = _OVERSHOOT * np.minimum(np.nan_to_num(bet / error[..., :1]), 1)
            ratio += stake * np.exp(np.minimum(bet * (excess - bet / 2) / error**2 + overshoot, 100))
        over = np.logical_or.accumulate(excess < -_RECOVERED * error, axis=-1)
    return np.where(over, 0, np.nan_to_num(ratio)) * weights * rate * POOLED_PART


def window_rate(rate: float, share: float) -> float:
    """Return the chance of a false alarm that one window may spend on itself, and again on its pool."""
    return rate * (1 - POOLED_PART) / 2 * share


def breach_that_matters(limit: float) -> float:
    """Return the excess that the test is tuned to: half the limit again, and at least two points."""
    return max(limit / 2, 0.02)
