"""Counts a stream's rows by person and period with DuckDB, which spills to disk what memory cannot hold.

People whose rows are alike share a pattern. An audit needs only one of them, and their number.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from fairness_lib.arrays import Array
from fairness_lib.audit.drift import SURE, newest

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY, MOST_SORTED = "1GB", 25_000_000
# For each run of dates between two of the shares, its first and last, and the rows from each of those on.
_AROUND_SHARES = """
    SELECT unnest([min(day), max(day)]) AS day, unnest([max(since), min(since)]) AS since FROM (
        SELECT day, sum(sum(rows)) OVER (ORDER BY day DESC) AS since, sum(sum(rows)) OVER () AS total
        FROM kept WHERE day IS NOT NULL AND kind IN (SELECT unnest($kinds)) GROUP BY day
    ) GROUP BY [since >= total * share FOR share IN $shares] ORDER BY day
"""
# A sum of hashes is the same for the same rows in any order. The second hash mixes what the first has joined,
# and the constant keeps a row from counting for nothing, since the hash of 0 is 0.
_PATTERNS = """
    CREATE TABLE patterns AS SELECT min(unit) AS unit, count(*) AS copies FROM (
        SELECT unit, sum(hash(xor(hash({keys}), 7046029254386353131))::HUGEINT * rows) AS pattern
        FROM counted GROUP BY unit
    ) GROUP BY pattern
"""
_BY_PATTERN = """
    SELECT dense_rank() OVER (ORDER BY unit) - 1 AS cluster, copies, {keys}, sum(rows) * copies AS rows
    FROM counted JOIN patterns USING (unit) GROUP BY unit, copies, {keys} ORDER BY ALL
"""


class KeptRows:
    """Each row's "kind", a code for all that few values tell, and its number of "rows".

    It may also have a "unit", which names its person or cluster, a "row_id", "day", "weight" and "score".
    """

    def __init__(self, database: "DuckDBPyConnection") -> None:
        self._database, self.columns = database, list[str]()

    def add(self, piece: pa.Table) -> None:
        # One file's numbers may be another's text.
        spelled = {"unit": "unit::VARCHAR", "row_id": "row_id::VARCHAR", "rows": "rows::BIGINT"}
        columns = ", ".join(f"{spelled.get(name, name)} AS {name}" for name in piece.column_names)
        rows = self._database.from_arrow(piece).select(columns)
        (rows.insert_into if self.columns else rows.create)("kept")
        self.columns = piece.column_names

    def repeated_row_id(self) -> str | None:
        """Return a row_id that occurs twice. Sorting hashes, a share at a time, is quicker than grouping."""
        run = self._database.execute
        shares = 1 + run("SELECT count(*) FROM kept").fetchall()[0][0] // MOST_SORTED
        for share in range(shares):
            query = (
                f"SELECT hash(row_id) AS key FROM kept WHERE row_id IS NOT NULL AND key % {shares} = {share}"
            )
            keys = np.sort(run(query).fetchnumpy()["key"])
            if suspects := np.unique(keys[1:][keys[1:] == keys[:-1]])[:1000].tolist():
                query = "SELECT row_id FROM kept WHERE hash(row_id) IN (SELECT unnest(?::UBIGINT[]))"
                if found := run(f"{query} GROUP BY 1 HAVING count(*) > 1 ORDER BY 1", [suspects]).fetchone():
                    return found[0]
        return None

    def counted(self, subsets: Sequence[Array], *, by_score: bool) -> pd.DataFrame:
        """Return the distinct rows; or, if a unit has several, those of each "cluster" with its "copies".

        A day becomes the first of its period. The periods are those of each subset of kinds.
        """
        keys = [name for name in self.columns if name in ("kind", "day", "score" if by_score else None)]
        periods = ""
        if "day" in keys and (starts := sorted({day for kinds in subsets for day in self._starts(kinds)})):
            cases = " ".join(f"WHEN day >= {day:.17e} THEN {day:.17e}" for day in reversed(starts))
            periods = f"REPLACE (CASE {cases} END AS day)"
        run, weighted = self._database.execute, "weight" in self.columns
        run(f"CREATE VIEW counted AS SELECT * {periods} FROM kept")
        if "unit" in self.columns:
            told = ", ".join([*keys, "weight"] if weighted else keys)
            run(_PATTERNS.format(keys=told))
            if run("SELECT sum(copies) < (SELECT sum(rows) FROM kept) FROM patterns").fetchall()[0][0]:
                return run(_BY_PATTERN.format(keys=told)).df()
        sums = ", sum(rows * weight) AS mass, sum(rows * weight * weight) AS squares" if weighted else ""
        return run(
            f"SELECT {', '.join(keys)}, sum(rows) AS rows {sums} FROM counted GROUP BY ALL ORDER BY ALL"
        ).df()

    def _starts(self, kinds: Array) -> Iterator[float]:
        """Yield the first day of these kinds of rows, and that of each of their newest periods."""
        found = self._database.execute(_AROUND_SHARES, {"kinds": kinds.tolist(), "shares": [*SURE]}).df()
        days, sizes = found["day"].to_numpy(), -np.diff(found["since"], append=0)
        yield from days[:1]
        for share in SURE:
            yield from days[newest(days, share, sizes)][:1]


@contextmanager
def keeping_rows() -> Iterator[KeptRows]:
    """Yield a place for rows, of which nothing stays on disk afterwards."""
    import duckdb

    with TemporaryDirectory(prefix="fairgate-") as folder:
        limits = {"memory_limit": MEMORY, "temp_directory": folder, "threads": "1"}
        with duckdb.connect(config={**limits}) as database:
            database.execute("SET enable_progress_bar = false")
            yield KeptRows(database)


def with_stand_in_weights(counts: pd.DataFrame) -> pd.DataFrame:
    """Return independent rows with a "weight" in place of their weights' "mass" and "squares".

    Those sums are all that the figures use. One heavier row beside equal lighter ones has the same.
    """
    others, mean = counts["rows"] - 1, counts["mass"] / counts["rows"]
    step = np.sqrt((counts["squares"] / counts["rows"] - mean**2).clip(0) / others.clip(1))
    parts = counts.assign(rows=1, weight=mean + step * others), counts.assign(rows=others, weight=mean - step)
    return pd.concat(parts, ignore_index=True).query("rows > 0")
