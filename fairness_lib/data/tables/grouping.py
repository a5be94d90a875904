"""Turns a sensitive column into named groups."""

import unicodedata
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.tables.values import distinct, is_among, looks_numeric, spread, to_names, to_numbers
from fairness_lib.errors import InputError, listing
from fairness_lib.limits import MAX_GROUPS, MAX_STRATA, refuse_too_many
from fairness_lib.policy.inputs import Attribute
from fairness_lib.text import UNKNOWN, match_key, tidy

# A numeric column with more values than this is a measurement, not a set of codes.
MAX_NUMERIC_GROUPS = 25
FACTOR_BINS = 5


def to_groups(
    column: pd.Series, attribute: Attribute, notes: list[str] | None = None, *, lenient: bool = False
) -> pd.Categorical:
    """Return each row's group: a band of `cut_at`, one of `groups`, or else the value itself.

    With `lenient`, as in serving, an unlisted value is unknown and any number of groups will do.
    """
    if attribute.missing:
        column = column.mask(is_among(column, attribute.missing))
    if attribute.cut_at:
        return _bands(to_numbers(column), attribute.cut_at)
    codes, values = distinct(column)
    if attribute.groups:
        home = {
            match_key(value): i for i, members in enumerate(attribute.groups.values()) for value in members
        }
        stray = [value for value in values if match_key(value) not in home]
        if stray and not lenient:
            raise InputError(
                f"column {column.name!r} holds {listing(stray)}, in none of its groups. "
                "Add it, or list it under missing.",
                keys=("missing",),
            )
        placed = spread([home.get(match_key(value), -1) for value in values], codes, -1)
        return with_unknown(pd.Categorical.from_codes(placed, list(attribute.groups)))
    if not lenient:
        refuse_too_many(len(values), [str(column.name)], MAX_GROUPS)
        if is_measurement(column):
            raise InputError(
                f"column {column.name!r} holds {len(values)} different numbers. For a measurement, "
                "set cut_at (such as cut_at = [25, 62]); for codes, name them with groups."
            )
    names = to_names(column, notes)
    if notes is not None:
        notes += lookalikes(str(column.name), names.categories)
    return with_unknown(names)


def is_measurement(column: pd.Series) -> bool:
    """Return whether a column holds too many different numbers for them to be codes."""
    return len(distinct(column)[1]) > MAX_NUMERIC_GROUPS and looks_numeric(column)


def lookalikes(column: str, names: Iterable[str]) -> list[str]:
    """Return notes on names that nearly match. `female.` is probably `female`, but that is a guess."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(match_key(unicodedata.normalize("NFKC", name).strip(".,;:'\"")), []).append(name)
    return [
        f"In {column!r}, {listing(own)} look alike, and are counted apart. "
        "To join an attribute's values, set groups."
        for own in alike.values()
        if len(own) > 1
    ]


def to_strata(column: pd.Series, notes: list[str], *, factor: bool) -> pd.Categorical:
    """Return each row's stratum. A legitimate `factor` that is a measurement is cut into fifths."""
    if factor and is_measurement(column):
        numbers = to_numbers(column)
        edges = np.nanquantile(numbers, np.arange(1, FACTOR_BINS) / FACTOR_BINS, method="higher")
        return _bands(numbers, tuple(np.unique(edges)))
    refuse_too_many(len(distinct(column)[1]), [str(column.name)], MAX_STRATA)
    return with_unknown(to_names(column, notes))


def with_unknown(names: pd.Categorical) -> pd.Categorical:
    """Return the names with missing values put in the group (unknown)."""
    if not (names.codes < 0).any():
        return names
    return (names if UNKNOWN in names.categories else names.add_categories(UNKNOWN)).fillna(UNKNOWN)


def _bands(numbers: Array, edges: tuple[float, ...]) -> pd.Categorical:
    marks = [tidy(edge) for edge in edges]
    names = [f"under {marks[0]}", *(f"{a} to under {b}" for a, b in pairwise(marks)), f"{marks[-1]} and over"]
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, side="right"))
    return with_unknown(pd.Categorical.from_codes(codes, names))
