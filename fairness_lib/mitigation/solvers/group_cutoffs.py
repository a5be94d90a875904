"""A cut-off for each group: exact where the rules share one set of groups, else by soft decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.rates import CELLS, NO_LABEL, RATES
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.solvers.blend import sweep
from fairness_lib.mitigation.solvers.branch_and_bound import Window, best_cutoffs
from fairness_lib.mitigation.solvers.smooth import best_offsets
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.calibration import advantages, best_cutoff, running, steps
from fairness_lib.policy.rule import Rule
from fairness_lib.records.search import Settings

# Room left inside the limit, in standard errors of the test.
ROOMS = (0, 1.5, 2.5, 3, 3.4, 3.8, 4.2, 5)
MOST_BOXES = 1500
MOST_GROUPS = 60


@dataclass(frozen=True)
class Curve:
    """One group's possible cut-offs, with the gain and the confusion counts of each."""

    cutoffs: Array
    gains: Array
    cells: Array

    @classmethod
    def of(cls, margins: Array, labels: Array, weights: Array, gains: Array) -> "Curve":
        order, selected, cutoffs = steps(margins)
        cells = np.zeros((len(selected), CELLS), order="F")
        labels = np.nan_to_num(labels, nan=NO_LABEL)
        for label in (0, 1, NO_LABEL) if (labels == NO_LABEL).any() else (0, 1):
            chosen = running(weights * (labels == label), order, selected)
            cells[:, 2 * label], cells[:, 2 * label + 1] = chosen[-1] - chosen, chosen
        return cls(cutoffs, running(gains, order, selected), cells)


def solve(
    curves: list[Curve], rules: list[Rule], rooms: list[list[Array]], most_boxes: float = np.inf
) -> Array | None:
    """Return each group's best cut-off under the rules, or None if none is found.

    `rooms` has, for each rate of each rule, the room that each group leaves inside the limit.
    """
    windows, gains = [], [curve.gains for curve in curves]
    for rule, own_rooms in zip(rules, rooms, strict=True):
        ratio, limit = (1.0, rule.limit) if rule.min_ratio is None else (rule.limit, 0.0)
        for name, room in zip(rule.rates, own_rooms, strict=True):
            rates = [RATES[name].of(curve.cells) for curve in curves]
            # The counts' rounding errors must not make a rising rate look as if it fell.
            windows.append(Window([own.round(14) for own in rates], ratio, limit, room))
            if rule.min_rate is not None and name == rule.rates[0]:
                floors = zip(rates, room, gains, strict=True)
                gains = [np.where(own >= rule.min_rate + more, gain, -np.inf) for own, more, gain in floors]
    choice = best_cutoffs(gains, windows, most_boxes)
    return (
        None
        if choice is None
        else np.array([c.cutoffs[step] for c, step in zip(curves, choice, strict=True)])
    )


def group_cutoffs(forecast: Forecast, method: str) -> Candidate:
    """Return the best candidate with a cut-off for each group, from the smooth and the exact solver."""
    problem, sample = forecast.problem, forecast.sample
    margins = problem.base.margins[forecast.positions]
    common = best_cutoff(margins, sample, problem.objective)
    groups = _groups_with_own_cutoff(forecast)
    basis = (sample.groups[:, None] == groups).astype(float)

    def candidate(cutoffs: Array, fallback: float, solver: str) -> Candidate:
        edges = fallback + basis @ (cutoffs - fallback)
        own = dict(zip(groups.tolist(), expit(cutoffs).tolist(), strict=True))
        settings: Settings = {"solver": solver, "fallback_groups": len(problem.grouping.names) - len(groups)}
        rule = Cutoffs(float(expit(np.array(fallback))), own)
        return Candidate(
            method, forecast, problem.base, rule, edges, forecast.of(margins, edges), settings=settings
        )

    moves = (
        best_offsets(forecast, margins - common, basis, np.zeros(len(groups))) if len(groups) else np.zeros(0)
    )
    swept = sweep(forecast, margins, -basis @ moves)
    found = [candidate(swept.cutoff + swept.share * moves, swept.cutoff, "smooth")]
    found += [candidate(cutoffs, common, "exact") for cutoffs in _exact(forecast, margins, groups)]
    return replace(max(found, key=lambda each: each.merit), others=swept.others)


def _groups_with_own_cutoff(forecast: Forecast) -> Array:
    """Return the groups that get a cut-off of their own.

    A group with one kind of label has no error rate to fit, and keeps the fallback.
    """
    sample = forecast.sample
    needed = {label for over in forecast.problem.conditioning if len(over) == 1 for label in over}
    usable = [np.unique(sample.groups[sample.labels == label]) for label in needed]
    groups = np.unique(sample.groups[(sample.groups >= 0) & (sample.groups < MOST_GROUPS)])
    return groups[np.logical_and.reduce([groups >= 0, *(np.isin(groups, each) for each in usable)])]


def _exact(forecast: Forecast, margins: Array, groups: Array) -> Iterator[Array]:
    problem, sample, rules = forecast.problem, forecast.sample, list(forecast.rules)
    plain = all(
        rule.rates and rule.metric != "average_odds" and not (rule.within or rule.given or rule.reference)
        for rule in rules
    )
    if (
        not plain
        or len({rule.by for rule in rules}) > 1
        or len(groups) < 2
        or problem.objective.selection_rate
    ):
        return
    gains = advantages(margins, sample, problem.objective, by_group=True)
    members = [sample.groups == group for group in groups]
    curves = [Curve.of(margins[own], sample.labels[own], sample.weights[own], gains[own]) for own in members]
    best = np.array([curve.cells[curve.gains.argmax()] for curve in curves])
    best *= (np.array([own.sum() for own in members]) / best.sum(1) * problem.test_rows / len(sample))[
        :, None
    ]
    for room in ROOMS:
        rooms = [[_room(rule, name, best, room) for name in rule.rates] for rule in rules]
        if (cutoffs := solve(curves, rules, rooms, MOST_BOXES)) is None:
            return
        yield cutoffs


def _room(rule: Rule, name: str, cells: Array, errors: float) -> Array:
    """Splits a pair's standard error between its groups: exactly for two, cautiously for more."""
    rate = np.nan_to_num(RATES[name].of(cells.sum(0)), nan=0.5)
    variance = rate * (1 - rate) / np.maximum(RATES[name].denominator(cells), 1) + 1e-18
    least, second = np.sort(variance)[:2]
    widest = rule.limit if rule.min_ratio is None else (1 - rule.limit) * rate
    return np.minimum(
        errors * variance / np.sqrt(variance + np.where(variance == least, second, least)), 0.48 * widest
    )
