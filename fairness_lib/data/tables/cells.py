"""Cleans a column's cells: spaces, missing values, and the spellings of numbers."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fairness_lib.arrays import Array
from fairness_lib.policy.section import Value
from fairness_lib.text import OTHER_WIDTH, match_key, usual_width

_SPACING = " \u00a0\u202f'’"
_PERCENT = "(?:[ \u00a0\u202f]?%)?"
_GROUPED = r"[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+"
_WITH_COMMA = (
    rf"^[+-]?(?:{_GROUPED.format(marks='.' + _SPACING)}(?:,\d+)?|\d*,\d+(?:[eE][+-]?\d+)?){_PERCENT}$"
)
_WITH_POINT = (
    rf"^[+-]?(?:{_GROUPED.format(marks=',' + _SPACING)}(?:\.\d+)?|\d*\.\d+(?:[eE][+-]?\d+)?){_PERCENT}$"
)
NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"
_QUANTITY = f"{NUMBER[:-1]}{_PERCENT}$"
_WITH_DECIMALS = r"^[+-]?\d*\.\d+$"
_PADDED = r"^[+-]?0\d"
_THREE_PLACES = re.compile(r"-?\d+[.,]\d{3}")
_SAMPLE_CELLS = 2048
_EXACT_BELOW = 1e15


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that these cells prove, if any. `1,234` and `1.234` prove nothing."""
    comma, point = re.compile(_WITH_COMMA), re.compile(_WITH_POINT)
    readings = {(bool(comma.match(cell)), bool(point.match(cell))) for cell in map(str.strip, set(cells))}
    proved = readings & {(True, False), (False, True)}
    return None if len(proved) != 1 else "," if (True, False) in proved else "."


def clean(
    column: pa.Array, missing: Sequence[Value], decimal: str | None, *, verbatim: bool = False
) -> pa.Array:
    """Return a column with its text trimmed, its missing values null and its numbers spelled plainly.

    Text comes back as a dictionary of strings, and other types as they are. A long column of varied
    numbers is parsed at once, since its dictionary would be as long as itself. With `verbatim`, as for
    ids, nothing is read as a number.
    """
    if not verbatim and decimal != "," and _is_varied_text(column):
        column = as_numbers(column, missing)
    listed = [match_key(value) for value in missing]
    if pa.types.is_dictionary(column.type) and not is_text(column.type.value_type):
        column = column.dictionary_decode()
    if pa.types.is_decimal(column.type) and not verbatim:
        column = column.cast(pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        codes = [float(key) for key in listed if re.match(NUMBER, key)]
        if codes or pa.types.is_floating(column.type):
            # A code is rounded as the column's own numbers were.
            stored = pa.array([*codes, float("nan")])
            stored = stored.cast(column.type, safe=False) if pa.types.is_floating(column.type) else stored
            absent = pc.is_in(column.cast(pa.float64(), safe=False), stored.cast(pa.float64()))
            column = pc.if_else(absent, None, column)
    if not (
        verbatim
        or is_text(column.type)
        or pa.types.is_dictionary(column.type)
        or pa.types.is_null(column.type)
    ):
        return column
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.string()).dictionary_encode()
    values = pc.utf8_trim(column.dictionary.cast(pa.string()), " \t\r\n\u00a0\u202f\u200b\ufeff")
    if not verbatim:
        values = plain_numbers(values, decimal)
    keys = pc.utf8_lower(_usual_width(values) if listed else values)
    absent = pc.is_in(keys, pa.array(["", *listed, *(str(value).strip().lower() for value in missing)]))
    if unpadded := [float(key) for key in listed if re.match(NUMBER, key) and not re.match(_PADDED, key)]:
        # Padded numbers are names, and so is an id such as 1e3.
        plain = pc.match_substring_regex(keys, _WITH_DECIMALS if verbatim else NUMBER)
        plain = pc.and_not(plain, pc.match_substring_regex(keys, _PADDED))
        absent = pc.or_(absent, pc.is_in(pc.if_else(plain, as_floats(keys), None), pa.array(unpadded)))
    return pc.if_else(absent, None, values).dictionary_encode().take(column.indices)


