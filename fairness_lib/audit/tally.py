"""Confusion counts for each stratum and group. Counts from partitions add up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.design import effective_trials, group_means
from fairness_lib.audit.intervals import Estimates, wilson
from fairness_lib.audit.rates import CELLS, RATES, divide
from fairness_lib.audit.rows import AuditRows, Name


@dataclass(frozen=True)
class Tally:
    """Arrays are indexed [stratum, group, cell]. `trials` holds effective sizes where they are not counts."""

    strata: list[Name]
    groups: list[Name]
    counts: Array
    weighted: Array
    trials: dict[str, Array] = field(default_factory=dict)
    estimated: bool = False
    # As `trials`, but for an average over strata, in several of which one person may have rows.
    pooled_trials: dict[str, Array] = field(default_factory=dict)

    @property
    def sizes(self) -> Array:
        return self.counts.sum(-1)

    def trials_of(self, rate: str) -> Array:
        return self.trials[rate] if self.trials else RATES[rate].denominator(self.counts)

    def arranged(self, strata: list[Name], groups: list[Name]) -> "Tally":
        """The same counts on a larger grid, with zeros for what it lacks."""
        layer, column = {name: i for i, name in enumerate(strata)}, {name: i for i, name in enumerate(groups)}
        places = np.ix_([layer[name] for name in self.strata], [column[name] for name in self.groups])

        def move(table: Array) -> Array:
            grid = np.zeros((len(strata), len(groups), *table.shape[2:]), table.dtype)
            grid[places] = table
            return grid

        trials, pooled = ({rate: move(t) for rate, t in d.items()} for d in (self.trials, self.pooled_trials))
        return Tally(strata, groups, move(self.counts), move(self.weighted), trials, self.estimated, pooled)

    def estimates(self, name: str, layers: Sequence[int] = (0,), shares: Array | None = None) -> Estimates:
        """A rate in one stratum, or its average over several with the same shares for every group."""
        rate = RATES[name]
        trials = self.pooled_trials[name] if len(layers) > 1 and self.pooled_trials else self.trials_of(name)
        proportion, trials = rate.proportion(self.weighted[list(layers)]), trials[list(layers)]
        mix = (np.ones(1) if shares is None else shares)[:, None]
        each = rate.scale(proportion)
        values = (mix * each).sum(0)

        def bounds(z: float) -> tuple[Array, Array]:
            low, high = (rate.scale(bound) for bound in wilson(proportion, trials, z))
            down, up = (np.linalg.norm(mix * (bound - each), axis=0) for bound in (low, high))
            if len(layers) > 1:
                # A sum over strata is nearly normal, so the short sides of their bounds add up to too little.
                variance = (mix**2 * each * (1 - each) / np.maximum(trials - 1, 1)).sum(0)
                down, up = (np.maximum(side, z * np.sqrt(variance)) for side in (down, up))
            return np.maximum(values - down, 0), values + up

        # A group whose selected members succeed more often has been held to a higher bar.
        return Estimates(name, rate.phrase, values, bounds, higher_is_worse=name == "precision")

    def standardised(self, name: str, layers: Sequence[int], judged: Array) -> tuple[Estimates, float]:
        """A rate averaged over the strata that all judged groups reach, and the most that one group loses."""
        sizes = RATES[name].denominator(self.weighted[list(layers)])[:, judged]
        shared = (sizes > 0).all(1) & (sizes.sum(1) > 0)
        if not shared.any():
            return self.estimates(name, layers[:1], np.full(1, np.nan)), 1.0
        totals = sizes.sum(1)
        kept = [layer for layer, keep in zip(layers, shared, strict=True) if keep]
        left_out = float((sizes[~shared].sum(0) / sizes.sum(0)).max())
        return self.estimates(name, kept, totals[shared] / totals[shared].sum()), left_out


def count_rows(rows: AuditRows, by: Sequence[str], strata: Sequence[str] = ()) -> Tally:
    estimated = [attribute for attribute in by if attribute in rows.memberships]
    people = len(rows)
    for attribute in estimated:
        rows = rows.spread_over(attribute)
    division = rows.divide(by, strata)
    shape = (len(division.strata), len(division.groups), CELLS)
    cells = np.zeros(len(rows), np.int8) if rows.better else rows.cells()
    places = division.codes * CELLS
    places += cells
    counts = np.bincount(places, rows.repeats, division.size * CELLS).astype(np.int64).reshape(shape)
    if rows.weights is None and rows.clusters is None:
        return Tally(division.strata, division.groups, counts, counts)
    weighted = np.bincount(places, rows.weights, division.size * CELLS).reshape(shape)
    trials = {
        name: table.reshape(shape[:2])
        for name, table in _effective(rows, cells, division.codes, division.size).items()
    }
    pooled = {}
    if strata and rows.clusters is not None:
        overall = _effective(rows, cells, division.codes % shape[1], shape[1])
        pooled = {name: t * np.fmin(divide(overall[name], t.sum(0)), 1) for name, t in trials.items()}
    if estimated:
        counts = np.rint(weighted * (people / weighted.sum())).astype(np.int64)
    return Tally(division.strata, division.groups, counts, weighted, trials, bool(estimated), pooled)


def _effective(rows: AuditRows, cells: Array, codes: Array, size: int) -> dict[str, Array]:
    trials = {}
    for name, rate in RATES.items():
        inside = np.isin(cells, rate.trials)
        weights, clusters = (part if part is None else part[inside] for part in (rows.weights, rows.clusters))
        hits = np.isin(cells[inside], rate.hits).astype(float)
        trials[name] = effective_trials(group_means(hits, codes[inside], size, weights, clusters))
    return trials
