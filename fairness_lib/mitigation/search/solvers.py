"""Tunes blends, cut-offs and offsets for given scores, with no training.

Cut-offs by group are found by soft decisions and, where the rules share one set of groups, also exactly: by
a branch and bound over the band in which all groups' rates must lie.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize

from fairness_lib.arrays import Array
from fairness_lib.audit.rates import CELLS, NO_LABEL, RATES
from fairness_lib.mitigation.search.candidate import Candidate, as_score
from fairness_lib.mitigation.search.forecast import Forecast, Outlook, limits_pairs, linear_limit
from fairness_lib.mitigation.search.problem import BLEND_SHARES
from fairness_lib.models.decider import Cutoffs
from fairness_lib.models.scorer import expit, logit
from fairness_lib.models.training.calibration import advantages, best_cutoff, cutoffs_at, running, steps
from fairness_lib.models.training.sample import Validated
from fairness_lib.policy.metrics import ROUNDING
from fairness_lib.policy.rule import Rule

WHOLE = np.ones(1)
SELECTION_RATES = np.linspace(0, 1, 161)

# The width of a soft decision, as a share of the scores' spread: broad first, then sharp.
SOFTNESS = (0.2, 0.08)
NUDGE = 1e-5
RIDGE = 1e-3

# Room left inside the limit, in standard errors of the test.
ROOMS = (0, 1.5, 2.5, 3, 3.4, 3.8, 4.2, 5)
# The exact solver gives up after about this many boxes, and only so many groups get a cut-off of their own.
MOST_BOXES, MOST_GROUPS = 1500, 60


@dataclass(frozen=True)
class Swept:
    """The best share and cut-off with their outlook, and the outlooks of all settings tried."""

    forecast: Forecast
    share: float
    cutoff: float
    outlook: Outlook
    others: Outlook

    def candidate(self, method: str, trial: Validated) -> Candidate:
        """Return the candidate of a trial whose margins are those at the best share."""
        cutoffs = Cutoffs(as_score(self.cutoff))
        return Candidate(method, self.forecast, trial, cutoffs, self.cutoff, self.outlook, self.others)


@dataclass(frozen=True)
class CutoffCurve:
    """One group's possible cut-offs, with the gain and the confusion counts of each."""

    cutoffs: Array
    gains: Array
    cells: Array

    @classmethod
    def of(
        cls, margins: Array, labels: Array, weights: Array, gains: Array, standing: Array | bool = True
    ) -> "CutoffCurve":
        order, selected, cutoffs = steps(margins)
        cells = np.zeros((len(selected), CELLS), order="F")
        labels = np.nan_to_num(labels, nan=NO_LABEL)
        for label in (0, 1, NO_LABEL) if (labels == NO_LABEL).any() else (0, 1):
            own = weights * (labels == label)
            chosen, refused = running(own * standing, order, selected), (own - own * standing).sum()
            cells[:, 2 * label], cells[:, 2 * label + 1] = chosen[-1] - chosen + refused, chosen
        return cls(cutoffs, running(gains * standing, order, selected), cells)


@dataclass(frozen=True)
class Band:
    """One limit on a rate, as a band that every group's rate must fit.

    For all groups i and j: ratio·rate[i] + room[i] − (rate[j] − room[j]) ≤ limit.
    `rates[g]` holds group g's rate at each of its possible cut-offs.
    """

    rates: list[Array]
    ratio: float
    limit: float
    rooms: Array

    @cached_property
    def rising(self) -> bool:
        return all((np.diff(own) >= 0).all() for own in self.rates)

    def allowed(self, group: int, floor: tuple[float, float]) -> tuple[float, float]:
        """The rates that fit a band whose floor lies in this range."""
        room = self.rooms[group]
        return floor[0] + room, (floor[1] + self.limit - room) / self.ratio + ROUNDING / 4

    def floors(self, choice: list[int]) -> tuple[float, float]:
        """The lowest and the highest floor that hold this choice. They cross where none does."""
        rates = np.array([own[step] for own, step in zip(self.rates, choice, strict=True)])
        return float((self.ratio * rates + self.rooms).max() - self.limit), float((rates - self.rooms).min())


