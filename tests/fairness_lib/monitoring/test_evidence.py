from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from fairness_lib.monitoring.breaches import HEAD_START, breach_evidence, spans_of, year_shares


def shares(hours):
    return year_shares([datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=float(each)) for each in hours])


@pytest.mark.parametrize(("step", "backlog"), [(1, 0), (24, 0), (24 * 7, 0), (730, 0), (24, 9)])
def test_a_year_spends_the_rate_at_any_pace(step, backlog):
    spent = shares(np.r_[np.zeros(backlog), np.arange(0, 8760 - 24 * backlog, step)]).sum()
    assert 0.9 < spent < 1.002


def test_a_backlog_counts_as_daily_windows():
    assert shares(np.arange(40) / 100) == pytest.approx(shares(np.arange(40) * 24))


@pytest.mark.parametrize("windows", [1, 2, 7, 365, 1001])
def test_the_spans_hold_every_share_once(windows):
    given = np.random.default_rng(0).random(windows)
    lengths, weights = spans_of(given)
    assert (lengths[0], lengths[-1], weights.sum()) == (1, windows, pytest.approx(given.sum()))


def alarmed(excesses, start=0, error=0.0707):
    """Whether each run ever alarms, on daily gaps with the noise of 200 rows."""
    gaps = excesses + np.random.default_rng(0).normal(0, error, (1500, len(excesses)))
    totals, daily = np.pad(gaps.cumsum(1), [(0, 0), (1, 0)]), shares(np.arange(len(excesses)) * 24)
    found = np.zeros(len(gaps), bool)
    for end in range(start + 1, len(excesses) + 1):
        lengths, weights = spans_of(daily[:end])
        means = (totals[:, [end]] - totals[:, end - lengths]) / lengths
        found |= breach_evidence(means, error / np.sqrt(lengths), weights, 0.05, 0.05).sum(1) >= 1
    return found.mean()


def test_a_model_right_at_its_limit_rarely_alarms_in_a_year():
    assert alarmed(np.zeros(365)) <= 0.055


def test_a_breach_is_caught_from_the_start_and_after_calm():
    assert alarmed(np.full(30, 0.05)) >= 0.88
    assert alarmed(np.r_[np.full(180, -0.07), np.full(50, 0.05)], start=180) >= 0.9


def test_newer_rows_within_the_limit_end_a_breach():
    weights, error = np.array([0.001, HEAD_START]), np.array([0.01, 0.007])
    assert breach_evidence(np.array([0.0, 0.1]), error, weights, 0.05, 0.05).sum() > 1
    assert breach_evidence(np.array([-0.05, 0.1]), error, weights, 0.05, 0.05).sum() == 0
