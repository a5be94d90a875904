"""Finds label rates that have moved, since the live model's data or from one period to the next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairness_lib.arrays import day_text
from fairness_lib.audit.intervals import z_of
from fairness_lib.data.checks.profile import label_scale, label_table
from fairness_lib.data.dataset import Dataset
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.data import Profile
from fairness_lib.text import amount, match_key

DRIFT_FALSE_ALARMS = 0.01
PERIODS = 4


def drift_table(dataset: Dataset, live: Profile | None, kind: DecisionKind) -> pd.DataFrame:
    """Return changes in label rate since the live model's data, and from period to period.

    A change that is not significant counts as 0.
    """
    labels, days = dataset.targets["label"], dataset.context["time"].where(dataset.labelled)
    pairs = []
    if live is not None:
        pairs.append(
            (pd.DataFrame(live["labels"]), label_table(labels, dataset.groups), "since the live model's data")
        )
    for start, before, during in _periods(days, live.get("drift_accepted_until") if live else None):
        tables = [label_table(labels[rows], dataset.groups[rows]) for rows in (before, during)]
        pairs.append((tables[0], tables[1], f"in the period from {day_text(start)}"))
    if not pairs:
        return pd.DataFrame({"what": [], "value": []})
    keyed = [[part.assign(key=part["what"].map(match_key)) for part in pair[:2]] for pair in pairs]
    table = pd.concat(
        [
            old.merge(new, on="key", suffixes=("_old", "")).assign(when=pair[2])
            for (old, new), pair in zip(keyed, pairs, strict=True)
        ],
        ignore_index=True,
    )
    change, rows = table["mean"] - table["mean_old"], table["rows"] + table["rows_old"]
    within = (table["variance"] * table["rows"] + table["variance_old"] * table["rows_old"]) / rows
    pooled = within + change**2 * table["rows"] * table["rows_old"] / rows**2
    error = np.sqrt(pooled * (1 / table["rows"] + 1 / table["rows_old"]))
    significant = change.abs() > -z_of(DRIFT_FALSE_ALARMS / 2 / len(table)) * error
    style = kind.pick(yes_or_no="{:.1%}".format, numeric=amount)
    what = [f"{r.what}: {style(r.mean_old)} to {style(r.mean)} {r.when}" for r in table.itertuples()]
    return pd.DataFrame({"what": what, "value": change.abs() * significant / label_scale(dataset, kind)})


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