def sweep(forecast: Forecast, start: Array, direction: Array, shares: Array = BLEND_SHARES) -> Swept:
    """Return the share and cut-off for which `start + share·direction >= cutoff` has the most merit."""
    if forecast.sample.kind.regression:
        return _best_of(forecast, start, direction, shares, np.zeros(len(shares)))
    tried = [_cutoffs(forecast, start + share * direction) for share in shares]
    selected = np.array(
        [_selected(forecast, start + s * direction, own) for s, own in zip(shares, tried, strict=True)]
    )
    grid, smooth = (
        Outlook.stack([forecast.of_counts(forecast.cells(row)) for row in each])
        for each in (selected, _smoothed(selected, len(start)))
    )
    # Among thousands of near-equal settings the best would mostly be luck, so its neighbours must agree.
    # Where many scores are tied, neighbours are far apart and say nothing.
    agreed = np.minimum(forecast.merit(smooth), forecast.merit(replace(grid, objective=smooth.objective)))
    merits = np.where(
        np.abs(smooth.selection_rate - grid.selection_rate) > 0.02, forecast.merit(grid), agreed
    )
    cutoffs = np.array([own[best] for own, best in zip(tried, merits.argmax(1), strict=True)])
    if not all(rule.rates for rule in forecast.rules):
        return _best_of(forecast, start, direction, shares, cutoffs)
    best = np.unravel_index(merits.argmax(), merits.shape)
    return Swept(forecast, float(shares[best[0]]), float(cutoffs[best[0]]), grid[best], grid)


def best_offsets(forecast: Forecast, scores: Array, basis: Array) -> Array:
    """Return the θ for which `scores >= basis·θ` has the most merit.

    Each decision is softened, so that the merit has a gradient and all the rules are served at once.
    Each lower level has the rows once more, and a further offset that keeps its share.
    """
    spread, count, sample = scores.std() or 1.0, len(scores), forecast.sample
    gather = sparse.csr_array(
        (sample.unless_refused(sample.weights), (forecast.slots, np.arange(count))),
        (forecast.slot_count, count),
    )
    wanted_rate, size = forecast.problem.objective.selection_rate, basis.shape[1]
    lower = forecast.decisions(forecast.baseline_margins, forecast.problem.baseline_cutoff)[:-1]
    shares = np.average(lower, 1, sample.weights).clip(0.001, 0.999)
    if len(shares):
        scores = (scores - np.r_[cutoffs_at(scores, sample, shares), 0][:, None]).ravel()
        further = np.eye(forecast.steps)[:, :-1].repeat(count, 0)
        basis = np.hstack([np.tile(basis, (forecast.steps, 1)), further])
        gather = sparse.block_diag([gather] * forecast.steps, "csr")

    def loss(moves: Array, softness: float) -> tuple[float, Array]:
        soft = expit((scores - basis @ (spread * moves)) / (softness * spread))
        selected, slopes = gather @ soft, gather @ (basis * (soft * (soft - 1) / softness)[:, None])
        cells = forecast.cells(np.vstack([selected, selected + NUDGE * slopes.T]))
        outlook = forecast.of_counts(cells)
        missed = RATES["selection_rate"].of(cells[:, :-1].sum(-2)) - shares
        losses = 200 * (missed**2 / (shares * (1 - shares))).sum(1) - forecast.merit(outlook, smooth=True)
        if wanted_rate is not None:
            losses += 200 * (outlook.selection_rate - wanted_rate) ** 2 / (wanted_rate * (1 - wanted_rate))
        # Far from the rules the loss is steep enough to throw the first step out of all range.
        losses = np.arcsinh(losses)
        return losses[0] + RIDGE * moves @ moves, (losses[1:] - losses[0]) / NUDGE + 2 * RIDGE * moves

    moves, bounds = np.zeros(basis.shape[1]), [(-6, 6)] * basis.shape[1]
    for softness in SOFTNESS:
        options = {"maxiter": 40, "ftol": 1e-6}
        moves = minimize(loss, moves, (softness,), "SLSQP", jac=True, bounds=bounds, options=options).x
    return spread * moves[:size]