def beyond_doubt(number: str) -> str:
    """Return the text of a number that was stored as one, spelled so that 1.234 cannot mean 1234."""
    return f"{number}e0" if _THREE_PLACES.fullmatch(number) else number


class WrittenNumber(str):
    """A number as JSON has it, so that a long one loses no digit."""


def cells_as_text(cells: Iterable[object], raw: bool, decimal: str | None = None) -> pa.Array:
    """Return cells as text. In a `raw` column, what was stored as a number can be read in one way only."""
    texts = (
        beyond_doubt(cell_text(cell, decimal))
        if raw and isinstance(cell, float | WrittenNumber)
        else cell_text(cell, decimal)
        for cell in cells
    )
    return pa.array(texts, pa.string())


def cell_text(cell: object, decimal: str | None = None) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal or ".")
    return "" if cell is None else str(cell)


def as_floats(text: pa.Array) -> Array:
    """Return plainly spelled numbers as floats, and NaN for any other text. 70.5% is 70.5."""
    text = _usual_width(text)
    numbers = pc.if_else(pc.match_substring_regex(text, _QUANTITY), text, None)
    return pc.utf8_trim(numbers, f"+%{_SPACING}").cast(pa.float64()).to_numpy(zero_copy_only=False)


def in_percent(text: pa.Array) -> Array:
    """Return a mask of the plainly spelled numbers that end in a percent sign."""
    signed = pc.or_(pc.ends_with(text, "%"), pc.ends_with(text, "％"))
    if pc.any(signed).as_py():
        signed = pc.and_(signed, pc.match_substring_regex(_usual_width(text), _QUANTITY))
    return signed.fill_null(False).to_numpy(zero_copy_only=False)


def _usual_width(text: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(text, OTHER_WIDTH.pattern)).as_py():
        return text
    return pa.array([cell and usual_width(cell) for cell in text.to_pylist()], pa.string())


def as_numbers(column: pa.Array, missing: Sequence[Value] = ()) -> pa.Array:
    """Floats where every cell is a plain number that loses nothing as one; otherwise the column itself."""
    text = pc.ascii_trim_whitespace(column.cast(pa.string()))
    text = pc.if_else(pc.is_in(text, pa.array(["", *map(str, missing)])), None, text)
    try:
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return column
    padded = pc.and_(pc.starts_with(text, "0"), pc.greater_equal(numbers, 1))
    exact = pc.and_not(pc.less(pc.abs(numbers), _EXACT_BELOW), padded)
    return numbers if pc.all(exact, min_count=0).as_py() else column


def _is_varied_text(column: pa.Array) -> bool:
    return (
        len(column) >= _SAMPLE_CELLS
        and pa.types.is_string(column.type)
        and 2 * pc.count_distinct(column[:_SAMPLE_CELLS]).as_py() > _SAMPLE_CELLS
    )


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def plain_numbers(values: pa.Array, decimal: str | None) -> pa.Array:
    """Rewrites 1.234,5 and 1,234.5 as 1234.5. Without a known mark, 1,234 stays, for a later error."""
    if decimal != "," and not pc.any(pc.match_substring_regex(values, f"[,−{_SPACING}]")).as_py():
        return values
    values = pc.replace_substring_regex(values, r"^−([\d.,])", r"-\1")
    comma, point = (pc.match_substring_regex(values, pattern) for pattern in (_WITH_COMMA, _WITH_POINT))
    if decimal != ",":
        only_comma = pc.and_not(comma, point)
        point = point if decimal else pc.and_not(point, pc.and_(comma, pc.match_substring(values, ",")))
        comma = pc.and_(only_comma, decimal is None)
    from_comma = pc.replace_substring(pc.replace_substring_regex(values, f"[.{_SPACING}]", ""), ",", ".")
    from_point = pc.replace_substring_regex(values, f"[,{_SPACING}]", "")
    return pc.if_else(comma, from_comma, pc.if_else(point, from_point, values))
