"""Lays a rule over the counts: one comparison for each stratum that it judges by itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import Contrast, differences, ratios
from fairness_lib.audit.measures import Measures
from fairness_lib.audit.panel import MAX_UNJUDGED_SHARE, Panel, seat_panel
from fairness_lib.audit.rates import RATES
from fairness_lib.audit.rows import AuditRows, Name
from fairness_lib.audit.tally import Tally
from fairness_lib.audit.verdict import averaged
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard


@dataclass(frozen=True)
class Comparison:
    stratum: Name
    layers: list[int]
    panel: Panel
    contrasts: list[Contrast]
    # Each group's label rate less its mean score, for a calibration rule.
    offsets: Array | None = None


def excess_limit(rule: Rule) -> float:
    """The limit on a contrast, which holds a ratio r as 1 − r."""
    return rule.limit if rule.min_ratio is None else 1 - rule.limit


def panels(
    rule: Rule, tally: Tally, population: Tally, standard: Standard
) -> Iterator[tuple[Name, list[int], Panel]]:
    """The two tallies share one grid, whose strata are `within` and then `given`."""
    layers_of: dict[Name, list[int]] = {}
    for layer, name in enumerate(tally.strata):
        layers_of.setdefault(name[: len(rule.within)], []).append(layer)
    for stratum, layers in layers_of.items():
        sizes = (np.array([t.counts[layers], t.weighted[layers]]).sum((1, 3)) for t in (population, tally))
        everyone, audited = sizes
        yield stratum, layers, seat_panel(rule, tally.groups, everyone, audited, standard)


def compare(
    rule: Rule, tally: Tally, population: Tally, standard: Standard, rows: AuditRows | None
) -> Iterator[Comparison]:
    places = None if rule.rates or rows is None else row_places(rule, rows, tally)
    for stratum, layers, panel in panels(rule, tally, population, standard):
        obstacles, offsets = list(panel.obstacles), None
        if rule.rates:
            contrasts = []
            for rate in rule.rates:
                estimates, left_out = (
                    tally.standardised(rate, layers, panel.judged)
                    if rule.given
                    else (tally.estimates(rate, layers), 0.0)
                )
                contrasts.append((differences if rule.min_ratio is None else ratios)(estimates))
                if left_out > MAX_UNJUDGED_SHARE:
                    obstacles.append(f"{left_out:.0%} of one group has no counterpart in some other group.")
            if rule.metric == "average_odds":
                contrasts = averaged(contrasts[0], contrasts[1], panel.pairs)
            if not tally.counts[layers][..., RATES["selection_rate"].hits].any():
                obstacles.append("Nobody is selected, so there is nothing to compare.")
        else:
            assert rows is not None
            assert places is not None
            inside = np.isin(places[0], layers)
            if not inside.any():
                contrasts = [differences(tally.estimates("selection_rate", layers))]
            else:
                measures = Measures(rows, inside, places[1], len(tally.groups))
                contrasts = [measures.contrast(rule.metric, rule.min_ratio is not None)]
                if rule.metric == "calibration" and rows.labels is not None and rows.scores is not None:
                    offsets = measures.means(rows.labels - rows.scores).mean
        yield Comparison(stratum, layers, replace(panel, obstacles=obstacles), contrasts, offsets)


def row_places(rule: Rule, rows: AuditRows, grid: Tally) -> tuple[Array, Array]:
    """Each row's stratum and group, as positions in the grid."""
    division = rows.divide(rule.by, rule.within + rule.given)
    layer, group = np.divmod(division.codes, len(division.groups))
    layers = {name: position for position, name in enumerate(grid.strata)}
    groups = {name: position for position, name in enumerate(grid.groups)}
    return (
        np.array([layers[name] for name in division.strata], int)[layer],
        np.array([groups[name] for name in division.groups], int)[group],
    )
