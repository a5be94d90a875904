"""Forecasts the final audit from development rows, and ranks candidates by it.

A rule's chance of passing comes from its development figures and the noise of both samples. With
levels, every rule on rates must hold at each of them, and the objective is that of the best.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from fairness_lib.arrays import Array
from fairness_lib.audit.comparisons import Comparison, Coverage, compare, coverages, excess_limit, row_places
from fairness_lib.audit.counts import count_rows, layout_of
from fairness_lib.audit.evidence import Evidence
from fairness_lib.audit.intervals import wilson, z_of
from fairness_lib.audit.neighbours import nearest_neighbours
from fairness_lib.audit.rates import CELLS, NO_LABEL, RATES, divide
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.scores import auc
from fairness_lib.audit.verdict import judge_comparisons
from fairness_lib.mitigation.planning import tests_in_sequence
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.calibration import drops_of
from fairness_lib.policy.metrics import ROUNDING
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.steps import steps_of
from fairness_lib.records.audit import AuditRecord

# Beyond these chances, of a pass and of being within the limit, no more of the objective is given up.
SURELY_PASSING, SURELY_WITHIN = 0.97, 0.995
WITHIN_WEIGHT = 3
ONE_DECISION = 0.99
# Unfavourable, favourable and not known.
LABELS = NO_LABEL + 1
# The best of several networks, each measured on one fold, owes more to luck than one of them would.
ONE_FOLD_CAUTION = 3
# The search spends this share of `max_auc_loss`, since the loss on the test rows will differ a little.
AUC_ROOM = 0.9
# A monotone path cannot go beyond its model, and the fixed-sequence test wins back what a stronger model
# gives up. So gain then counts for less.
MONOTONE_GAIN = 0.2


@dataclass(frozen=True)
class Chances:
    """One rule's gap (or 1 − ratio), and its log chances of a pass and of being within the limit."""

    gap: Array
    passing: Array
    within: Array


@dataclass(frozen=True)
class Outlook:
    """The forecast figures of one candidate, or arrays of them for many.

    `passing` and `within` are the log chances of a pass, and of being within the limits at all.
    """

    objective: Array
    selection_rate: Array
    gaps: Array
    passing: Array
    within: Array

    def __getitem__(self, index: object) -> "Outlook":
        return Outlook(*(getattr(self, part.name)[index] for part in fields(self)))

    @classmethod
    def before_rules(cls, objective: Array, selection_rate: Array, rules: int) -> "Outlook":
        zero = np.zeros(objective.shape)
        return cls(objective, selection_rate, np.zeros((*zero.shape, rules)), zero, zero)

    def under(self, chances: list[tuple[int, Chances]]) -> "Outlook":
        """Return the outlook with these rules' chances taken in. Each comes with its rule's position."""
        gaps, passing, within = self.gaps.copy(), self.passing, self.within
        for number, each in chances:
            gaps[..., number] = np.maximum(gaps[..., number], each.gap)
            passing, within = passing + each.passing, within + each.within
        return replace(self, gaps=gaps, passing=passing, within=within)

    @classmethod
    def stack(cls, outlooks: list["Outlook"]) -> "Outlook":
        return cls(*(np.array([getattr(each, part.name) for each in outlooks]) for part in fields(cls)))


