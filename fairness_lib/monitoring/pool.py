"""Keeps what an audit needs of each window's rows, and joins the windows so that no row counts twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import AuditRows, joined_units
from fairness_lib.text import UNKNOWN

# A larger window gives the pool a sample of its people. It needs no pool to prove a breach.
MOST_ROWS_EACH = 20_000
MOST_ROWS, MOST_WINDOWS = 200_000, 1000
# With no id, this many known rows in a row were sent before. Fewer may be people who are alike.
_RUN = 8
_GROUP, _STRATUM, _UNIT = "group:", "stratum:", "unit:"


@dataclass(frozen=True)
class RowKeys:
    """Hashes by which rows are known in a later window.

    `units` holds those that a row shares with others of its person or cluster. Rows are `named` if an id is
    part of their keys.
    """

    rows: Array
    units: dict[str, Array]
    named: bool


@dataclass(frozen=True)
class Pool:
    """The rows of one version's windows, each once. A row's age is 0 if the newest window brought it."""

    rows: AuditRows
    ages: Array
    # Each window's share of a year's false alarms, oldest first.
    shares: Array

    def newest(self, windows: int) -> AuditRows:
        return self.rows.take(np.flatnonzero(self.ages < windows))


def contribution(rows: AuditRows, keys: RowKeys, earlier: Sequence[pd.DataFrame]) -> tuple[pd.DataFrame, int]:
    """Return what a window adds to the earlier ones, and how many of its rows they had already.

    It adds its new rows, and old ones that have gained a label. No feature is kept.
    """
    frame = _frame(rows, keys)
    labels = _labels_by_key(earlier)
    seen = frame["key"].isin(labels.index).to_numpy()
    if not keys.named:
        alike, seen = seen, _sent_before(seen)
        frame["key"] += np.where(alike & ~seen, len(earlier), 0).astype(np.uint64)
    news = frame["label"].notna() & (frame["label"] != labels.reindex(frame["key"]).to_numpy())
    kept = ~seen | news.to_numpy()
    if len(frame) > MOST_ROWS_EACH:
        people = keys.units.get("person", keys.rows)
        kept &= people <= np.partition(people, MOST_ROWS_EACH)[MOST_ROWS_EACH]
    return frame[kept].reset_index(drop=True), int(seen.sum())


def pool_of(frames: Sequence[pd.DataFrame], shares: Array, better: str | None) -> Pool:
    """Join windows' contributions, oldest first. A row stays in its first window, with its newest label."""
    frame = pd.concat(frames, ignore_index=True)
    frame["age"] = np.repeat(np.arange(len(frames))[::-1], [len(each) for each in frames])
    frame["label"] = frame.groupby("key")["label"].transform("last")
    frame = frame.drop_duplicates("key").reset_index(drop=True)

    def part(prefix: str) -> pd.DataFrame:
        names = [name for name in frame if name.startswith(prefix)]
        return frame[names].rename(columns=lambda name: name.removeprefix(prefix))

    rows = AuditRows(
        outcomes=frame["outcome"].to_numpy(),
        groups=part(_GROUP).astype("category"),
        labels=frame["label"].to_numpy(),
        strata=part(_STRATUM).astype("category"),
        scores=frame["score"].to_numpy() if "score" in frame else None,
        weights=frame["weight"].to_numpy() if "weight" in frame else None,
        clusters=joined_units(*(column.to_numpy() for _, column in part(_UNIT).items())),
        better=better,
    )
    return Pool(rows, frame["age"].to_numpy(), shares)


def _frame(rows: AuditRows, keys: RowKeys) -> pd.DataFrame:
    columns = {
        "key": keys.rows,
        "outcome": rows.outcomes,
        "label": np.full(len(rows), np.nan) if rows.labels is None else rows.labels.astype(float),
        "score": rows.scores,
        "weight": rows.weights,
    }
    columns |= {_UNIT + name: each for name, each in keys.units.items()}
    for name in rows.groups:
        if name not in rows.memberships:
            columns[_GROUP + name] = rows.groups[name].astype("str").array
    for name, column in () if rows.strata is None else rows.strata.items():
        columns[_STRATUM + name] = (column if name in rows.groups else _by_rank(column)).astype("str").array
    return pd.DataFrame({name: each for name, each in columns.items() if each is not None})


def _by_rank(strata: pd.Series) -> pd.Series:
    """Name a measurement's fifths by their order, since each window cuts them at its own values."""
    names = [name for name in strata.cat.categories if name != UNKNOWN]
    if not (names and names[0].startswith("under ") and names[-1].endswith(" and over")):
        return strata
    return strata.cat.rename_categories({name: f"band {place}" for place, name in enumerate(names, 1)})


def _labels_by_key(frames: Sequence[pd.DataFrame]) -> pd.Series:
    if not frames:
        return pd.Series([], np.array([], np.uint64), float)
    keys, labels = (np.concatenate([each[name].to_numpy() for each in frames]) for name in ("key", "label"))
    return pd.Series(labels).groupby(keys).last()


def _sent_before(known: Array) -> Array:
    """Return a mask of the known rows that are too many, or too close together, to be mere lookalikes."""
    if known.mean() >= 0.5:
        return known
    runs = np.cumsum(~known)
    return known & (np.bincount(runs, known)[runs] >= _RUN)
