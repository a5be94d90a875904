"""Compares two audits group by group. Both are samples, so the noise of both is counted."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from fairness_lib.arrays import Document, finite_or_none
from fairness_lib.audit.intervals import wilson, z_of
from fairness_lib.audit.measures import MIN_UNITS
from fairness_lib.audit.rates import RATES
from fairness_lib.audit.rows import spoken
from fairness_lib.audit.verdict import SIDE_CONFIDENCE
from fairness_lib.audit.weighted_means import student
from fairness_lib.text import match_key

_PHRASES = {name: rate.phrase for name, rate in RATES.items()}
_PHRASES |= {"group_mix": "share of all rows", "mean_prediction": "mean prediction"}


@dataclass(frozen=True)
class Figure:
    """`reach` gives the distances down and up to its bounds at a normal quantile."""

    value: float
    reach: Callable[[float], tuple[float, float]]


def proportion(rate: float, trials: float) -> Figure:
    def reach(z: float) -> tuple[float, float]:
        low, high = wilson(np.asarray(rate), np.asarray(trials), z)
        return rate - float(low), float(high) - rate

    return Figure(rate, reach)


def difference_bounds(before: Figure, now: Figure, z: float) -> tuple[float, float]:
    """Newcombe's bounds on now − before."""
    (before_down, before_up), (down, up) = before.reach(z), now.reach(z)
    change = now.value - before.value
    return change - float(np.hypot(down, before_up)), change + float(np.hypot(up, before_down))


def figure_of(audit: Document, entry: Document | None, kind: str) -> Figure | None:
    if entry is None or entry.get(kind) is None or None in (interval := entry["intervals"][kind]):
        return None
    if kind in RATES:
        return proportion(entry[kind], _trials(audit, entry, kind))
    if entry["rows"] < MIN_UNITS:
        return None
    error = (interval[1] - interval[0]) / 2 / _quantile(audit)

    def reach(z: float) -> tuple[float, float]:
        distance = float(student(z, np.asarray(entry["rows"]))) * error
        return distance, distance

    return Figure(entry[kind], reach)


def compare_audits(
    before: Document,
    now: Document,
    *,
    kinds: Collection[str],
    attributes: Collection[str],
    false_alarm_rate: float,
    min_change: float,
    scale: float = 1.0,
    rows_per_person: float = 1.0,
) -> list[Document]:
    """All comparisons share the rate of false alarms. A mean's change counts in units of `scale`."""
    pairs = list(_pairs(before, now, kinds, attributes, rows_per_person))
    z = -z_of(false_alarm_rate / 2 / max(len(pairs), 1))
    changes = []
    for kind, entry, old, new in pairs:
        low, high = difference_bounds(old, new, z)
        # Every window meets the same audit. Without a margin, one unusual audit would alarm for ever.
        margin = min_change * (scale if kind == "mean_prediction" else 1)
        changes.append(
            {"kind": kind, "by": entry["by"], "group": entry["group"], "before": old.value, "now": new.value}
            | {"low": finite_or_none(low), "high": finite_or_none(high)}
            | {"alarm": bool(low > margin or high < -margin)}
        )
    return changes


def describe(change: Document) -> str:
    style = ".4g" if change["kind"] == "mean_prediction" else ".1%"
    return (
        f"For {spoken(change['by'])} = {spoken(change['group'])}, the {_PHRASES[change['kind']]} "
        f"{'rose' if change['now'] > change['before'] else 'fell'} from {change['before']:{style}} "
        f"in the model's audit to {change['now']:{style}}."
    )


def _pairs(
    before: Document, now: Document, kinds: Collection[str], attributes: Collection[str], clumping: float
) -> Iterator[tuple[str, Document, Figure, Figure]]:
    old, new = (
        {(tuple(entry["by"]), tuple(map(match_key, entry["group"]))): entry for entry in audit["groups"]}
        for audit in (before, now)
    )
    shared = {by for by, _ in old} & {by for by, _ in new}
    # One person's rows share a group, so they say less about the mix than their number suggests.
    old_clumping = max(clumping, _design_effect(before))
    for key, entry in (old | new).items():
        if key[0] not in shared or not set(key[0]) <= set(attributes):
            continue
        shares = (_share(before, old.get(key), old_clumping), _share(now, new.get(key), clumping))
        yield "group_mix", entry, *shares
        for kind in kinds:
            was, is_now = figure_of(before, old.get(key), kind), figure_of(now, new.get(key), kind)
            if was and is_now:
                yield kind, entry, was, is_now


def _share(audit: Document, entry: Document | None, clumping: float) -> Figure:
    return proportion(entry["rows"] / audit["rows"] if entry else 0.0, audit["rows"] / clumping)


def _design_effect(audit: Document) -> float:
    largest = max(audit["groups"], key=lambda entry: entry["rows"])
    if largest["selection_rate"] is None:
        return 1.0
    return largest["rows"] / _trials(audit, largest, "selection_rate")


def _quantile(audit: Document) -> float:
    return z_of((1 + (audit["confidence"] or SIDE_CONFIDENCE)) / 2)


def _trials(audit: Document, entry: Document, kind: str) -> float:
    """The independent rows that give the audit's own interval, which allows for weights and shared ids."""
    low, high = entry["intervals"][kind]

    def excess_width(log_trials: float) -> float:
        return sum(proportion(entry[kind], np.exp(log_trials)).reach(_quantile(audit))) - (high - low)

    return 1.0 if excess_width(0) <= 0 else float(np.exp(brentq(excess_width, 0, 40, xtol=1e-6)))
