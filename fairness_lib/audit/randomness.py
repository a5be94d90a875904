"""Tests whether the rows whose label or group is known look like a random sample of all."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.rates import divide
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.weighted_means import unit_sums
from fairness_lib.statements import Statement, statement

# The share of truly random samples that are doubted.
FALSE_ALARMS = 0.01
# A trait, its value in each row, and the sets of rows within each of which it is compared.
Trait = tuple[Statement, Array, Array | None]


def labels_go_with(rows: AuditRows, groupings: Sequence[Sequence[str]]) -> Statement | None:
    """Return what having a label goes with, such as the decision; None if the labelled look random."""
    assert rows.labels is not None
    traits = list(_general(rows))
    decided = [(name, values) for name, values, _ in traits if name in (_value("decision"), _value("score"))]
    for by in groupings:
        if not any(name in rows.memberships for name in by):
            codes = rows.divide(by).codes
            traits += [
                (statement("trait_within", trait=name, by=by), values, codes) for name, values in decided
            ]
    return _first_tied(~np.isnan(rows.labels), traits, rows.clusters)


def sample_goes_with(rows: AuditRows, attribute: str) -> Statement | None:
    """Return what being in an attribute's sample goes with; None if it looks random."""
    assert rows.reported is not None
    traits, decisions = list(_general(rows)), rows.outcomes.astype(np.intp)
    if rows.labels is not None:
        traits += [(_value("label"), rows.labels == 1, None), (_having("label"), np.isnan(rows.labels), None)]
    for group, chances in rows.memberships[attribute].items():
        name = statement("trait_probability", group=group)
        traits += [(name, chances.to_numpy(), codes) for codes in (None, decisions)]
    return _first_tied(rows.reported[attribute].notna().to_numpy(), traits, rows.clusters)


def ranks(values: Array) -> Array:
    """Return each value's rank, from 0 to 1. A missing one is put in the middle."""
    return pd.Series(values).rank(pct=True).fillna(0.5).to_numpy()


def _value(name: str) -> Statement:
    return statement("trait_value", of=name)


def _having(name: str) -> Statement:
    return statement("trait_present", of=name)


def _general(rows: AuditRows) -> Iterator[Trait]:
    yield _value("decision"), rows.outcomes, None
    for name, values in (("score", rows.scores), ("date", rows.days), ("weight", rows.weights)):
        if values is not None:
            ranked = ranks(values)
            yield _value(name), ranked, None
            # Outcomes may be sought near the cut-off only, or in one season.
            yield statement("trait_extreme", of=name), abs(ranked - 0.5), None
            yield _having(name), np.isnan(values), None


def _first_tied(sampled: Array, traits: list[Trait], clusters: Array | None) -> Statement | None:
    figures = [(name, _z(sampled, values, codes, clusters)) for name, values, codes in traits]
    tries = max(sum(int(np.isfinite(z).sum()) for _, z in figures), 1)
    return next((name for name, z in figures if (z > -z_of(FALSE_ALARMS / 2 / tries)).any()), None)


def _z(sampled: Array, values: Array, codes: Array | None, clusters: Array | None) -> Array:
    """Return how many standard errors the sample's mean lies from that of all rows, in each set of rows."""
    codes = np.zeros(len(sampled), np.intp) if codes is None else codes
    sizes = np.bincount(codes)
    share = divide(np.bincount(codes, sampled), sizes)
    centred = values - divide(np.bincount(codes, values), sizes)[codes]
    products, owners = (sampled - share[codes]) * centred, codes
    if clusters is not None:
        _, owners, (products,) = unit_sums(clusters, codes, len(sizes), products)
    # The variance under a random draw of rows; the measured one covers a draw of whole clusters.
    drawn = share * (1 - share) * np.bincount(codes, centred**2)
    variance = np.fmax(drawn, np.bincount(owners, products**2, len(sizes)))
    return divide(abs(np.bincount(owners, products, len(sizes))), np.sqrt(variance) * (drawn > 1e-12))
