"""Finds the values of a sensitive column that seem to mean "unknown", such as "Not Available" or 8888.

Only a policy can say what they do mean, so what is found here holds a pass back and decides nothing.
"""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.tables.column_names import trait_named
from fairness_lib.data.tables.values import distinct
from fairness_lib.limits import MAX_GROUPS
from fairness_lib.text import UNKNOWN, match_key, tidy

# Rows by value. The censuses of a file's pieces add up to one that gives the same codes as the whole file's.
Census = Counter[str]

_WHOLE_VALUE = (
    r"|n ?[ar]|n [dk]|nan|nil|null|un?k|unkn|dk|ref|pnts|tbd|blank|empty|exempt|invalid|error|x{2,}|xna|k a"
)
_PHRASE = (
    r"unknown|missing|refus(ed?|al)|declined?|declines|withheld|redacted|suppressed|masked|unsure|unidentified"
    r"|un(available|disclosed|specified|reported|recorded|declared|stated|answered|determined|defined|assigned)"
    r"|not (\w+ )?(avail\w*|applicable|provided|known|stated|specified|reported|recorded|disclosed|given"
    r"|asked|answered|collected|declared|determined|ascertained|obtained|indicated|identified|listed|set|sure"
    r"|captured|entered|selected|supplied|found|universe)|did ?n[o ]?t|opt(ed)? out"
    r"|(prefer\w*|rather|choose|chose) (to )?not|(not|don ?t) (know|wish|want|answer|disclose|say)|unable to"
    r"|no (answer|response|reply|data|info\w*|record|value|entry|selection|co ?applicant)|non ?response"
    r"|free form text only|keine angabe|unbekannt|inconnue?|non renseigné|desconocid[oa]|no consta|onbekend"
)
_WORDS = re.compile(rf"^(?:{_WHOLE_VALUE})$|\b(?:{_PHRASE})\b")
_PUNCTUATION = re.compile(r"""[-\u2013\u2014_?.,;:!*#/\\()\[\]'\u2019"]|(?<=\w)>|<(?=[a-z])""")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SEXES = {"m", "f", "male", "female", "man", "woman"}
# Where "None" is an answer.
_MAY_BE_NONE = ("religion", "disability", "veteran status", "pregnancy")

_NINES = {10**n - last for n in range(2, 10) for last in (1, 2, 3)} | {9, 99.9, 99.99, 999.9, 999.99, 9999.99}
_USUAL = _NINES | {int(digit * n) for digit in "1678" for n in range(3, 10)}
# These are ordinary ages, so they count only beside much smaller codes.
_AMONG_SMALL_CODES = {7, 8, 66, 77, 88}
_NEGATIVE = {-number for number in _USUAL | _AMONG_SMALL_CODES | set(range(1, 10))}
_KEPT = sorted(_USUAL | _AMONG_SMALL_CODES | _NEGATIVE | {0})
# The numbers kept from each end of a column, and the rows that make a heap on one value.
_EXTREMES, _HEAP = 16, 5
_MANY_VALUES, _STRAYS = 10, 5
# A heap of people older than this comes of a code, or of a birth date such as 1900-01-01.
_OLDEST = 110


def census_of(column: pd.Series) -> Census:
    """Count the values that tell codes from the rest: text, likely codes, and the extreme numbers."""
    codes, values = distinct(column)
    rows = np.bincount(codes[codes >= 0], minlength=len(values))
    numbers = _as_numbers(values)
    likely, is_text = np.isin(numbers, _KEPT), np.isnan(numbers)
    others = np.flatnonzero(~likely & ~is_text)
    others = others[np.argsort(numbers[others])]
    kept = {*np.flatnonzero(likely), *np.flatnonzero(is_text)[: 10 * MAX_GROUPS]}
    census = Census()
    for place in sorted({*kept, *others[:_EXTREMES], *others[-_EXTREMES:]}):
        census[tidy(values[place])] += int(rows[place])
    return census


