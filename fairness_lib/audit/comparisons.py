"""Lays a rule over the counts: which groups it judges, and how they compare in each stratum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.counts import Tallies, Tally
from fairness_lib.audit.intervals import Contrast, differences, ratios
from fairness_lib.audit.matched import Pairs, Pools
from fairness_lib.audit.measures import Measures
from fairness_lib.audit.rates import RATES, divide
from fairness_lib.audit.rows import AuditRows, Name, is_known, spoken
from fairness_lib.errors import InputError, suggestion
from fairness_lib.policy.metrics import ROUNDING
from fairness_lib.policy.rule import GroupName, Rule
from fairness_lib.policy.training import Standard
from fairness_lib.statements import Doubt, doubt
from fairness_lib.text import match_key

MAX_UNJUDGED_SHARE = 0.15


@dataclass(frozen=True)
class Coverage:
    """Which groups a rule judges, as masks over `groups`, and any doubts about whom that leaves out."""

    groups: list[Name]
    judged: Array
    unjudged: Array
    # Pairs [i, j] of judged groups in which the rule limits how far i stands above j; and those in which one
    # group, or both, is unjudged. A one-sided rule has a pair in one order only.
    pairs: Array
    side_pairs: Array
    doubts: list[Doubt]
    one_sided: bool = False

    def names(self, mask: Array) -> list[list[str]]:
        return [list(self.groups[g]) for g in np.flatnonzero(mask)]


def find_group(wanted: GroupName, groups: list[Name]) -> Array:
    """Return a mask of the groups that a policy's name for a group picks.

    A full name picks one group; a single value picks every intersection that has it.
    """
    keys = [tuple(map(match_key, name)) for name in groups]
    if isinstance(wanted, tuple):
        return np.array([key == tuple(map(match_key, wanted)) for key in keys], dtype=bool)
    return np.array([match_key(wanted) in key for key in keys], dtype=bool)


def absent_groups(rule: Rule, groups: list[Name]) -> list[GroupName]:
    """Return each group that the rule names and that has no rows."""
    named = [*rule.must_judge, *([] if rule.reference is None else [rule.reference])]
    return [name for name in named if not (find_group(name, groups) & is_known(groups)).any()]


def require_named_groups(tallies: Tallies, rules: Sequence[Rule]) -> None:
    """Raise if a rule's `must_judge` or `reference` names a group that has no rows."""
    for rule in rules:
        groups = tallies[rule.by, ()].groups
        for name in absent_groups(rule, groups):
            hint = suggestion(str(name), map(spoken, groups))
            raise InputError(f"The rule names the group {name!r}, which has no rows. {hint}")


def attribute_alone(rule: Rule, attribute: str, groups: list[Name]) -> Rule:
    """Return a rule by several attributes as it applies to one of them, whose groups are `groups`."""

    def own(name: GroupName | None) -> list[GroupName]:
        if isinstance(name, tuple):
            name = name[rule.by.index(attribute)] if len(name) == len(rule.by) else None
        return [name] if name is not None and find_group(name, groups).any() else []

    named = tuple(part for name in rule.must_judge for part in own(name))
    reference = next(iter(own(rule.reference)), None)
    one_sided = rule.one_sided and reference is not None
    return rule.model_copy(
        update={"by": (attribute,), "must_judge": named, "reference": reference, "one_sided": one_sided}
    )


