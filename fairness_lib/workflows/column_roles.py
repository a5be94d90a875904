"""What a table's columns are likely to be, for a starter policy. A person has the last word."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fairness_lib.tables.dates import looks_like_dates
from fairness_lib.tables.grouping import MAX_NUMERIC_GROUPS
from fairness_lib.tables.reading import Table
from fairness_lib.tables.values import distinct, is_numeric, looks_numeric, to_numbers
from fairness_lib.text import match_key

_SENSITIVE = {
    "sex", "gender", "female", "male", "race", "ethnicity", "ethnic", "age", "religion", "disability",
    "disabled", "nationality", "citizenship", "marital", "pregnant", "veteran", "orientation", "caste",
}  # fmt: skip
_ID_WORDS = {"id", "uuid", "guid", "ssn", "mrn"}
_SERIAL_WORDS = {"no", "nr", "nbr", "number", "key", "ref", "index", "row"}
_LABEL_WORDS = {"label", "target", "outcome", "class", "y", "result"}
_NO_VALUE = {"?", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "missing", "unknown"}
# With fewer rows, every column looks as if it named them.
_MIN_ROWS_FOR_IDS = 20


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def is_age(name: str) -> bool:
    return "age" in _words(name)


def likely_sensitive(table: Table) -> list[str]:
    return [name for name in table.frame if _SENSITIVE & set(_words(name))]


def likely_label(table: Table) -> str:
    named = [name for name in table.frame if _LABEL_WORDS & set(_words(name))]
    return (named or list(table.frame))[-1]


def names_rows(column: pd.Series) -> bool:
    """True for an id, a person's name or free text: a model could only memorise it."""
    different, filled, last = len(distinct(column)[1]), column.count(), _words(str(column.name))[-1]
    if last in _ID_WORDS and different > filled / 10:
        return True
    if different < _MIN_ROWS_FOR_IDS or looks_like_dates(column):
        return False
    if looks_numeric(column):
        return last in _SERIAL_WORDS and different == filled
    return different > filled / 2


def likely_id(table: Table, names: Iterable[str]) -> str | None:
    """Return the one of these columns that is most likely a person's id, if any.

    Rows of one id are kept together, so an id that repeats must be named as one.
    """
    usable = [name for name in names if table[name].notna().all()]
    named = [name for name in usable if _words(name)[-1] in _ID_WORDS]
    return next(iter(named or [name for name in usable if table[name].is_unique]), None)


def missing_marks(table: Table) -> list[str]:
    """Return the texts, such as "N/A", that seem to mean no value in this table.

    Words such as "None" can be real categories, so they count only among numbers or dates.
    """
    marks: set[str] = set()
    for _, column in table.frame.items():
        if not is_numeric(column):
            values = distinct(column)[1].astype("str")
            found = set(values[values.str.lower().isin(_NO_VALUE)])
            rest = column[~column.isin(found)] if found else column
            measured = found and rest.count() and (looks_numeric(rest) or looks_like_dates(rest))
            marks |= found if measured else found & {"?"}
    return sorted({match_key(mark): mark for mark in sorted(marks)}.values())


def cut_points(column: pd.Series, age_bands: tuple[int, ...]) -> list[float]:
    """Where to cut a measurement into groups; nothing for a column that is groups already."""
    different = len(distinct(column)[1])
    if not different or not looks_numeric(column):
        return []
    if different <= (5 if is_age(str(column.name)) else MAX_NUMERIC_GROUPS):
        return []
    numbers = to_numbers(column)
    numbers = numbers[~np.isnan(numbers)]
    inside = [edge for edge in age_bands if numbers.min() < edge <= numbers.max()]
    if is_age(str(column.name)) and inside:
        return list(inside)
    middle = float(np.quantile(numbers[numbers > numbers.min()], 0.5, method="lower"))
    return [int(middle) if middle.is_integer() and abs(middle) < 1e15 else middle]
