"""Compares groups only where they meet: in one pool, or as versions of one case.

Every figure is a sum over the sets in which two groups meet, so nothing grows with sets × groups.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.intervals import Contrast, Estimates, wilson
from fairness_lib.audit.rates import CELLS, Rate, divide
from fairness_lib.records.audit import SignificanceTests


@dataclass(frozen=True)
class Matched:
    """The rows of each pool or case, in each stratum, group and cell where it has any."""

    sets: Array
    layers: Array
    groups: Array
    cells: Array
    rows: Array
    # Whether the sets are cases, and not pools.
    paired: bool

    @classmethod
    def of(cls, sets: Array, places: Array, shape: tuple[int, int, int], *, paired: bool) -> "Matched":
        keys, rows = np.unique(sets.astype(np.int64) * math.prod(shape) + places, return_counts=True)
        own, places = np.divmod(keys, math.prod(shape))
        layers, groups, cells = np.unravel_index(places, shape)
        return cls(own, layers, groups, cells, rows, paired)

    def meetings(self, rate: Rate, layers: Sequence[int], size: int) -> "Meetings":
        """Return a rate's hits and trials for each of `size` groups, in each set and stratum."""
        inside = np.isin(self.layers, layers) & np.isin(self.cells, rate.trials)
        keys = ((self.sets * (self.layers.max(initial=0) + 1) + self.layers) * size + self.groups)[inside]
        keys, place = np.unique(keys, return_inverse=True)
        rows, hit = self.rows[inside], np.isin(self.cells[inside], rate.hits)
        hits, trials = (np.bincount(place, each, len(keys)).astype(float) for each in (rows * hit, rows))
        return Meetings(keys // size, keys % size, hits, trials, size)

    def largest(self, layers: Sequence[int], size: int, most: int) -> Array:
        """Return the counts of the `most` largest sets, indexed [set, group, cell]."""
        inside = np.isin(self.layers, layers)
        chosen = np.sort(np.argsort(-np.bincount(self.sets[inside], self.rows[inside]), kind="stable")[:most])
        inside &= np.isin(self.sets, chosen)
        counts = np.zeros((len(chosen), size, CELLS), int)
        places = chosen.searchsorted(self.sets[inside]), self.groups[inside], self.cells[inside]
        np.add.at(counts, places, self.rows[inside])
        return counts


@dataclass(frozen=True)
class Meetings:
    """Each group's hits and trials in each set, sorted by set."""

    sets: Array
    groups: Array
    hits: Array
    trials: Array
    size: int

    def summed(self, terms: Callable[[Array, Array, Array, Array], Sequence[Array]]) -> Array:
        """Return sums over the sets in which two groups meet, indexed [term, group, other group].

        `terms` gets the group's hits and trials, and then the other's.
        """
        first, sums = np.arange(len(self.sets)), np.zeros((len(terms(*np.ones((4, 1)))), self.size**2))
        for apart in range(1, self.size):
            first = first[first + apart < len(self.sets)]
            first = first[self.sets[first] == self.sets[first + apart]]
            sides = [(self.groups[at], self.hits[at], self.trials[at]) for at in (first, first + apart)]
            for (group, *own), (other, *theirs) in (sides, sides[::-1]) if len(first) else ():
                places = group * self.size + other
                sums += [np.bincount(places, term, self.size**2) for term in terms(*own, *theirs)]
        return sums.reshape(-1, self.size, self.size)

    def alone(self, *, beyond_chance: bool) -> Array:
        """Return the share of each group that meets no other, or how far that is over what chance gives."""
        starts = np.flatnonzero(np.diff(self.sets, prepend=-1))
        lone = starts[np.diff(starts, append=len(self.sets)) == 1]
        everyone = np.bincount(self.groups, self.trials, self.size)
        share = divide(np.bincount(self.groups[lone], self.trials[lone], self.size), everyone)
        if beyond_chance and len(starts):
            sizes, sets = np.unique(np.add.reduceat(self.trials, starts), return_counts=True)
            share -= (everyone[:, None] / everyone.sum()) ** (sizes - 1) @ (sizes * sets) / everyone.sum()
        return share


class Pools:
    """Each two groups' rates over their shared pools, at the weights of Mantel and Haenszel (1959)."""

    def __init__(self, meetings: Meetings) -> None:
        def terms(hits: Array, trials: Array, other_hits: Array, others: Array) -> list[Array]:
            both, selected = trials + others, hits + other_hits
            part = others / both
            weight, misses = trials * part, both - selected
            chance = weight * selected * misses / (both * (both - 1))
            return [weight, hits * part, weight * part, chance]

        self.weight, self.hits, self.squares, self.variance = meetings.summed(terms)
        self.rates = divide(self.hits, self.weight)

    def estimates(self, plain: Estimates, rate: Rate, worth: Array) -> Estimates:
        """Return the rates with Wilson's bounds. A group's row has the `worth` of so many independent ones.

        Where places are limited, one person's gain is another's loss. So the rows count for no more than
        the test's own variance allows.
        """
        common = (self.rates + self.rates.T) / 2
        independent = common * (1 - common) * (self.squares + self.squares.T)
        trials = divide(self.weight**2, self.squares) * np.fmin(divide(independent, self.variance), 1)

        def bounds(z: float) -> tuple[Array, Array]:
            low, high = wilson(self.rates, trials * worth[:, None], z)
            return rate.scale(low), rate.scale(high)

        return replace(plain, values=rate.scale(self.rates), bounds=bounds)

    def tests(self, group: int, reference: int) -> SignificanceTests:
        """Return the Mantel–Haenszel ratio, and the Cochran–Mantel–Haenszel test and shortfall."""
        own, theirs = self.hits[group, reference], self.hits[reference, group]
        z = finite_or_none(float(divide(own - theirs, np.sqrt(self.variance[group, reference]))))
        return {
            "mh_ratio": finite_or_none(float(divide(own, theirs))),
            "cmh_z": z,
            "cmh_p": None if z is None else math.erfc(abs(z) / math.sqrt(2)),
            "cmh_shortfall": max(float(theirs - own), 0.0),
        }


class Pairs:
    """The cases that were shown under each of two groups. Repeats of a case are averaged."""

    def __init__(self, meetings: Meetings) -> None:
        def terms(hits: Array, trials: Array, other_hits: Array, others: Array) -> list[Array]:
            ahead = (hits / trials - other_hits / others).clip(0)
            return [np.ones(len(hits)), hits / trials, ahead, ahead**2]

        # `flips[i, j]` counts the cases that were favoured as i and not as j.
        self.cases, hits, self.flips, self.squares = meetings.summed(terms)
        self.rates = divide(hits, self.cases)

    def contrast(self, plain: Contrast, worth: float, *, as_ratio: bool) -> Contrast:
        """Return the paired contrast, and the `plain` one for two groups that share no case."""
        shared, cases, flips = self.cases > 0, self.cases * worth, self.flips * worth

        def bounds(z: float) -> tuple[Array, Array]:
            high = tango(flips, flips.T, cases, z)
            low = -high.T
            if as_ratio:
                # One less the ratio is the gap over the higher rate.
                least, most = wilson(self.rates, cases, z)
                with np.errstate(divide="ignore", invalid="ignore"):
                    low, high = low / np.where(low > 0, most, least), high / np.where(high > 0, least, most)
            other_low, other_high = plain.bounds(z)
            return np.where(shared, low, other_low), np.where(shared, high, other_high)

        gaps = self.rates - self.rates.T
        observed = np.where(shared, divide(gaps, self.rates) if as_ratio else gaps, plain.observed)
        rates = np.where(shared, self.rates, plain.estimates.values[:, None])
        return replace(plain, observed=observed, bounds=bounds, adjusted=rates)

    def mcnemar(self) -> Array:
        """Return the two-sided p-values of McNemar's exact test. Averaged flips count by their mean size."""
        from scipy.special import betainc

        size = np.nan_to_num(divide(self.squares + self.squares.T, self.flips + self.flips.T), nan=1)
        more, fewer = np.maximum(self.flips, self.flips.T) / size, np.minimum(self.flips, self.flips.T) / size
        return np.fmin(2 * betainc(more, fewer + 1, 0.5), 1)

    def tests(self, group: int, reference: int) -> SignificanceTests:
        if not self.cases[group, reference]:
            return {}
        return {
            "cases": int(self.cases[group, reference]),
            "flips_against": float(self.flips[reference, group]),
            "flips_for": float(self.flips[group, reference]),
            "mcnemar_p": float(self.mcnemar()[group, reference]),
        }


def tango(ahead: Array, behind: Array, cases: Array, z: float) -> Array:
    """Return Tango's (1998) upper bound on a paired difference, with a continuity correction."""
    low, high = divide(ahead - behind, cases), np.ones(cases.shape)
    for _ in range(40):
        gap = (low + high) / 2
        # The likeliest share of cases behind, if the difference were `gap`.
        slope = (2 * cases - ahead + behind) * gap - ahead - behind
        share = divide(np.sqrt((slope**2 + 8 * cases * behind * gap * (1 - gap)).clip(0)) - slope, 4 * cases)
        spread = np.sqrt((cases * (2 * share + gap * (1 - gap))).clip(0))
        beyond = cases * gap - (ahead - behind) - 0.5 > z * spread
        low, high = np.where(beyond, low, gap), np.where(beyond, gap, high)
    return high
