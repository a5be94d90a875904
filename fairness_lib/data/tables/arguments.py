"""Checks the arrays and frames that callers pass from Python, and turns them into what fairgate reads."""

import math
import sys
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairness_lib.arrays import Array
from fairness_lib.data.tables.grouping import with_unknown
from fairness_lib.data.tables.values import spread, to_arrow, to_names, whole_numbers
from fairness_lib.errors import InputError, listing
from fairness_lib.limits import MAX_STRATA, refuse_too_many
from fairness_lib.text import tidy

# A sparse matrix is made dense, at 8 bytes a cell.
MAX_SPARSE_CELLS = 10**8

FRAME = "the frame"


def as_flags(given: Any, name: str, rows: int | None = None) -> Array:
    """Return one column of booleans or 0/1 as booleans. `name` is the argument's, for errors."""
    values = _column(given, name, rows)
    if values.dtype == bool:
        return values
    if (missing := pd.isna(values)).any():
        raise InputError(f"{name} must be booleans or 0/1, and position {missing.argmax():,} has no value")
    if values.dtype.kind in "iufO":
        flags = values == 1
        if (flags | (values == 0)).all():
            return flags
    raise InputError(
        f"{name} must be booleans or 0/1, with 1 the outcome that helps the person; "
        f"it holds {listing(dict.fromkeys(map(str, values[:10_000])))}"
    )


def as_numbers(given: Any, name: str, rows: int | None = None) -> Array:
    values = _column(given, name, rows)
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    if not np.isfinite(numbers).all():
        raise InputError(
            f"{name} must be finite numbers; it holds {listing(values[~np.isfinite(numbers)][:3])}"
        )
    return numbers


def require_rising(scores: Array, decisions: Array, name: str) -> Array:
    """Return the scores, or raise if they are lower where the decision is favourable.

    A risk read as a chance of success is about equally wrong for every group, and so would pass.
    """
    if 0 < decisions.sum() < len(decisions) and scores[decisions].mean() < scores[~decisions].mean():
        raise InputError(
            f"{name!r} is lower where the decision is favourable. Calibration needs the chance of the "
            "favourable outcome: give 1 minus a risk."
        )
    return scores


def as_weights(given: Any, rows: int) -> Array:
    """Return positive weights, scaled to a mean of 1."""
    weights = as_numbers(given, "weights", rows)
    if (weights <= 0).any():
        raise InputError("weights must be above zero; leave out rows that should not count")
    return weights / weights.mean()


def as_groups(given: Any, rows: int) -> pd.DataFrame:
    """Return a categorical column for each attribute, in which missing and blank values are (unknown)."""
    table = as_table(given, "groups")
    if len(table) != rows or not table.shape[1] or not table.columns.is_unique:
        raise InputError(
            f"groups needs {rows:,} rows and columns with distinct names; its shape is {table.shape}"
        )
    columns = {}
    for name in table:
        try:
            codes, values = pd.factorize(table[name])
        except TypeError:
            raise InputError(
                f"groups column {name!r} holds lists or other values that cannot name a group"
            ) from None
        refuse_too_many(len(values), [str(name)], MAX_STRATA)
        spellings = pd.Series([tidy(value) or None for value in values], dtype=object)
        names = to_names(spellings)
        if len(names.categories) < len(values):
            # Only then is it worth a pass over the rows to find the commonest spelling.
            names = to_names(spellings, repeats=np.bincount(codes + 1, minlength=len(values) + 1)[1:])
        merged = pd.Categorical.from_codes(spread(names.codes, codes, -1), names.categories, validate=False)
        columns[str(name)] = with_unknown(merged)
    return pd.DataFrame(columns, copy=False)


def in_pandas(given: Any) -> Any:
    """Return a table or column of Arrow, Polars or the like in pandas, and anything else as it is."""
    return given.to_pandas() if hasattr(type(given), "to_pandas") else given


def as_table(given: Any, name: str) -> pd.DataFrame:
    """Return any table, column, mapping of columns, array or sparse matrix as a dense DataFrame."""
    # Nobody holds a sparse matrix before SciPy is imported, and importing it would slow every audit.
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(given):
        if (cells := math.prod(given.shape)) > MAX_SPARSE_CELLS:
            raise InputError(
                f"{name} is sparse and would have {cells:,} cells when made dense. The limit is "
                f"{MAX_SPARSE_CELLS:,}: select or reduce its columns first."
            )
        given = given.toarray()
    given = in_pandas(given)
    if hasattr(given, "__array__") and not hasattr(given, "__len__"):
        given = np.asarray(given)
    try:
        table = pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a table or an array in memory, not {type(given).__name__}: {error}"
        ) from None
    sparse_columns = {c: kind.subtype for c, kind in table.dtypes.items() if isinstance(kind, pd.SparseDtype)}
    return table.astype(sparse_columns) if sparse_columns else table


def as_frame(table: Any) -> pd.DataFrame:
    """Return a table of pandas, Arrow, Polars or the like as a pandas DataFrame."""
    frame = in_pandas(table)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"expected a pandas DataFrame, or an Arrow or Polars table, not {type(table).__name__}"
        )
    return frame


def as_parquet(table: Any, decimal: str | None) -> bytes:
    """Return a pandas, Polars or Arrow table as Parquet, for the code that reads a file.

    A named index is a column, as in `to_csv`. `decimal` is the mark by which text will be read, and so by
    which numbers among text are written.
    """
    from pyarrow import parquet

    table = table.to_arrow() if hasattr(type(table), "to_arrow") else table
    # As floats, long ids beside a missing one would lose their last digits.
    frame = table.to_pandas(integer_object_nulls=True) if isinstance(table, pa.Table) else as_frame(table)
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
    arrays = [to_arrow(column, decimal=decimal) for _, column in columns]
    arrays = [each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in arrays]
    # pandas turns integers into floats beside a gap.
    arrays = list(map(whole_numbers, arrays))
    content = pa.BufferOutputStream()
    parquet.write_table(pa.table(arrays, names=[str(name) for name, _ in columns]), content)
    return content.getvalue().to_pybytes()


def _column(given: Any, name: str, rows: int | None) -> Array:
    values = np.asarray(given)
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must be one column with at least one row")
    if rows is not None and len(values) != rows:
        raise InputError(f"{name} has {len(values):,} rows, and {rows:,} are needed")
    return values
