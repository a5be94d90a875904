"""Measures how far each feature has moved from the training data, by the population stability index."""

from collections.abc import Sequence

import numpy as np

from fairness_lib.arrays import Array, day_text
from fairness_lib.data.checks.profile import bin_counts
from fairness_lib.data.features import Feature, Schema
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.records.data import Distribution
from fairness_lib.records.monitoring import FeatureDrift

# Credit scoring's rule of thumb: under this, a population is stable.
DRIFTED = 0.1
# The chance, in each window, that noise alone names any feature.
_BY_CHANCE = 0.01


def feature_drift(schema: Schema, matrix: Array, training: Sequence[Distribution]) -> list[FeatureDrift]:
    """Return the index of each feature that has a distribution, the most drifted first."""
    from scipy.special import chdtri

    found: list[FeatureDrift] = []
    for reference in training:
        position = schema.names.index(reference["feature"])
        feature, before = schema.features[position], np.array(reference["counts"], float)
        now = bin_counts(matrix[:, position], reference["edges"], reference["codes"])[: len(before)]
        if not now.sum():
            continue
        used = (before > 0) | (now > 0)
        then_shares, shares = before / before.sum(), now / now.sum()
        # Half a row keeps an empty bin's logarithm finite. It is as large a share on both sides.
        least = 0.5 / min(before.sum(), now.sum())
        parts = (shares - then_shares) * np.log(np.maximum(shares, least) / np.maximum(then_shares, least))
        # With no drift the index is about chi-squared, times this (Yurdakul and Naranjo 2020).
        scale, freedom = 1 / before.sum() + 1 / now.sum(), max(int(used.sum()) - 1, 1)
        psi, noise, most = float(parts.sum()), float(scale * freedom), int(parts.argmax())
        # Bins that are nearly empty inflate the index, so Pearson's statistic must agree.
        together = (before + now)[used] / (before + now).sum()
        pearson = float(((shares - then_shares)[used] ** 2 / together).sum())
        clear = min(psi, pearson) > scale * chdtri(freedom, _BY_CHANCE / len(training))
        found.append(
            {
                "feature": feature.name,
                "psi": psi,
                "noise": noise,
                "drifted": bool(clear and psi - noise >= DRIFTED),
                "values": _bin_name(feature, reference, most),
                "before": float(then_shares[most]),
                "now": float(shares[most]),
            }
        )
    return sorted(found, key=lambda each: (not each["drifted"], each["noise"] - each["psi"]))


def training_distributions(model: PublishedModel) -> list[Distribution]:
    """Return how the features of a model's training rows were spread."""
    recorded = model.profile.get("distributions") if model.profile else None
    return rough_distributions(model.schema, model.decider.made_up) if recorded is None else recorded


def rough_distributions(schema: Schema, made_up: Array) -> list[Distribution]:
    """Return the quartiles of each number, for a bundle that has only its made-up rows of quantiles.

    Those fix a share to within 1 in 32, about as well as 300 real rows would. They cannot show blanks.
    """
    found: list[Distribution] = []
    for feature, column in zip(schema.features, made_up.T, strict=True):
        values = np.unique(column[~np.isnan(column)])
        if feature.kind != "category" and len(values) >= len(column) / 2:
            edges = ((values[:-1] + values[1:]) / 2)[3:-2:4].tolist()
            counts = bin_counts(column, edges, [])[:-1] * 20
            found.append({"feature": feature.name, "edges": edges, "codes": [], "counts": counts.tolist()})
    return found


def _bin_name(feature: Feature, reference: Distribution, place: int) -> str:
    edges, codes = reference["edges"], reference["codes"]
    if place > len(edges) + len(codes):
        return "blank"
    if feature.kind == "category":
        return feature.categories[codes[place]] if place < len(codes) else "other values"
    spelled = day_text if feature.kind == "date" else "{:,g}".format
    above = [f"over {spelled(edges[place - 1])}"] if place else []
    below = [f"up to {spelled(edges[place])}"] if place < len(edges) else []
    return ", ".join(above + below) or "any value"