class Forecast:
    """Forecasts the final audit of any scores, from the development rows at `positions`.

    A trial on few rows may be judged as if it had `as_if` of them.
    """

    def __init__(self, problem: Problem, positions: Array, as_if: int | None = None) -> None:
        self.problem, self.positions, self.rules = problem, positions, problem.policy.rule
        self.sample, self.rows = problem.sample.take(positions), problem.rows.take(positions)
        self.baseline_margins = problem.baseline.margins[positions]
        self.base_margins = problem.base.margins[positions]
        self._baseline_outcomes = self.sample.outcomes(self.baseline_margins, problem.baseline_cutoff)
        self.steps = len(problem.objective.lower) + 1
        self.standard = problem.policy.gate.standard()
        self.z = z_of(self.standard.confidence) if self.standard.confidence else 0.0
        self.baseline = problem.baseline_objective
        # Pairing with the baseline on the same rows makes figures from different folds comparable.
        self.offset = self.baseline - float(self.gains(self._baseline_outcomes).mean())
        self.constant = self.offset + problem.objective.constant(self.sample.labels, self.sample.weights)
        self.payoffs = problem.objective.payoffs(self.sample.label_rate)
        self._lay_out(as_if or len(positions))

    def _lay_out(self, as_if: int) -> None:
        """Divide the rows into atoms: sets that every rule puts in the same stratum and group."""
        self.tallies, places = {}, []
        guess = self.sample.unless_refused(self.baseline_margins >= self.problem.baseline_cutoff)
        for rule in self.rules:
            grid = self.problem.population[layout_of(rule)]
            counted = count_rows(replace(self.rows, outcomes=guess), *layout_of(rule))
            self.tallies[layout_of(rule)] = counted.arranged(grid.strata, grid.groups)
            layer, group = row_places(rule, self.rows, grid)
            places.append(layer * len(grid.groups) + group)
        self.atoms = np.zeros(len(self.positions), np.int64)
        for place in places:
            _, first, self.atoms = np.unique(self.atoms * (place.max() + 1) + place, True, True)
        self.size, self.slot_count = len(first), LABELS * len(first)
        self.rate_rules: list[tuple[int, RateRule]] = []
        self.blocked = False
        caution = ONE_FOLD_CAUTION if as_if < len(self.problem.baseline.measured) else 1
        ratio = self.problem.test_rows / as_if
        for number, (rule, place) in enumerate(zip(self.rules, places, strict=True)):
            tally, population = self.tallies[layout_of(rule)], self.problem.population[layout_of(rule)]
            worth = divide(tally.trials_of("selection_rate"), tally.weighted.sum(-1)) * as_if / len(place)
            every_place = np.arange(len(tally.strata) * len(tally.groups)).reshape(-1, len(tally.groups), 1)
            for _, layers, coverage in coverages(rule, tally, population, self.standard):
                self.blocked |= bool(coverage.doubts)
                if rule.rates:
                    members = (every_place[layers] == place[first]).astype(float)
                    own = RateRule(rule, coverage, members, worth[layers], ratio, self.z, caution)
                    self.rate_rules.append((number, own))

    @cached_property
    def slots(self) -> Array:
        """Each row's atom and label, as one code."""
        return LABELS * self.atoms + np.nan_to_num(self.sample.labels, nan=NO_LABEL).astype(np.intp)

    def drops(self, leads: Array) -> Array:
        """Return how far below the best level's cut-off each lower level's lies, for these leads over it."""
        return drops_of(leads, self.sample, self.problem.objective)

    def decisions(self, margins: Array, cutoffs: Array | float) -> Array:
        """Return the decisions, indexed [step, row], given the best level's cut-offs."""
        drops = (*self.drops(margins - cutoffs), 0)
        return np.array([self.sample.outcomes(margins, cutoffs - drop) for drop in drops])

    def selected(self, decisions: Array) -> Array:
        """Return the weight selected in each slot, at one step after another."""
        weights = self.sample.weights
        return np.concatenate([np.bincount(self.slots, weights * own, self.slot_count) for own in decisions])

    def cells(self, selected: Array) -> Array:
        """Return the confusion counts, indexed [..., step, atom, cell], from the weights selected."""
        refused = (
            np.tile(np.bincount(self.slots, self.sample.weights, self.slot_count), self.steps) - selected
        )
        return np.stack([refused.clip(0), selected], -1).reshape(*selected.shape[:-1], -1, self.size, CELLS)

    def of_counts(self, cells: Array, *, level: bool = False) -> Outlook:
        """Return the outlook of these confusion counts, which covers only the rules on rates."""
        steps = np.moveaxis(cells, -3, 0)
        totals = steps[-1].sum(-2)
        objective = self.offset + totals[..., :4] @ self.payoffs / totals[..., :4].sum(-1)
        outlook = Outlook.before_rules(objective, RATES["selection_rate"].of(totals), len(self.rules))
        return outlook.under(
            [(number, rule.chances(own, level=level)) for number, rule in self.rate_rules for own in steps]
        )

    def of(self, margins: Array, cutoffs: Array | float, *, level: bool = False) -> Outlook:
        """Return the outlook of these scores under every rule. Margins and cut-offs are log-odds.

        With `level`, it is the outlook as if the groups did not differ.
        """
        rows = self.audited(margins, cutoffs)
        if self.sample.kind.regression:
            objective = np.array(self.offset + self.gains(margins).mean())
            outlook = Outlook.before_rules(objective, np.array(np.nan), len(self.rules))
        else:
            selected = self.selected(np.array([rows.at(step).outcomes for step in rows.steps or (None,)]))
            outlook = self.of_counts(self.cells(selected), level=level)
        ratio, population = self.problem.test_rows / len(rows), self.problem.population
        chances = [
            (number, _measured_chances(rule, each, ratio, self.z, level=level))
            for number, rule in enumerate(self.rules)
            if not rule.rates
            for each in compare(
                rule, self.tallies[layout_of(rule)], population[layout_of(rule)], self.standard, rows
            )
        ]
        return outlook.under(chances)

    def audited(self, margins: Array, cutoffs: Array | float) -> AuditRows:
        """Return the rows with these scores' outcomes filled in, ready for an audit."""
        if self.sample.kind.regression:
            return replace(self.rows, outcomes=margins)
        steps = steps_of(self.problem.policy.model.levels)
        rows = self.rows.stepped(steps, self.decisions(margins, cutoffs).sum(0))
        flips = self.sample.unless_refused((margins >= np.min(cutoffs)) & (margins < np.max(cutoffs)))
        return replace(rows, neighbours=self._neighbours, scores=expit(margins), flips=flips)

    def audit(self, margins: Array, cutoffs: Array | float) -> AuditRecord:
        return judge_comparisons(
            Evidence(self.audited(margins, cutoffs), self.rules, self.standard, self.problem.population)
        )

    def merit(self, outlook: Outlook, *, smooth: bool = False, error: float = 0) -> Array:
        """Return the score that ranks outlooks, higher being better.

        It is the logarithm of: gain over knowing nothing × P(within the limit)³ × (1 + P(pass)) / 2.
        So certainty is never bought with a useless model, and where no pass is in reach, being within the
        limit comes first. `error` is taken off the objective. With `smooth`, the merit has no kink.
        """
        # With many small groups even a model with no gap is often observed beyond the limit. Only a nearly
        # constant one would do better, so that ceiling is all that is asked, and the chance counts for less.
        ceiling = min(self._ceiling, np.log(SURELY_WITHIN))
        passing = outlook.passing - np.log(SURELY_PASSING)
        within = (outlook.within - ceiling) / max(1, -WITHIN_WEIGHT * ceiling)
        share = self.gain_kept(outlook.objective - error)
        if smooth:
            gain = np.log(np.logaddexp(0, 50 * share) / 50 + 1e-300)
            return gain + WITHIN_WEIGHT * within + np.logaddexp(0, passing)
        within, passing = np.clip(within, -1e5, 0), np.minimum(passing, 0)
        assurance = WITHIN_WEIGHT * within + np.logaddexp(0, passing) - np.log(2)
        gain = np.log(np.maximum(share, 1e-3)) + 1e-6 * np.minimum(share, 0)
        if self.sample.monotone and tests_in_sequence(self.problem.policy):
            gain = gain * MONOTONE_GAIN
        # One decision for nearly everyone, or a broken rule, wins only where nothing else is left.
        return gain + assurance - np.where(self.collapsed(outlook) | self.broken(outlook).any(-1), 1e6, 0)

    def gains(self, outcomes: Array) -> Array:
        """Return what each row adds to the objective. Their mean is the objective on these rows."""
        return self.problem.objective.gains(outcomes, self.sample.labels, self.sample.weights)

    def gain_kept(self, objective: Array) -> Array:
        """Return the share that this objective keeps of the baseline's gain over a constant decision."""
        return (objective - self.constant) / max(self.baseline - self.constant, 1e-9)

    def standard_error(self, outcomes: Array) -> float:
        """Return the standard error of the difference in the objective from the baseline's outcomes."""
        differences = self.gains(outcomes) - self.gains(self._baseline_outcomes)
        return float(np.std(differences) / np.sqrt(len(differences)))

    def broken(self, outlook: Outlook) -> Array:
        """Return, for each rule, whether the baseline is within its limit and this outlook is not."""
        return outlook.gaps > self._widest_allowed + ROUNDING

    def keeps_auc(self, margins: Array) -> bool:
        """Return whether the `auc_loss` guard is expected to accept these margins."""
        if (limit := self.problem.policy.gate.max_auc_loss) is None:
            return True
        lost = self._baseline_auc - auc(margins, self.sample.labels, self.sample.weights)
        return not lost > AUC_ROOM * limit + ROUNDING

    def loses_too_much(self, outlook: Outlook) -> bool:
        """Whether the `objective_loss` guard is expected to refuse it."""
        allowed = self.problem.policy.gate.max_objective_loss * max(self.baseline - self.constant, 0)
        return bool(self.baseline - outlook.objective > allowed + 1e-9)

    def collapsed(self, outlook: Outlook) -> Array:
        """Return whether nearly everyone gets the same decision, with no selection rate fixed."""
        lopsided = np.abs(outlook.selection_rate - 0.5) > ONE_DECISION - 0.5
        return lopsided & (self.problem.objective.selection_rate is None)

    def _of_baseline(self, *, level: bool = False) -> Outlook:
        return self.of(self.baseline_margins, self.problem.baseline_cutoff, level=level)

    @cached_property
    def _whole(self) -> "Forecast":
        """The forecast from every row that measured the baseline."""
        rows = self.problem.baseline.measured
        return self if len(rows) == len(self.positions) else Forecast(self.problem, rows)

    @cached_property
    def _ceiling(self) -> float:
        """The log chance of being within the limits, for the baseline with its gaps taken away."""
        return float(self._whole._of_baseline(level=True).within)

    @cached_property
    def _widest_allowed(self) -> Array:
        """Each rule's limit, if the baseline meets it. On fewer rows, the baseline's own gap is allowed."""
        limits = np.array([excess_limit(rule) for rule in self.rules])
        met = self._whole._of_baseline().gaps <= limits + ROUNDING
        return np.where(met, np.maximum(limits, self._of_baseline().gaps), np.inf)

    @cached_property
    def _baseline_auc(self) -> float:
        return auc(self.baseline_margins, self.sample.labels, self.sample.weights)

    @cached_property
    def _neighbours(self) -> Array | None:
        if not any(rule.info.needs_features for rule in self.rules):
            return None
        return nearest_neighbours(self.sample.schema.decode(self.sample.matrix))


