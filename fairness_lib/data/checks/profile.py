"""A data set's profile: its label rates by group and its features' bins, and how those rates have drifted.

A profile holds no person's row, so a bundle may keep it.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, day_text
from fairness_lib.audit.intervals import z_of
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.features import Schema
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.records.data import Distribution, Profile
from fairness_lib.text import UNKNOWN, match_key

EVERYONE = "everyone"

DRIFT_FALSE_ALARMS = 0.01
PERIODS = 4

BINS = 10
_SAMPLE_ROWS = 100_000


def label_table(labels: pd.Series, groups: pd.DataFrame) -> pd.DataFrame:
    """Rows, and the label's mean and variance, for everyone and each known group, among labelled rows."""
    if labels.hasnans:
        labels, groups = labels.dropna(), groups[labels.notna()]
    everyone = pd.Series(pd.Categorical.from_codes(np.zeros(len(labels), np.int8), [EVERYONE]), labels.index)
    parts = []
    for attribute, column in [("", everyone), *groups.items()]:
        part = (
            labels.astype(float).groupby(column, observed=True).agg(rows="size", mean="mean", variance="var")
        )
        parts.append(part.fillna(0).assign(attribute=attribute, group=part.index.astype(str)))
    table = pd.concat(parts, ignore_index=True)
    table = table[table["group"] != UNKNOWN].reset_index(drop=True)
    return table.assign(what=(table["attribute"] + " " + table["group"]).str.strip())


def profile_of(dataset: Dataset) -> Profile:
    """Return the summary that later runs compare their data with. It holds no person's row."""
    profile: Profile = {
        "labels": label_table(dataset.targets["label"], dataset.common_groups).to_dict("records"),
        "features": {feature.name: feature.kind for feature in dataset.schema.given.features},
        "seen": {each["name"]: each["seen"] for each in dataset.schema.given.to_document()},
    }
    if len(days := dataset.context["time"][dataset.labelled].dropna()):
        profile["newest_day"] = float(days.max())
    if "label_values" in dataset.facts:
        profile["label_values"] = dataset.facts["label_values"]
    return profile


def label_scale(dataset: Dataset, kind: DecisionKind) -> float:
    """Return the unit in which differences in the label are measured.

    A numeric label is measured in two standard deviations, the span of an even yes-or-no label.
    """
    return kind.pick(yes_or_no=1.0, numeric=2 * float(dataset.targets["label"].std()) or 1.0)


def drift_table(dataset: Dataset, live: Profile | None, kind: DecisionKind) -> pd.DataFrame:
    """Return changes in label rate since the live model's data, and from period to period.

    `start` is a period's first day, and blank for the live model. A change that is not significant is 0.
    """
    labels, days = dataset.targets["label"], dataset.context["time"].where(dataset.labelled)
    pairs, groups = [], dataset.common_groups
    if live is not None:
        pairs.append(_paired(pd.DataFrame(live["labels"]), label_table(labels, groups), ""))
    for start, before, during in _periods(days, live.get("drift_accepted_until") if live else None):
        old, new = (label_table(labels[rows], groups[rows]) for rows in (before, during))
        pairs.append(_paired(old, new, day_text(start)))
    if not pairs:
        return pd.DataFrame({"value": []})
    table = pd.concat(pairs, ignore_index=True)
    change, rows = table["mean"] - table["mean_old"], table["rows"] + table["rows_old"]
    within = (table["variance"] * table["rows"] + table["variance_old"] * table["rows_old"]) / rows
    pooled = within + change**2 * table["rows"] * table["rows_old"] / rows**2
    error = np.sqrt(pooled * (1 / table["rows"] + 1 / table["rows_old"]))
    significant = change.abs() > -z_of(DRIFT_FALSE_ALARMS / 2 / len(table)) * error
    moves = table[["what", "mean_old", "mean", "start"]].set_axis(
        ["group", "before", "after", "start"], axis=1
    )
    return moves.assign(value=change.abs().where(significant, 0) / label_scale(dataset, kind))


def distributions_of(schema: Schema, features: pd.DataFrame) -> list[Distribution]:
    """Return the counts in each number's deciles, and in each category's commonest values."""
    sample = features.sample(_SAMPLE_ROWS, random_state=0) if len(features) > _SAMPLE_ROWS else features
    found: list[Distribution] = []
    for feature in schema.given.features:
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


def _paired(old: pd.DataFrame, new: pd.DataFrame, start: str) -> pd.DataFrame:
    """Return two label tables side by side, for the groups that both have."""
    old, new = (table.assign(key=table["what"].map(match_key)) for table in (old, new))
    return old.merge(new, on="key", suffixes=("_old", "")).assign(start=start)


def _periods(days: pd.Series, accepted: float | None) -> Iterator[tuple[float, pd.Series, pd.Series]]:
    """Yield the start of each period but the first, with masks of the rows before it and in it.

    Drift up to the day `accepted` is no news. Later rows are then held against the last of those up to it.
    """
    edges = np.unique(days.dropna().quantile(np.arange(PERIODS) / PERIODS, interpolation="higher").dropna())
    starts = list(edges[1:])
    if accepted is not None and len(seen := days[days <= accepted]):
        new = days[days > accepted]
        share = np.clip(len(new) / len(seen), 1 / PERIODS**2, 1 / PERIODS)
        days = days.where(days >= seen.quantile(1 - share, interpolation="lower"))
        starts = [new.min(), *(edge for edge in starts if edge > new.min())] if len(new) else []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=False):
        yield start, days < start, (days >= start) & (days < end)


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