def group_cutoffs(forecast: Forecast, method: str) -> Candidate:
    """Return the best candidate with a cut-off for each group, from the smooth and the exact solver."""
    problem, sample = forecast.problem, forecast.sample
    margins = forecast.base_margins
    common = best_cutoff(margins, sample, problem.objective)
    groups = _groups_with_own_cutoff(forecast)
    basis = (sample.groups[:, None] == groups).astype(float)

    def candidate(cutoffs: Array, fallback: float, solver: str) -> Candidate:
        edges = fallback + basis @ (cutoffs - fallback)
        own = dict(zip(groups.tolist(), expit(cutoffs).tolist(), strict=True))
        settings = {"solver": solver, "fallback_groups": len(problem.grouping.names) - len(groups)}
        rule, outlook = Cutoffs(as_score(fallback), own), forecast.of(margins, edges)
        return Candidate(method, forecast, problem.base, rule, edges, outlook, settings=settings)

    moves = best_offsets(forecast, margins - common, basis) if len(groups) else np.zeros(0)
    swept = sweep(forecast, margins, -basis @ moves)
    found = [candidate(swept.cutoff + swept.share * moves, swept.cutoff, "smooth")]
    found += [candidate(cutoffs, common, "exact") for cutoffs in _exact(forecast, margins, groups)]
    return replace(max(found, key=lambda each: each.merit), others=swept.others)


def solve(
    curves: list[CutoffCurve], rules: list[Rule], rooms: list[list[Array]], most_boxes: float = np.inf
) -> Array | None:
    """Return each group's best cut-off under the rules, or None if none is found.

    `rooms` has, for each rate of each rule, the room that each group leaves inside the limit.
    """
    bands, gains = [], [curve.gains for curve in curves]
    for rule, own_rooms in zip(rules, rooms, strict=True):
        ratio, limit = linear_limit(rule)
        for name, room in zip(rule.rates, own_rooms, strict=True):
            rates = [RATES[name].of(curve.cells) for curve in curves]
            # The counts' rounding errors must not make a rising rate look as if it fell.
            bands.append(Band([own.round(14) for own in rates], ratio, limit, room))
            if rule.min_rate is not None and name == rule.rates[0]:
                floors = zip(rates, room, gains, strict=True)
                gains = [np.where(own >= rule.min_rate + more, gain, -np.inf) for own, more, gain in floors]
    if (choice := _branch_and_bound(gains, bands, most_boxes)) is None:
        return None
    return np.array([curve.cutoffs[step] for curve, step in zip(curves, choice, strict=True)])


def _best_of(forecast: Forecast, start: Array, direction: Array, shares: Array, cutoffs: Array) -> Swept:
    line = Outlook.stack(
        [forecast.of(start + s * direction, c) for s, c in zip(shares, cutoffs, strict=True)]
    )
    best = forecast.merit(line).argmax()
    return Swept(forecast, float(shares[best]), float(cutoffs[best]), line[best], line)


def _cutoffs(forecast: Forecast, margins: Array) -> Array:
    objective = forecast.problem.objective
    if objective.cutoff is not None:
        return logit(np.array([objective.cutoff]))
    rates = SELECTION_RATES if objective.selection_rate is None else np.array([objective.selection_rate])
    return cutoffs_at(margins, forecast.sample, rates)


def _selected(forecast: Forecast, margins: Array, falling: Array) -> Array:
    """Return the weight that each of these falling cut-offs selects in each slot."""
    if forecast.steps > 1:
        return np.array([forecast.selected(forecast.decisions(margins, cutoff)) for cutoff in falling])
    first_selected, slots = np.searchsorted(-falling, -margins), forecast.slot_count
    weights = forecast.sample.unless_refused(forecast.sample.weights)
    weights = np.bincount(first_selected * slots + forecast.slots, weights, (len(falling) + 1) * slots)
    return weights.reshape(-1, slots)[:-1].cumsum(0)


