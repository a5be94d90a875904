"""Reads the files of SPSS, Stata and SAS, with their value labels."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from fairness_lib.errors import InputError, first_few, listing
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.tables.cells import NUMBER, beyond_doubt
from fairness_lib.tables.delimited import RawTable
from fairness_lib.tables.headers import Request
from fairness_lib.tables.source_file import SourceFile
from fairness_lib.text import match_key, tidy

_READERS = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}


@contextmanager
def open_statistical(file: SourceFile, spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    """Open such a file. Its declared missing codes are missing, and labelled codes are their labels."""
    program, reader = _READERS[file.suffix]
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{file.name}: a file of {program} needs an extra: pip install 'fairgate[stats]'"
        ) from None
    content = file.content()
    # These files name their encoding, and old ones may name it wrongly.
    stated = {} if spelling.encoding == "utf-8" or file.suffix == ".por" else {"encoding": spelling.encoding}

    def read(**options: object) -> tuple[pd.DataFrame, Any]:
        try:
            return getattr(pyreadstat, reader)(io.BytesIO(content), **stated, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
            raise InputError(f"{file.name}: not a file of {program} that can be read: {error}") from None

    header = read(metadataonly=True)[1].column_names
    notes: list[str] = []

    def pieces() -> Iterator[pa.Table]:
        frame, facts = read(usecols=list(filter(request.wants, header)) or header[:1])
        columns, named = {}, []
        for name, column in frame.items():
            columns[name] = _stored(column, facts.readstat_variable_types[name])
            if labels := _labels_present(column, facts.variable_value_labels.get(name, {})):
                if _is_measurement(name, column, labels, request):
                    pairs = first_few([f"{tidy(code)} = {label!r}" for code, label in labels.items()])
                    notes.append(
                        f"{name!r} was read as numbers, though some have labels: {pairs}. "
                        "List under missing any that means no answer."
                    )
                else:
                    columns[name] = _labelled(column, labels, spelling, request.is_numeric(name))
                    named.append(name)
        notes.extend([f"codes were read as their value labels in {listing(named, 6)}."] if named else [])
        yield pa.table(columns)

    yield RawTable(header, pieces(), None, notes, typed=True)


def _stored(column: pd.Series, kind: str) -> pa.Array:
    """Return a column at the precision that the file has. SPSS and SAS keep even ids as floats."""
    array = pa.array(column.to_numpy(), from_pandas=True)
    if pa.types.is_floating(array.type):
        if kind == "float":
            return array.cast(pa.float32())
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
    return array


def _labels_present(column: pd.Series, labels: Mapping[object, str]) -> dict[object, str]:
    present = set(column.dropna().unique()) if labels else set()
    return {code: label for code, label in labels.items() if code in present and label.strip()}


def _is_measurement(name: str, column: pd.Series, labels: Mapping[object, str], request: Request) -> bool:
    """Return whether labels only mark a few points of a scale, as "89 or older" does among ages.

    A model knows which of its features are numbers, so its rows do not depend on what else is in the file.
    """
    if request.is_numeric(name):
        return not all(re.match(NUMBER, label.strip().rstrip("%")) for label in labels.values())
    return request.treatment(name) == "clean" and column.nunique() > 2 * len(labels)


def _labelled(
    column: pd.Series, labels: Mapping[object, str], spelling: FileFormat, numeric: bool
) -> pa.Array:
    missing = set(map(match_key, spelling.missing))
    codes, values = pd.factorize(column)
    names = ["" if match_key(code) in missing else labels.get(code) or tidy(code) for code in values]
    names = list(map(beyond_doubt, names)) if numeric else names
    return pa.array(names, pa.string()).take(pa.array(codes, mask=codes < 0))