def unknown_codes(name: str, census: Mapping[str, int]) -> list[str]:
    """Return the values of a column that seem to mean "unknown", in one spelling each."""
    spelled = sorted(value for value in census if value != UNKNOWN)
    numbers = dict(zip(spelled, _as_numbers(pd.Index(spelled, dtype=object)), strict=True))
    texts = {match_key(value) for value, number in numbers.items() if np.isnan(number)}
    words = texts & {match_key(value) for value in spelled if is_unknown_word(value)}
    words |= texts & {"u"} if _SEXES & texts and len(texts) <= 5 else set()
    words |= texts & {"none"} if trait_named(name) not in _MAY_BE_NONE else set()
    rows = Counter[float]()
    for value, number in numbers.items():
        if not np.isnan(number):
            rows[number] += census[value]
    far = _far_numbers(rows, among_text=bool(texts - words), is_age=trait_named(name) == "age")
    if set(rows) == {0} and _SEXES & texts:
        far.add(0)
    found = [value for value in spelled if match_key(value) in words or numbers[value] in far]
    return list({match_key(value): value for value in found[::-1]}.values())[::-1]


def is_unknown_word(text: str) -> bool:
    """Return whether a text says that there is no answer. Bare punctuation, such as "?", does."""
    spellings = {text.casefold(), _CAMEL_CASE.sub(" ", text).casefold()}
    return r"\n" in spellings or any(
        _WORDS.search(" ".join(_PUNCTUATION.sub(" ", each).split())) for each in spellings
    )


def _as_numbers(values: pd.Index) -> Array:
    return np.asarray(pd.to_numeric(np.asarray(values), errors="coerce"), float)


def _far_numbers(rows: Mapping[float, int], *, among_text: bool, is_age: bool) -> set[float]:
    """Return the numbers that stand apart from the rest as codes do."""
    likely = _USUAL | _AMONG_SMALL_CODES | _NEGATIVE | ({0} if is_age else set())
    rest = sorted(rows.keys() - likely)
    if not rest and (among_text or not rows):
        return rows.keys() & (_USUAL | _NEGATIVE)
    rest = rest or [min(rows, key=abs)]
    # A heap out there is a code whatever its digits. A lone slip is none, but must not hide one.
    rest = _without_strays(rest)
    if is_age and rest[0] <= _OLDEST and sum(number > _OLDEST for number in rest) <= _STRAYS:
        rest = [number for number in rest if number <= _OLDEST]
    far = {number for number in rows.keys() - likely if number > rest[-1] and rows[number] >= _HEAP}
    low, high = rest[0], rest[-1]
    if low >= 0 and not _is_a_scale(rows):
        far |= rows.keys() & _NEGATIVE
    # Walking outward, each value that is close to the last real one is real too: 95, 97, 99.
    for number in sorted((rows.keys() & likely) - far, key=lambda each: max(each - rest[-1], rest[0] - each)):
        edge = min(max(number, low), high)
        gap, span = abs(number - edge), high - low
        heaped = rows[number] >= max(_HEAP, rows.get(edge, 0))
        apart = gap > 1 and (gap > span / 2 or (gap > span / 10 and heaped))
        if number in _AMONG_SMALL_CODES:
            apart = apart and number > 3 * high
        if apart and not _is_a_scale(rows):
            far.add(number)
        else:
            low, high = min(low, number), max(high, number)
    return far


def _without_strays(ordered: list[float]) -> list[float]:
    """Return a measurement without the few top values that lie far beyond it: 255 or 1985 among ages."""
    for kept in range(max(_MANY_VALUES, len(ordered) - _STRAYS), len(ordered)):
        if ordered[kept] - ordered[kept - 1] > 2 * (ordered[kept - 1] - ordered[0]):
            return ordered[:kept]
    return ordered


def _is_a_scale(rows: Mapping[float, int]) -> bool:
    """Return whether negative numbers mirror the others, as in -1 and 1, or from -3 to 3."""
    top = max(rows)
    return rows.keys() == {-1, 1} or (top > 1 and min(rows) == -top and 0 in rows)
