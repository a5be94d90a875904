"""Counts each feature's values in a few bins, which a bundle may hold since they are no person's row."""

import math

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.features import Schema
from fairness_lib.records.data import Distribution

BINS = 10
_SAMPLE_ROWS = 100_000


def distributions_of(schema: Schema, features: pd.DataFrame) -> list[Distribution]:
    """Return the counts in each number's deciles, and in each category's commonest values."""
    sample = features.sample(_SAMPLE_ROWS, random_state=0) if len(features) > _SAMPLE_ROWS else features
    found: list[Distribution] = []
    for feature in schema.features:
        values = feature.encode(sample[feature.name])
        present, edges, codes = values[~np.isnan(values)], list[float](), list[int]()
        if feature.kind == "category":
            sizes = np.bincount(present.astype(int))[: len(feature.categories)]
            codes = np.argsort(-sizes, kind="stable")[:BINS].tolist()
        elif len(present):
            edges = _edges(present)
        counts = bin_counts(values, edges, codes).tolist()
        found.append({"feature": feature.name, "edges": edges, "codes": codes, "counts": counts})
    return found


def bin_counts(values: Array, edges: list[float], codes: list[int]) -> Array:
    """Count the values up to each edge, or equal to each code; then the rest; and last the blanks."""
    # Training's numbers have 32 bits, so 64-bit ones must fall on the same side of an edge.
    present = values[~np.isnan(values)].astype(np.float32)
    if codes:
        counts = np.array([(present == code).sum() for code in codes])
        counts = np.append(counts, len(present) - counts.sum())
    else:
        counts = np.bincount(np.searchsorted(np.array(edges, np.float32), present), minlength=len(edges) + 1)
    return np.append(counts, len(values) - len(present))


def _edges(values: Array) -> list[float]:
    """Return the deciles, rounded so that none is somebody's exact value."""
    deciles = np.quantile(values.astype(float), np.arange(1, BINS) / BINS, method="lower")
    if (top := deciles[-1]) == values.max() and (values < top).any():
        # A flag that is nearly always set needs an edge below its one decile.
        deciles = np.append(deciles[deciles < top], values[values < top].max())
    steps = np.diff(np.unique(deciles))
    if not len(steps):
        return [float(f"{deciles[0]:.3g}")]
    return np.unique(deciles.round(-math.floor(math.log10(steps.min() / 2)))).tolist()