def coverage_of(
    rule: Rule,
    groups: list[Name],
    population: Array,
    audited: Array,
    overall: Array,
    standard: Standard,
    *,
    lower_is_better: bool,
) -> Coverage:
    """Decide which groups a rule judges, which pairs it compares, and what bars a pass.

    `population` sizes each group before any split, and `audited` among the rows in hand.

    `overall` is `population` over all strata. Each has a line of row counts and a line of weights,
    and the line that asks for more evidence holds.
    """
    known = is_known(groups)
    present = known & (population[0] > 0)
    judged = present & (
        _shares(np.vstack([population, overall])) >= standard.min_group_share * (1 - 1e-12)
    ).any(0)
    for name in rule.must_judge:
        judged |= known & find_group(name, groups)
    compared = ~np.eye(len(groups), dtype=bool)
    if rule.reference is not None:
        reference = known & find_group(rule.reference, groups)
        judged |= reference
        above, below = reference[:, None], reference[None, :]
        compared &= (below if lower_is_better else above) if rule.one_sided else above | below
    unjudged = present & ~judged
    pairs = compared & np.outer(judged, judged)
    side_pairs = compared & np.outer(judged | unjudged, judged | unjudged) & ~pairs

    doubts = []
    unknown = _shares(np.vstack([population, audited]))[:, ~known].sum(1).max()
    if unknown > standard.max_unknown_share + ROUNDING:
        doubts.append(_too_many_unknown("unknown_groups", standard, share=unknown))
    doubts += [doubt("absent_group", group=name) for name in absent_groups(rule, groups)]
    if judged.sum() < 2:
        doubts.append(doubt("too_few_groups", settled_by=["rule.must_judge"]))
    elif (small := _shares(population * known)[:, unjudged].sum(1).max()) > MAX_UNJUDGED_SHARE + ROUNDING:
        doubts.append(
            doubt("small_groups", settled_by=["sensitive"], share=small, allowed=MAX_UNJUDGED_SHARE)
        )
    return Coverage(groups, judged, unjudged, pairs, side_pairs, doubts, rule.one_sided)


def _too_many_unknown(code: str, standard: Standard, **facts: Any) -> Doubt:
    return doubt(code, settled_by=["gate.max_unknown_share"], allowed=standard.max_unknown_share, **facts)


def _shares(sizes: Array) -> Array:
    return sizes / np.maximum(sizes.sum(1, keepdims=True), 1e-300)


@dataclass(frozen=True)
class Comparison:
    """What a rule compares in one stratum. `layers` are that stratum's positions in the tally."""

    stratum: Name
    layers: list[int]
    coverage: Coverage
    contrasts: list[Contrast]
    # The rows themselves, for a metric that is not a rate.
    measures: Measures | None = None
    # Under `given`, pools or pairs, the largest share of a judged group that has no counterpart in another.
    unmatched: float = 0.0
    # "pool" or "pair", where groups are compared only where they meet.
    matched_by: str | None = None


def excess_limit(rule: Rule) -> float:
    """Return the rule's limit on the scale of a contrast, which holds a ratio r as 1 − r."""
    return rule.limit if rule.min_ratio is None else 1 - rule.limit


def coverages(
    rule: Rule, tally: Tally, population: Tally, standard: Standard
) -> Iterator[tuple[Name, list[int], Coverage]]:
    """Yield each stratum that a rule judges by itself, with its layers and its judged groups.

    The two tallies share one grid, whose strata are `within` and then `given`.
    """
    layers_of: dict[Name, list[int]] = {}
    for layer, name in enumerate(tally.strata):
        layers_of.setdefault(name[: len(rule.within)], []).append(layer)
    everyone, audited = _sizes(population), _sizes(tally)
    overall, unknown = everyone.sum(1), ~is_known(tally.strata)
    by_layer = np.vstack([everyone.sum(2), audited.sum(2)])
    unplaced = np.fmax.reduce(divide(by_layer[:, unknown].sum(1), by_layer.sum(1)))
    for stratum, layers in layers_of.items():
        coverage = coverage_of(
            rule,
            tally.groups,
            everyone[:, layers].sum(1),
            audited[:, layers].sum(1),
            overall,
            standard,
            lower_is_better=tally.lower_is_better,
        )
        # Rows of unknown stratum are pooled, and gaps in opposite directions cancel among them.
        if unknown[layers].any() and unplaced > standard.max_unknown_share + ROUNDING:
            columns = rule.within + rule.given
            coverage.doubts.append(
                _too_many_unknown("unknown_strata", standard, share=unplaced, columns=columns)
            )
        yield stratum, layers, coverage


def _sizes(tally: Tally) -> Array:
    """Rows and weights, each indexed [stratum, group]."""
    return np.array([tally.sizes, tally.weighted.sum(-1)])


