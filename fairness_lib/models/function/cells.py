"""The rows that a function is given: the feature columns as the file has them, and some made-up ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairness_lib.data.features import Schema
from fairness_lib.data.tables.headers import GIVEN
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.values import cell_text, distinct, looks_numeric, spread, to_numbers
from fairness_lib.errors import InputError, listing
from fairness_lib.records.data import CellKind

PROBE_ROWS = 64
_FLAGS = {"true": True, "false": False}


def kinds_of(table: Table, names: Sequence[str], *, typed: bool) -> dict[str, CellKind]:
    """Return what each column holds, so that every later file and batch is given to the function alike.

    Text stays text if the file is `typed`, and so does a code with a leading zero.
    """

    def kind(name: str) -> CellKind:
        given = table[GIVEN + name]
        values = distinct(given)[1]
        if values.dtype.kind == "M":
            return "time"
        if typed and values.inferred_type == "string":
            return "text"
        if (texts := values.astype(str).str.strip().str.lower()).isin(["", *_FLAGS]).all():
            return "flag" if texts.isin(_FLAGS).any() else "number"
        if not looks_numeric(table[name]) or texts.str.match(r"0\d").any():
            return "text"
        whole = given.notna().all() and texts.str.fullmatch(r"[+-]?\d+").all()
        return "whole" if whole else "number"

    return {str(table[name].name): kind(name) for name in names}


def cells_of(table: Table, kinds: dict[str, CellKind]) -> pd.DataFrame:
    """Return a table's rows as plain values, with text trimmed. A code for a missing value stays."""
    columns = {}
    for name, kind in kinds.items():
        codes, values = distinct(given := table[GIVEN + name])
        if kind in ("number", "whole"):
            as_written = pd.to_numeric(values.astype(object), errors="coerce").astype(float)
            read = to_numbers(table[name], widen=False)
            numbers = np.where(np.isnan(read), spread(as_written, codes, np.nan), read)
            cells = numbers.astype(object)
            if kind == "whole":
                cells[numbers % 1 == 0] = list(map(int, numbers[numbers % 1 == 0]))
        else:
            texts = [cell_text(value).strip() or np.nan for value in values]
            if kind == "flag":
                known = {**_FLAGS, "1": True, "0": False, "nan": np.nan}
                if odd := [text for text in texts if str(text).lower() not in known]:
                    raise InputError(f"column {name!r} held true and false, and now has {listing(odd, 3)}.")
                texts = [known[str(text).lower()] for text in texts]
            cells = np.array([*texts, np.nan], object)[codes]
        columns[name] = pd.Series(cells, given.index, object)
    return pd.DataFrame(columns)


def made_up(cells: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return rows that are nobody's: each column's middle quantiles, shuffled, with no rare category."""
    random, columns = np.random.default_rng(0), {}
    for feature in schema.features:
        column = cells[feature.name].iloc[:: len(cells) // 50_000 + 1]
        has_text = column.map(type).eq(str).any()
        if feature.kind == "category":
            column = column[feature.encode(column) != len(feature.categories)]
        if column.isna().all() and cells[feature.name].notna().any():
            column = pd.Series([f"Made up {number}" if has_text else number for number in range(PROBE_ROWS)])
        places = (np.linspace(0.05, 0.95, PROBE_ROWS) * len(column)).astype(int)
        columns[feature.name] = random.permutation(column.sort_values().to_numpy(object)[places])
    return pd.DataFrame(columns, dtype=object)
