"""The table of counts and rates for each group."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.counts import Tally
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.judged_groups import Panel, find_group
from fairness_lib.audit.measures import Measures
from fairness_lib.audit.rates import FN, FP, RATES, TN, TP, divide
from fairness_lib.audit.rows import AuditRows, is_known
from fairness_lib.audit.significance import against_reference
from fairness_lib.policy.rule import GroupName
from fairness_lib.records.audit import (
    Estimation,
    GroupFigures,
    GroupRecord,
    SignificanceTests,
    WeightedFigures,
)

_CELLS = {"tp": TP, "fp": FP, "fn": FN, "tn": TN}


def group_table(
    by: Sequence[str], tally: Tally, layer: int, panel: Panel, confidence: float, reference: GroupName | None
) -> list[GroupRecord]:
    """Return each group's counts, rates and intervals in one stratum, for yes-or-no decisions."""
    counts, known = tally.counts[layer], is_known(tally.groups)
    estimates = {name: tally.estimates(name, [layer]) for name in RATES}
    z, blank = z_of((1 + confidence) / 2), np.full((2, len(counts)), np.nan)
    # Probabilities alone bias the rates, so no interval around them holds the truth.
    unbounded = tally.estimated and not tally.has_random_sample
    intervals = {name: blank if unbounded else each.bounds(z) for name, each in estimates.items()}
    weighted = _weighted(tally.proxy.weighted, layer, z) if tally.proxy else []
    rates, sizes = estimates["selection_rate"].values, counts.sum(1)
    selected = counts[:, RATES["selection_rate"].hits].sum(1)
    eligible = panel.judged & (sizes > 0)
    highest = _highest(rates, sizes, eligible)
    base = (
        highest
        if reference is None
        else _highest(rates, sizes, eligible & find_group(reference, tally.groups))
    )
    impact = divide(rates, np.zeros(1) if highest is None else rates[[highest]])
    labelled = bool(tally.counts[..., list(_CELLS.values())].any())
    table = []
    for g in np.flatnonzero((sizes > 0) | panel.judged):
        estimation: Estimation = {"weighted": weighted[g]} if weighted else {}
        if tally.sample or any(rate.used[layer, g] for rate in tally.corrected.values()):
            estimation["corrected"] = True
        entry: GroupRecord = {
            "by": list(by),
            "group": list(tally.groups[g]),
            "rows": int(sizes[g]),
            "judged": bool(panel.judged[g]),
            "estimated": tally.estimated,
            "selected": int(selected[g]),
            **_figures(counts[g] if labelled else None, {name: e.values[g] for name, e in estimates.items()}),
            "impact_ratio": finite_or_none(impact[g]) if known[g] else None,
            "intervals": {name: [finite_or_none(end[g]) for end in pair] for name, pair in intervals.items()},
            "against_reference": None,
            **estimation,
        }
        if base is not None and known[g] and sizes[g] and g != base:
            both = map(int, (selected[g], sizes[g], selected[base], sizes[base]))
            # The exact tests assume independent, equal rows.
            tests: SignificanceTests = {} if tally.trials else against_reference(*both)
            ratio = finite_or_none(float(divide(rates[g], rates[base])))
            entry["against_reference"] = {"reference": list(tally.groups[base]), "ratio": ratio, **tests}
        table.append(entry)
    return table


def _weighted(tally: Tally, layer: int, z: float) -> list[WeightedFigures]:
    estimates = {name: tally.estimates(name, [layer]) for name in RATES}
    intervals = {name: each.bounds(z) for name, each in estimates.items()}
    return [
        {
            "rows": int(cells.sum()),
            **_figures(cells, {name: each.values[g] for name, each in estimates.items()}),
            "intervals": {name: [finite_or_none(end[g]) for end in pair] for name, pair in intervals.items()},
        }
        for g, cells in enumerate(tally.counts[layer])
    ]


def _figures(cells: Array | None, rates: Mapping[str, float]) -> GroupFigures:
    """Return a group's confusion counts and every rate of `RATES`, with None for what is not given."""
    counts = {name: None if cells is None else int(cells[cell]) for name, cell in _CELLS.items()}
    return cast(GroupFigures, counts | {name: finite_or_none(rates.get(name)) for name in RATES})


def _highest(rates: Array, sizes: Array, among: Array) -> int | None:
    return max(map(int, np.flatnonzero(among)), key=lambda g: (rates[g], sizes[g]), default=None)


def regression_table(
    by: Sequence[str], rows: AuditRows, codes: Array, panel: Panel, confidence: float
) -> list[GroupRecord]:
    """Return each group's mean prediction, mean label and error. `codes` gives each row's group."""
    measures = Measures(rows, np.ones(len(rows), bool), codes, len(panel.groups))
    means, z = measures.means(rows.outcomes.astype(float)), z_of((1 + confidence) / 2)
    reach, sizes = z * np.sqrt(means.variance), np.bincount(codes, minlength=len(panel.groups))
    blank = np.full(len(sizes), np.nan)
    labels = blank if rows.labels is None else measures.means(rows.labels).mean
    errors = blank if rows.labels is None else measures.error().values
    return [
        {
            "by": list(by),
            "group": list(panel.groups[g]),
            "rows": int(sizes[g]),
            "judged": bool(panel.judged[g]),
            **_figures(None, {}),
            **Estimation(),
            "impact_ratio": None,
            "mean_prediction": finite_or_none(means.mean[g]),
            "mean_label": finite_or_none(labels[g]),
            "rmse": finite_or_none(errors[g]),
            "intervals": {"mean_prediction": [finite_or_none(means.mean[g] + s * reach[g]) for s in (-1, 1)]},
        }
        for g in np.flatnonzero((sizes > 0) | panel.judged)
    ]
