"""Turns a caller's table into Parquet, so that it is read by the code that reads a file."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from fairness_lib.data.tables.arguments import as_frame
from fairness_lib.data.tables.cells import cells_as_text, is_text
from fairness_lib.errors import InputError

FRAME = "the frame"
# Any other type, such as the intervals of `pd.cut`, becomes the text that a CSV would hold.
_KEPT_TYPES = (
    is_text,
    pa.types.is_boolean,
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_date,
    pa.types.is_timestamp,
)


def as_parquet(table: Any, decimal: str | None) -> bytes:
    """Return a pandas, Polars or Arrow table as Parquet. A named index is a column, as in `to_csv`.

    `decimal` is the mark by which text will be read, and so by which numbers among text are written.
    """
    frame = _in_pandas(table)
    if frame.empty:
        raise InputError(f"{FRAME} has no {'columns' if len(frame) else 'rows'}.")
    if frame.columns.nlevels > 1:
        raise InputError(f"{FRAME} has {frame.columns.nlevels} rows of column names. Flatten them into one.")
    levels = [
        (name, frame.index.get_level_values(place).to_series())
        for place, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    columns = [*levels, *frame.items()]
    arrays = [_in_arrow(column, decimal) for _, column in columns]
    content = pa.BufferOutputStream()
    parquet.write_table(pa.table(arrays, names=[str(name) for name, _ in columns]), content)
    return content.getvalue().to_pybytes()


def _in_pandas(table: Any) -> pd.DataFrame:
    table = table.to_arrow() if hasattr(type(table), "to_arrow") else table
    # As floats, long ids beside a missing one would lose their last digits.
    return table.to_pandas(integer_object_nulls=True) if isinstance(table, pa.Table) else as_frame(table)


def _in_arrow(column: pd.Series, decimal: str | None) -> pa.Array | pa.ChunkedArray:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if any(is_kept(array.type) for is_kept in _KEPT_TYPES):
            return _whole_numbers(array)
    cells = (None if absent else _plain(cell) for cell, absent in zip(column, column.isna(), strict=True))
    return cells_as_text(cells, raw=False, decimal=decimal)


def _whole_numbers(array: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Undo pandas' turning of integers into floats beside a gap, which would respell an id as 1.2e+10."""
    if pa.types.is_float64(array.type):
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
    return array


def _plain(cell: object) -> object:
    return float(str(cell)) if isinstance(cell, np.floating) else cell