def _smoothed(selected: Array, rows: int) -> Array:
    """Average each setting's counts with its neighbours', over more of them where rows are fewer.

    Odd reflection keeps the slopes at the edges.
    """
    width = float(np.clip(400 / np.sqrt(rows), 1, 8))
    (shares, cutoffs), reach = selected.shape[:2], int(4 * width)
    pads = [(min(reach, shares - 1),) * 2, (min(reach, cutoffs - 1),) * 2, (0, 0)]
    smooth = gaussian_filter(np.pad(selected, pads, "reflect", reflect_type="odd"), (width / 2, width, 0))
    return smooth[pads[0][0] : pads[0][0] + shares, pads[1][0] : pads[1][0] + cutoffs].clip(0)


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
    """Yield the best cut-offs with more and more room inside the limits, for as long as there are any."""
    problem, sample, rules = forecast.problem, forecast.sample, list(forecast.rules)
    plain = all(limits_pairs(rule) and not (rule.within or rule.given or rule.reference) for rule in rules)
    one_grouping = len({rule.by for rule in rules}) == 1
    if not (plain and one_grouping) or len(groups) < 2 or problem.objective.selection_rate:
        return
    gains = advantages(margins, sample, problem.objective, by_group=True)
    members = [sample.groups == group for group in groups]
    standing = sample.unless_refused(np.ones(len(sample), bool))
    curves = [
        CutoffCurve.of(margins[own], sample.labels[own], sample.weights[own], gains[own], standing[own])
        for own in members
    ]
    best = np.array([curve.cells[curve.gains.argmax()] for curve in curves])
    sizes = np.array([own.sum() for own in members])
    best *= (sizes / best.sum(1) * problem.test_rows / len(sample))[:, None]
    for room in ROOMS:
        rooms = [[_room(rule, name, best, room) for name in rule.rates] for rule in rules]
        if (cutoffs := solve(curves, rules, rooms, MOST_BOXES)) is None:
            return
        yield cutoffs


def _room(rule: Rule, name: str, cells: Array, errors: float) -> Array:
    """Split a pair's standard error between its groups: exactly for two, cautiously for more."""
    rate = np.nan_to_num(RATES[name].of(cells.sum(0)), nan=0.5)
    variance = rate * (1 - rate) / np.maximum(RATES[name].denominator(cells), 1) + 1e-18
    least, second = np.sort(variance)[:2]
    widest = rule.limit if rule.min_ratio is None else (1 - rule.limit) * rate
    return np.minimum(
        errors * variance / np.sqrt(variance + np.where(variance == least, second, least)), 0.48 * widest
    )


def _branch_and_bound(gains: list[Array], bands: list[Band], most_boxes: float) -> list[int] | None:
    """Return each group's step for the greatest total gain; None if nothing fits or the boxes run out."""
    queue: list[tuple[float, int, list[tuple[float, float]], list[int]]] = []
    numbers = count()

    def offer(box: list[tuple[float, float]]) -> None:
        choice = [_best_step(own, group, bands, box) for group, own in enumerate(gains)]
        if min(choice) >= 0:
            total = sum(own[step] for own, step in zip(gains, choice, strict=True))
            heapq.heappush(queue, (-total, -next(numbers), box, choice))

    offer([(-2.0, 2.0)] * len(bands))
    while queue and next(numbers) < 3 * most_boxes:
        _, _, box, choice = heapq.heappop(queue)
        floors = [band.floors(choice) for band in bands]
        worst = int(np.argmax([lowest - highest for lowest, highest in floors]))
        if floors[worst][0] - floors[worst][1] <= ROUNDING:
            return choice
        # Either half shuts out this choice, and together they keep every choice that fits.
        middle = float(np.clip(sum(floors[worst]) / 2, *box[worst]))
        for half in ((box[worst][0], middle), (middle, box[worst][1])):
            offer([*box[:worst], half, *box[worst + 1 :]])
    return None


def _best_step(gains: Array, group: int, bands: list[Band], box: list[tuple[float, float]]) -> int:
    start, stop = 0, len(gains)
    for band, floor in zip(bands, box, strict=True):
        rates, (low, high) = band.rates[group], band.allowed(group, floor)
        if band.rising:
            start = max(start, int(rates.searchsorted(low)))
            stop = min(stop, int(rates.searchsorted(high, "right")))
        else:
            gains = np.where((rates >= low) & (rates <= high), gains, -np.inf)
    if start >= stop:
        return -1
    step = int(start + gains[start:stop].argmax())
    return step if gains[step] > -np.inf else -1
