"""What a table's columns are likely to be, for a starter policy. A person has the last word."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.tables.dates import looks_like_dates
from fairness_lib.data.tables.grouping import (
    MAX_NUMERIC_GROUPS,
    census_of,
    mentions,
    to_groups,
    trait_named,
    unknown_codes,
    words_of,
)
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.values import distinct, is_among, is_numeric, looks_numeric, to_numbers
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import Attribute
from fairness_lib.policy.section import Value
from fairness_lib.policy.training import Standard
from fairness_lib.text import UNKNOWN, match_key, tidy

_ID_WORDS = {"id", "uuid", "guid", "ssn", "mrn"}
_SERIAL_WORDS = {"no", "nr", "nbr", "number", "key", "ref", "index", "row"}
_LABEL_WORDS = {"label", "target", "outcome", "class", "y", "result"}
_NO_VALUE = {"?", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "missing", "unknown", "exempt"}
# Names that speak of somebody else's trait, or of how it was recorded.
_NOT_THE_PERSON = (
    r"co|coapplicant|spouse|partner|manager|mother|father|tract|population|percent|pct|observed|missing"
)
# Names that speak of what follows a decision.
_AFTERMATH = (
    r"last|next|final|end|(total|tot) (pymnt|payments?|paid|rec)|out prncp|outstanding|recover\w+|settlement"
    r"|hardship|charged? ?off|termd|terminat\w+|exit|left|leav\w+|denial|closed?|reason"
    r"|outcome|event|duration"
)
_WHEN_DECIDED = r"appl\w+|submit\w+|creat\w+|decision|decided|issued?|screening|admission|origination"
# With fewer rows, every column looks as if it named them.
_MIN_ROWS_FOR_IDS = 20
_MAX_UNDATED_SHARE = 0.05


def likely_sensitive(table: Table) -> list[str]:
    """Return the best column for each protected trait that the names show, if it has groups to compare.

    A description is preferred to its code. Where a trait is a set of flags, all of them are returned.
    """
    traits: dict[str, list[str]] = {}
    for name in table.frame:
        trait = trait_named(name)
        if trait and not mentions(name, _NOT_THE_PERSON) and _can_be_judged(table[name]):
            traits.setdefault(trait, []).append(name)
    chosen = set()
    for trait, names in traits.items():
        flags = [name for name in names if looks_numeric(table[name]) and table[name].nunique() == 2]
        best = min(names, key=lambda name: _rank(table[name], trait))
        chosen |= set(names) if flags == names else {best}
    return [name for name in table.frame if name in chosen]


def _rank(column: pd.Series, trait: str) -> tuple[bool, bool, int]:
    """Put an age before a year of birth, years before bands, words before codes, and short names first."""
    is_age = trait == "age"
    return (
        is_age and not mentions(column.name, "age"),
        looks_numeric(column) != is_age,
        len(words_of(column.name)),
    )


def _can_be_judged(column: pd.Series) -> bool:
    if looks_like_dates(column):
        return False
    try:
        return len(large_groups(pd.Series(to_groups(column, attribute_for(column, ()))))) > 1
    except InputError:
        return False


def large_groups(groups: pd.Series) -> list[str]:
    """Return the known groups that a rule judges by default, largest first."""
    shares = groups.value_counts(normalize=True).drop(UNKNOWN, errors="ignore")
    return list(shares.index[shares >= Standard().min_group_share])


def likely_label(table: Table) -> str:
    named = [name for name in table.frame if _LABEL_WORDS & set(words_of(name))]
    return (named or list(table.frame))[-1]


def sounds_like_aftermath(name: str) -> bool:
    return mentions(name, _AFTERMATH)


def likely_time(table: Table, dates: Iterable[str]) -> str | None:
    """Return the one of these date columns that most likely says when each row was decided on, if any."""
    filled = [name for name in dates if table[name].isna().mean() <= _MAX_UNDATED_SHARE]
    usable = [name for name in filled if not sounds_like_aftermath(name)]
    named = [name for name in usable if mentions(name, _WHEN_DECIDED) or len(words_of(name)) == 1]
    return next(iter(named or usable[: len(usable) == 1]), None)


def names_rows(column: pd.Series) -> bool:
    """True for an id, a person's name or free text: a model could only memorise it."""
    different, filled, last = len(distinct(column)[1]), column.count(), words_of(column.name)[-1]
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
    named = [name for name in usable if words_of(name)[-1] in _ID_WORDS]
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


def attribute_for(column: pd.Series, age_bands: tuple[int, ...]) -> Attribute:
    """Return how to group a sensitive column: its codes for "unknown", and bands if it is a measurement."""
    missing = unknown_codes(str(column.name), census_of(column))
    column = column.mask(is_among(column, missing)) if missing else column
    values, is_age = distinct(column)[1], mentions(column.name, "age")
    if not len(values) or not looks_numeric(column) or len(values) <= (5 if is_age else MAX_NUMERIC_GROUPS):
        return Attribute(missing=tuple(missing))
    bands = age_bands if is_age else ()
    if pd.notna(pd.to_numeric(np.asarray(values), errors="coerce")).all():
        return Attribute(missing=tuple(missing), cut_at=_cut_points(to_numbers(column), bands))
    many = len(values) > MAX_NUMERIC_GROUPS
    return Attribute(missing=tuple(missing), groups=_listed_bands(values, bands) if many else {})


def _cut_points(numbers: Array, wanted: tuple[int, ...]) -> tuple[float, ...]:
    """Return those of the wanted edges that divide the numbers, or else their median."""
    numbers = numbers[~np.isnan(numbers)]
    if inside := tuple(edge for edge in wanted if numbers.min() < edge <= numbers.max()):
        return inside
    return (float(np.quantile(numbers[numbers > numbers.min()], 0.5, method="lower")),)


def _listed_bands(values: pd.Index, wanted: tuple[int, ...]) -> dict[str, tuple[Value, ...]]:
    """Return bands that list their values, for a measurement with open ends such as "90+"."""
    texts = pd.Series([tidy(value) for value in values])
    numbers = texts.str.extract(r"(-?\d+(?:\.\d+)?)", expand=False).astype(float)
    numbers -= 0.5 * texts.str.match("(?i)<[^=]|under|less")
    bands = to_groups(numbers, Attribute(cut_at=_cut_points(numbers.to_numpy(), wanted)))
    listed = texts.iloc[np.argsort(numbers.to_numpy())].groupby(pd.Series(bands), observed=True)
    return {str(band): tuple(own) for band, own in listed if band != UNKNOWN}
