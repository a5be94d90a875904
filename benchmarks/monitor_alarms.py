"""Measures how soon monitoring catches a lasting breach, and how often it alarms on a model within its limit.

Years of windows are simulated as counts, and judged by `breach_evidence`, which decides the pooled alarm.
A few streams then go through `monitor_window` as files, to show that it alarms on the same day.

Run from the repository's root: python benchmarks/monitor_alarms.py
"""

import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fairness_lib.audit.intervals import wilson, z_of
from fairness_lib.jobs import monitor
from fairness_lib.monitoring import breaches

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.streams import Stream

LIMIT, RUNS, YEAR = 0.1, 2000, 365
RATES = (0.01, 0.05, 0.2, 0.5)


def draw(gaps, rows, seed, runs=RUNS):
    """Return the rows and the selected of two even groups, each indexed [group, run, window].

    Their rates lie either side of a half, where a gap is noisiest.
    """
    random = np.random.default_rng(seed)
    first = random.binomial(rows, 0.5, (runs, len(gaps)))
    sizes = np.array([first, rows - first])
    return sizes, random.binomial(sizes, 0.5 + np.array([-gaps, gaps])[:, None] / 2)


def gap_and_reach(sizes, selected, z):
    """Return the second group's lead, and the distance down to Newcombe's bound."""
    with np.errstate(invalid="ignore"):
        rates = selected / sizes
    low, high = wilson(rates, sizes, z)
    return rates[1] - rates[0], np.hypot(rates[1] - low[1], high[0] - rates[0])


def strengths(sizes, selected, hours=24, start=0):
    """Return each run's pooled evidence at each window from `start`, for a `false_alarm_rate` of 1."""
    windows, midnight = sizes.shape[-1], datetime(2025, 1, 1, tzinfo=UTC)
    shares = breaches.year_shares([midnight + timedelta(hours=hours * each) for each in range(windows)])
    totals = [np.pad(each.cumsum(-1), [(0, 0), (0, 0), (1, 0)]) for each in (sizes, selected)]
    found = []
    for end in range(start + 1, windows + 1):
        lengths, weights = breaches.spans_of(shares[:end][-1001:])
        gap, reach = gap_and_reach(
            *(each[..., [end]] - each[..., end - lengths] for each in totals), breaches.REACH
        )
        breach = breaches.breach_that_matters(LIMIT)
        found.append(
            breaches.breach_evidence(gap - LIMIT, reach / breaches.REACH, weights, breach, 1).sum(-1)
        )
    return np.array(found).T, shares[start:]


def alarms(counts, pooled, shares, rate):
    """Return whether each window has a rule's alarm, from the pool or from its own rows."""
    z = np.array([-z_of(breaches.window_rate(rate, share) / 2 / 2) for share in shares])
    gap, reach = gap_and_reach(*(each[..., -len(shares) :] for each in counts), z)
    return (pooled * rate >= 1) | (gap - reach > LIMIT)


def days_to(found):
    return np.where(found.any(1), found.argmax(1) + 1, np.inf)


def false_alarms():
    print(f"Any alarm in a year, of {RUNS:,} runs; then any early warning at the default rate")
    for gap in (0.1, 0.09, 0.08):
        counts = draw(np.full(YEAR, gap), 200, seed=1)
        pooled, shares = strengths(*counts)
        shown = [f"{rate}: {alarms(counts, pooled, shares, rate).any(1).mean():.1%}" for rate in RATES]
        print(f"  gap {gap}", *shown, f"warning: {(pooled * 0.05 >= breaches.WARNING).any(1).mean():.1%}")
    for rows, hours, runs in ((8, 1, 300), (30, 24, RUNS), (5000, 24, RUNS), (6000, 730, RUNS)):
        counts = draw(np.full(YEAR * 24 // hours, LIMIT), rows, seed=2, runs=runs)
        found = alarms(counts, *strengths(*counts, hours), 0.05).any(1)
        print(f"  at the limit, {rows} rows every {hours} hours: {found.sum()} of {runs}")


def detection():
    print("Caught within 30 days (days to catch 90%), at 200 rows a day unless stated")
    cases = [(0.15, 0, 0, 200), (0.15, 180, 0.08, 200), (0.15, 180, 0.03, 200), (0.2, 180, 0.08, 200)]
    for gap, calm, before, rows in [*cases, (0.15, 180, 0.08, 320)]:
        counts = draw(np.r_[np.full(calm, before), np.full(90, gap)], rows, seed=3)
        pooled, shares = strengths(*counts, start=calm)
        days = {rate: days_to(alarms(counts, pooled, shares, rate)) for rate in RATES}
        days["warning"] = days_to(pooled * 0.05 >= breaches.WARNING)
        shown = [
            f"{name}: {(each <= 30).mean():.0%} ({np.quantile(each, 0.9, method='higher'):.0f})"
            for name, each in days.items()
        ]
        print(f"  gap {gap} after {calm} days at {before}, {rows} rows", *shown)


def agreement(folder):
    print("First alarm of a rule, by the counts and by monitor_window; windows with any other alarm")
    for seed, gap in enumerate((0.15, 0.15, 0.15, 0.15, 0.1, 0.1)):
        stream = Stream(folder / str(seed), approved_gap=0.08, seed=seed)
        with patch.object(monitor, "monitor_page", lambda _: ""):
            windows = [stream.judge(stream.rows(200, gap)) for _ in range(40)]
        groups = [window["audit"]["groups"] for window in windows]
        counts = [
            np.array([[g[key] for g in each] for each in groups]).T[:, None] for key in ("rows", "selected")
        ]
        kinds = [{alarm["kind"] for alarm in window["alarms"]} for window in windows]
        whole = days_to(np.array([["rule" in each for each in kinds]]))[0]
        counted = days_to(alarms(counts, *strengths(*counts), 0.05))[0]
        print(
            f"  gap {gap}: day {counted:.0f}, day {whole:.0f}; {sum(bool(each - {'rule'}) for each in kinds)}"
        )


if __name__ == "__main__":
    false_alarms()
    detection()
    with tempfile.TemporaryDirectory() as scratch:
        agreement(Path(scratch))