def compare(
    rule: Rule, tally: Tally, population: Tally, standard: Standard, rows: AuditRows | None
) -> Iterator[Comparison]:
    """Yield a rule's comparison in each stratum. A metric that is not a rate needs the `rows`."""
    places = None if rule.rates or rows is None else row_places(rule, rows, tally)
    for stratum, layers, coverage in coverages(rule, tally, population, standard):
        unmatched, measures = 0.0, None
        if rule.rates:
            contrasts, unmatched = rate_contrasts(rule, tally, layers, coverage)
        else:
            assert rows is not None
            assert places is not None
            inside = np.isin(places[0], layers)
            if not inside.any():
                contrasts = [differences(tally.estimates("selection_rate", layers))]
            else:
                measures = Measures(rows, inside, places[1], len(tally.groups))
                contrasts = [measures.contrast(rule.metric, rule.min_ratio is not None)]
        matched_by = ("pair" if tally.matched.paired else "pool") if tally.matched and rule.rates else None
        yield Comparison(stratum, layers, coverage, contrasts, measures, unmatched, matched_by)


def rate_contrasts(
    rule: Rule, tally: Tally, layers: list[int], coverage: Coverage
) -> tuple[list[Contrast], float]:
    """Return the contrast in each of a rule's rates, and the largest share that is left out of one."""
    contrasts, left_out = zip(
        *(_contrast(rule, rate, tally, layers, coverage) for rate in rule.rates), strict=True
    )
    if rule.metric == "average_odds":
        return _averaged(contrasts[0], contrasts[1], coverage.pairs), max(left_out)
    return list(contrasts), max(left_out)


def _contrast(
    rule: Rule, rate: str, tally: Tally, layers: list[int], coverage: Coverage
) -> tuple[Contrast, float]:
    """Return the contrast in one rate, and the largest share of a judged group with no counterpart."""
    between, observed = differences if rule.min_ratio is None else ratios, tally.estimates(rate, layers)
    compared, met = coverage.pairs | coverage.pairs.T, tally.met(rate, layers)
    observed = replace(observed, covariance=tally.covariance(rate, layers))
    contrast, left_out = between(observed), np.zeros(compared.shape)
    if isinstance(met, Pools):
        adjusted = met.estimates(observed, RATES[rate], tally.worth(rate, layers))
        contrast = replace(between(adjusted), estimates=observed, adjusted=adjusted.values)
        left_out = met.unmet
    elif rule.given:
        adjusted, left_out = tally.standardised(rate, layers, coverage.judged)
        adjusted = replace(adjusted, covariance=tally.covariance(rate, layers, coverage.judged))
        contrast = replace(between(adjusted), estimates=observed, adjusted=adjusted.values)
    if isinstance(met, Pairs) and not RATES[rate].is_f1:
        contrast = met.contrast(contrast, as_ratio=rule.min_ratio is not None)
        left_out = np.where(met.cases > 0, met.unmet, left_out)
    return contrast, float(np.fmax.reduce(left_out[compared], initial=0))


def row_places(rule: Rule, rows: AuditRows, grid: Tally) -> tuple[Array, Array]:
    """Return each row's stratum and group, as positions in the grid."""
    division = rows.divide(rule.by, rule.within + rule.given)
    layer, group = np.divmod(division.codes, len(division.groups))
    layers = {name: position for position, name in enumerate(grid.strata)}
    groups = {name: position for position, name in enumerate(grid.groups)}
    return (
        np.array([layers[name] for name in division.strata], int)[layer],
        np.array([groups[name] for name in division.groups], int)[group],
    )


def _averaged(first: Contrast, second: Contrast, pairs: Array) -> list[Contrast]:
    """Return two contrasts whose largest entry is the mean of the two widest gaps, for average odds.

    Their bounds add, which is cautious.
    """

    def with_widest(own: Contrast, other: Contrast) -> Contrast:
        def mean(table: Array, rest: Array) -> Array:
            return (table + rest[pairs].max(initial=0)) / 2

        def bounds(z: float) -> tuple[Array, Array]:
            (low, high), (other_low, other_high) = own.bounds(z), other.bounds(z)
            return mean(low, other_low), mean(high, other_high)

        return replace(own, observed=mean(own.observed, other.observed), bounds=bounds)

    return [with_widest(first, second), with_widest(second, first)]