@dataclass(frozen=True)
class Rates:
    """For each group: a rate, its variance between here and the test, and its distance to each test bound."""

    values: Array
    variance: Array
    up: Array
    down: Array

    def reach(self, ratio: float, high: Array, low: Array) -> Array:
        """Return how far the test's bound on ratio·high − low lies above that figure, for each pair.

        For a gap this is the audit's interval. For a ratio the audit's has another form, but the two reach
        the limit together.
        """
        return np.hypot(ratio * self.up[..., high], self.down[..., low])


@dataclass(frozen=True)
class RateRule:
    """A rule on rates, in one stratum. It reads counts indexed [..., atom, cell]."""

    rule: Rule
    coverage: Coverage
    members: Array  # [layer, group, atom]
    # Independent development rows for each unit of weight, and test rows for each of those.
    worth: Array
    test_ratio: float
    z: float
    # The development figure's variance is multiplied by this.
    caution: float

    def rates(self, name: str, cells: Array) -> Rates:
        rate, counts = RATES[name], self.members @ cells[..., None, :, :]
        sizes = rate.denominator(counts)
        shares = np.ones((1, 1))
        if self.rule.given:
            judged = sizes[..., self.coverage.judged]
            shared = np.where((judged > 0).all(-1), judged.sum(-1), 0)
            shares = divide(shared, shared.sum(-1, keepdims=True))[..., None]
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.where(shares > 0, shares * rate.proportion(counts), 0).sum(-2)
            trials = 1 / np.where(shares > 0, shares**2 / (sizes * self.worth), 0).sum(-2)
            smoothed = (share * trials + 1) / (trials + 2)
            variance = smoothed * (1 - smoothed) / trials * (self.caution + 1 / self.test_ratio)
        low, high = wilson(share, trials * self.test_ratio, self.z) if self.z else (share, share)
        values, slope = rate.scale(share), 2 / (1 + share) ** 2 if rate.is_f1 else 1
        return Rates(values, variance * slope**2, rate.scale(high) - values, values - rate.scale(low))

    def excess(self, cells: Array) -> Array:
        """Return how far a test with these rates would bound each pair beyond the limit, rate by rate."""
        (high, low), (ratio, limit) = np.nonzero(self.coverage.pairs), linear_limit(self.rule)
        parts = [
            ratio * rates.values[..., high] - rates.values[..., low] + rates.reach(ratio, high, low) - limit
            for rates in (self.rates(name, cells) for name in self.rule.rates)
        ]
        return np.concatenate(parts, -1)

    def chances(self, cells: Array, *, level: bool = False) -> Chances:
        """Return the rule's chances for these counts; with `level`, as if all groups had one rate."""
        rule, coverage = self.rule, self.coverage
        high, low = np.nonzero(_compared(coverage))
        main = coverage.pairs[high, low]
        ratio, limit = linear_limit(rule)
        parts, gaps = [], []
        floor = proved_floor = np.zeros(cells.shape[:-2])
        for name in rule.rates:
            rates = self.rates(name, cells)
            above, below = rates.values[..., high], rates.values[..., low]
            if level:
                above = below = (above + below) / 2
            reach = rates.reach(ratio, high, low)
            spread = np.sqrt(ratio**2 * rates.variance[..., high] + rates.variance[..., low])
            # An unjudged group holds a rule back only where it is also significantly different.
            allowed = np.where(main, limit, np.maximum(limit, reach - (1 - ratio) * above))
            parts.append((allowed - (ratio * above - below), np.where(main, reach, 0), spread))
            observed = above - below if rule.min_ratio is None else 1 - divide(below, above)
            gaps.append(np.fmax.reduce(observed[..., main], axis=-1, initial=0))
            if rule.min_rate is not None and name == rule.rates[0]:
                # A pass needs the lower bound to clear the floor.
                floor, proved_floor = (
                    _all_hold(((rate - rule.min_rate) / np.sqrt(rates.variance))[..., coverage.judged])
                    for rate in (rates.values, rates.values - rates.down)
                )
        if rule.metric == "average_odds" and main.any():
            parts, gaps = [_averaged(parts, main)], [np.mean(gaps, axis=0)]
        return Chances(
            np.max(gaps, axis=0),
            proved_floor + sum(_all_hold((room - reach) / spread) for room, reach, spread in parts),
            floor + sum(_all_hold((room / spread)[..., main[: room.shape[-1]]]) for room, _, spread in parts),
        )


