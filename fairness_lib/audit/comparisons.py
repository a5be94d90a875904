"""Lays a rule over the counts: one comparison for each stratum that it judges by itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.counts import Tally
from fairness_lib.audit.intervals import Contrast, differences, ratios
from fairness_lib.audit.judged_groups import MAX_UNJUDGED_SHARE, Panel, seat_panel
from fairness_lib.audit.measures import Measures
from fairness_lib.audit.rates import RATES, divide
from fairness_lib.audit.rows import AuditRows, Name, is_known
from fairness_lib.audit.verdict import ROUNDING, averaged
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard


@dataclass(frozen=True)
class Comparison:
    """What a rule compares in one stratum. `layers` are that stratum's positions in the tally."""

    stratum: Name
    layers: list[int]
    panel: Panel
    contrasts: list[Contrast]
    # The rows themselves, for a metric that is not a rate.
    measures: Measures | None = None


def excess_limit(rule: Rule) -> float:
    """Return the rule's limit on the scale of a contrast, which holds a ratio r as 1 − r."""
    return rule.limit if rule.min_ratio is None else 1 - rule.limit


def panels(
    rule: Rule, tally: Tally, population: Tally, standard: Standard
) -> Iterator[tuple[Name, list[int], Panel]]:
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
        panel = seat_panel(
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
            panel.obstacles.append(
                f"The value of {' or '.join(rule.within + rule.given)} is unknown for {unplaced:.0%} of "
                f"rows, over the {standard.max_unknown_share:.0%} allowed."
            )
        yield stratum, layers, panel


def _sizes(tally: Tally) -> Array:
    """Rows and weights, each indexed [stratum, group]."""
    return np.array([tally.sizes, tally.weighted.sum(-1)])


def compare(
    rule: Rule, tally: Tally, population: Tally, standard: Standard, rows: AuditRows | None
) -> Iterator[Comparison]:
    """Yield a rule's comparison in each stratum. A metric that is not a rate needs the `rows`."""
    places = None if rule.rates or rows is None else row_places(rule, rows, tally)
    for stratum, layers, panel in panels(rule, tally, population, standard):
        obstacles, measures = list(panel.obstacles), None
        if rule.rates:
            contrasts, left_out = rate_contrasts(rule, tally, layers, panel)
            obstacles += [
                f"{share:.0%} of one group has no counterpart in some other group."
                for share in left_out
                if share > MAX_UNJUDGED_SHARE
            ]
        else:
            assert rows is not None
            assert places is not None
            inside = np.isin(places[0], layers)
            if not inside.any():
                contrasts = [differences(tally.estimates("selection_rate", layers))]
            else:
                measures = Measures(rows, inside, places[1], len(tally.groups))
                contrasts = [measures.contrast(rule.metric, rule.min_ratio is not None)]
        selected = tally.counts[layers][..., RATES["selection_rate"].hits]
        if rule.info.kind is DecisionKind.YES_OR_NO and not selected.any():
            obstacles.append("Nobody is selected, so there is nothing to compare.")
        yield Comparison(stratum, layers, replace(panel, obstacles=obstacles), contrasts, measures)


def rate_contrasts(
    rule: Rule, tally: Tally, layers: list[int], panel: Panel
) -> tuple[list[Contrast], list[float]]:
    """Return the contrast in each of a rule's rates, and the largest share that `given` leaves out."""
    contrasts, left_out = zip(
        *(_contrast(rule, rate, tally, layers, panel) for rate in rule.rates), strict=True
    )
    if rule.metric == "average_odds":
        return averaged(contrasts[0], contrasts[1], panel.pairs), list(left_out)
    return list(contrasts), list(left_out)


def _contrast(rule: Rule, rate: str, tally: Tally, layers: list[int], panel: Panel) -> tuple[Contrast, float]:
    """Return the contrast in one rate, and the largest share of a judged group that `given` leaves out."""
    between, observed = differences if rule.min_ratio is None else ratios, tally.estimates(rate, layers)
    if not rule.given:
        return between(replace(observed, covariance=tally.covariance(rate, layers))), 0.0
    adjusted, left_out = tally.standardised(rate, layers, panel.judged)
    adjusted = replace(adjusted, covariance=tally.covariance(rate, layers, panel.judged))
    most = float(np.fmax.reduce(left_out[panel.pairs | panel.pairs.T], initial=0))
    return replace(between(adjusted), estimates=observed, adjusted=adjusted.values), most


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
