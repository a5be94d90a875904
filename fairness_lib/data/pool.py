"""A pool of evidence: rows that came in batches, joined so that nobody counts twice.

A run's later looks pool their rows, and so do a published model's monitored windows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import AuditRows
from fairness_lib.data.tables.reading import Table

Rows = TypeVar("Rows", Table, AuditRows)


@dataclass(frozen=True)
class Pool(Generic[Rows]):
    """Rows with the batch in which each came, from 1 to `last`. A batch may have no rows left."""

    rows: Rows
    batches: Array
    last: int

    @classmethod
    def of(cls, rows: Rows, sizes: Sequence[int]) -> "Pool[Rows]":
        """Return the pool of rows that came in batches of these sizes, oldest first."""
        return cls(rows, np.repeat(np.arange(len(sizes)) + 1, sizes), len(sizes))

    def take(self, keep: Array) -> "Pool[Rows]":
        return Pool(self.rows.take(keep), self.batches[keep], self.last)

    def newest(self, batches: int = 1) -> Array:
        """Return a mask of the rows that came in the newest batches."""
        return self.batches > self.last - batches

    def met_before(self, keys: Array) -> Array:
        """Return a mask of the rows whose key had already come in an earlier batch."""
        return pd.Series(self.batches).groupby(keys, sort=False).transform("min").to_numpy() < self.batches