def _measured_chances(
    rule: Rule, comparison: Comparison, test_ratio: float, z: float, *, level: bool = False
) -> Chances:
    """Return the chances of a rule that counts cannot give. Its noise is read from the audit's interval."""
    contrast, pairs = comparison.contrasts[0], _compared(comparison.coverage)
    observed, main = contrast.observed[pairs], comparison.coverage.pairs[pairs]
    with np.errstate(invalid="ignore"):
        error = np.clip((contrast.bounds(2.0)[1][pairs] - observed) / 2, 1e-9, 1e9)
    reach, spread = z * error / np.sqrt(test_ratio), error * np.sqrt(1 + 1 / test_ratio)
    room = np.where(main, excess_limit(rule), np.maximum(excess_limit(rule), reach))
    room = room - (np.where(np.isfinite(observed), 0, np.nan) if level else observed)
    passing, within = _all_hold((room - np.where(main, reach, 0)) / spread), _all_hold((room / spread)[main])
    return Chances(np.fmax.reduce(observed[main], initial=0), passing, within)


def linear_limit(rule: Rule) -> tuple[float, float]:
    """Return the ratio and the limit with which a rule on a pair of rates reads: ratio·high − low ≤ limit."""
    return (1.0, rule.limit) if rule.min_ratio is None else (rule.limit, 0.0)


def limits_pairs(rule: Rule) -> bool:
    """Return whether a rule limits each pair of rates by itself."""
    return bool(rule.rates) and rule.metric != "average_odds"


def _averaged(parts: list[tuple[Array, Array, Array]], main: Array) -> tuple[Array, Array, Array]:
    """Join the two rates of `average_odds`, so that one may use the room that the other leaves."""
    (room, reach, spread), other = parts
    tightest = np.nan_to_num(np.where(main, other[0] - other[1], np.inf), nan=np.inf).argmin(-1)[..., None]
    other_room, other_reach, other_spread = (np.take_along_axis(each, tightest, -1) for each in other)
    return room + other_room, reach + other_reach, np.hypot(spread, other_spread)


def _all_hold(margins: Array) -> Array:
    """Return the log chance that every pair holds, given each one's room in standard errors.

    Pairs are taken as independent, which is cautious. An undefined rate is skipped, as no model can help it.
    """
    return np.where(np.isnan(margins), 0, log_ndtr(margins)).sum(-1)


def _compared(coverage: Coverage) -> Array:
    """The ordered pairs that can hold a rule back: those with a judged group."""
    return coverage.pairs | (coverage.side_pairs & (coverage.judged[:, None] | coverage.judged[None, :]))
