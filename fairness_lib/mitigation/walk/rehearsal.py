"""Rehearses walks along a line, on test sets that are simulated from the development rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.rates import CELLS
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.walk.line import STEPS, Line
from fairness_lib.policy.schema import Policy
from fairness_lib.records.search import PairName

DRAWS = 200
# The rows whose scatter stands for that of all, and the most atoms for which the draws fit in memory.
SCATTERED_ROWS, MOST_ATOMS = 10_000, 200
# What a walk that passes at no cost is worth is 1. A two-ended one must be this much better to be used.
WORTHWHILE = 0.005
# A model that is within the limits and not proved counts for this share of a proved one, as in the search;
# or for the second, where later looks may still prove it.
UNPROVED, EXTENDABLE = 0.5, 0.9


@dataclass(frozen=True)
class Plan:
    """A walk over a line's candidates from `first` to `last`, with its chance and its expected worth."""

    line: Line
    first: int
    last: int
    fallback: int
    closing: list[PairName] | None = None
    chance: float = 0.0
    # None where it was not rehearsed.
    worth: float | None = None


def can_rehearse(forecast: Forecast) -> bool:
    """Return whether each rule is a set of limits on pairs of rates, which counts can rehearse."""
    plain = all(
        rule.rates and rule.metric != "average_odds" and rule.min_rate is None for rule in forecast.rules
    )
    return plain and forecast.size <= MOST_ATOMS


def may_have_two_ends(policy: Policy) -> bool:
    """Return whether a verdict is just its pairs' bounds, which two walks can then share out."""
    simple = all(len(rule.by) == 1 and not (rule.within or rule.given) for rule in policy.rule)
    counted = (
        all(each.measured for each in policy.sensitive.values()) and not policy.data.labels_missing_at_random
    )
    # Later looks go on with the model that the first look met, and a two-ended walk has no such model.
    return simple and counted and policy.gate.max_looks == 1


def best_plan(line: Line) -> Plan:
    """Return the walk that is expected to keep the most of the baseline's gain, a pass counting in full."""
    forecast = line.forecast
    cells, drawn = _counts(line)
    excess = _excess(forecast, drawn, forecast.z)
    passes, gains = np.asarray((excess <= 0).all(-1)), _gains(line, cells)
    within = (_excess(forecast, drawn, 0.0) <= 0).all(-1).mean(0)
    unproved = gains * within * (UNPROVED if forecast.problem.policy.gate.max_looks == 1 else EXTENDABLE)
    likeliest = int(np.argmax(passes.mean(0) * (gains - unproved) + unproved))
    first = int(np.argmax(line.objectives[: likeliest + 1]))

    def rated(plan: Plan, stops: Array, proved: Array) -> Plan:
        worth = np.where(proved, gains[np.minimum(stops, plan.last)], unproved[plan.fallback]).mean()
        worth -= WORTHWHILE * (plan.closing is not None)
        return replace(plan, chance=float(proved.mean()), worth=float(worth))

    def plans() -> Iterator[Plan]:
        for last in range(first, len(gains)):
            stops = _reached_from_the_end(passes, first, last)
            # The audited model is the last if the walk stops at once, so it must be fit to waive.
            if gains[last] or last == first:
                yield rated(Plan(line, first, last, last), stops, stops <= last)
        if not may_have_two_ends(forecast.problem.policy):
            return
        assert forecast.standard.confidence is not None
        closes = np.polyfit(np.arange(len(cells)), np.nan_to_num(_excess(forecast, cells, 0.0)), 1)[0] < 0
        holds = _excess(forecast, drawn, z_of((1 + forecast.standard.confidence) / 2)) <= 0
        closed, still_within = (np.asarray(holds[..., own].all(-1)) for own in (closes, ~closes))
        furthest = first + still_within[:, first:].cumprod(1).sum(1) - 1
        closing = [name for name, own in zip(_pair_names(forecast), closes, strict=True) if own]
        for last in range(likeliest, len(gains)):
            stops = _reached_from_the_end(closed, first, last)
            yield rated(
                Plan(line, first, last, likeliest, closing), stops, stops <= np.minimum(furthest, last)
            )

    return max(plans(), key=lambda plan: plan.worth or 0)


def _reached_from_the_end(passes: Array, first: int, last: int) -> Array:
    """Return, for each draw, where a walk back from `last` stops; `last + 1` if it fails at once."""
    return last + 1 - passes[:, first : last + 1][:, ::-1].cumprod(1).sum(1)


def _counts(line: Line) -> tuple[Array, Array]:
    """Return each candidate's confusion counts, and draws of them as a test set's scatter would make them.

    A draw gives each row a random weight, the same for every candidate, so neighbours move together.
    """
    forecast, slots, weights = line.forecast, line.forecast.slots, line.forecast.sample.weights
    selected = np.array([np.bincount(slots, weights * each, forecast.slot_count) for each in line.outcomes])
    cells = forecast.cells(selected)
    some = np.arange(0, len(slots), len(slots) // SCATTERED_ROWS + 1)
    # The test rows scatter around the truth, and so did these.
    variance = (1 + len(slots) / forecast.problem.test_rows) * len(slots) / len(some)
    random = np.random.default_rng(forecast.problem.seed)
    decisions = np.array([each[some] for each in line.outcomes], np.float32)
    moves = np.zeros((DRAWS, len(decisions), forecast.slot_count, 2))
    for slot in np.unique(slots[some]):
        own = slots[some] == slot
        noise = random.standard_normal((DRAWS, own.sum()), np.float32) * np.float32(variance**0.5)
        noise *= weights[some][own]
        moves[:, :, slot, 1] = noise @ decisions[:, own].T
        moves[:, :, slot, 0] = noise.sum(1, keepdims=True) - moves[:, :, slot, 1]
    return cells, (cells + moves.reshape(*moves.shape[:2], forecast.size, CELLS)).clip(0)


def _excess(forecast: Forecast, cells: Array, z: float) -> Array:
    """Return how far each comparison's bound is beyond its limit, along the last axis."""
    return np.concatenate([replace(rule, z=z).excess(cells) for _, rule in forecast.rate_rules], -1)


def _pair_names(forecast: Forecast) -> Iterator[PairName]:
    for number, each in forecast.rate_rules:
        groups = each.coverage.groups
        for rate in each.rule.rates:
            for high, low in np.argwhere(each.coverage.pairs):
                yield {"rule": number, "rate": rate, "high": list(groups[high]), "low": list(groups[low])}


def _gains(line: Line, cells: Array) -> Array:
    """Return the share of the baseline's gain that each candidate keeps; 0 if a guard would refuse it."""
    forecast, outlook = line.forecast, line.forecast.of_counts(cells)
    # As in the search, one measured on few rows must not win by luck.
    doubt = forecast.doubt(line.outcomes[STEPS])
    kept = (line.objectives - doubt - forecast.constant) / max(forecast.baseline - forecast.constant, 1e-9)
    sound = [
        not forecast.loses_too_much(replace(outlook[step], objective=line.objectives[step]))
        and forecast.keeps_auc(line.margins_at(correction))
        for step, correction in enumerate(line.corrections)
    ]
    return np.maximum(kept, 1e-3) * sound * ~forecast.collapsed(outlook)
