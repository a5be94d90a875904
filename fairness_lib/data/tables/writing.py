"""Writes tables for people: all at once or not at all, and with text that stays text in a spreadsheet."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from fairness_lib.data.tables.values import NUMBER, TEXT
from fairness_lib.errors import InputError
from fairness_lib.files import partial_beside


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden file to write, which takes the path's place once it is complete and on the disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial_beside(path) as partial:
            yield partial
            with partial.open("r+b") as stream:
                os.fsync(stream.fileno())
            partial.replace(path)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_table(path: Path, pieces: Iterable[pd.DataFrame]) -> int:
    """Write CSV, Parquet or JSON Lines, by the path's ending, and return the number of rows."""
    kind, rows = path.suffix.lower(), 0
    if kind not in (".csv", ".parquet", ".jsonl"):
        raise InputError(f"{path}: the name must end in .csv, .parquet or .jsonl.")
    with replacing(path) as partial, partial.open("wb") as stream, ExitStack() as opened:
        writer = None
        for piece in pieces:
            if kind == ".parquet":
                as_text = dict.fromkeys(piece.select_dtypes(["category", "object", "string"]), TEXT)
                table = pa.Table.from_pandas(piece.astype(as_text), preserve_index=False)
                writer = writer or opened.enter_context(parquet.ParquetWriter(stream, table.schema))
                writer.write_table(table)
            elif kind == ".csv":
                stream.write(_csv_text(piece, header=not rows).encode())
            else:
                stream.write(piece.to_json(orient="records", lines=True, double_precision=15).encode())
            rows += len(piece)
    return rows


def _csv_text(table: pd.DataFrame, *, header: bool) -> str:
    safe = {
        name: column if pd.api.types.is_numeric_dtype(column) else _inert(column)
        for name, column in table.items()
    }
    names = list(_inert(table.columns.to_series())) if header else False
    return pd.DataFrame(safe).to_csv(index=False, header=names, lineterminator="\n")


def _inert(column: pd.Series) -> pd.Series:
    """Put an apostrophe before each cell that starts like a formula, so that no spreadsheet runs it."""
    text = column.astype(TEXT)
    return text.where(~text.str.match(r"\s*[=+\-@]|[\t\r]") | text.str.match(NUMBER), "'" + text)
