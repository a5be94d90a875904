"""Reads a cleaned column as numbers, names or yes-or-no. Each distinct value is looked at once."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairness_lib.arrays import Array
from fairness_lib.data.tables.cells import NUMBER, as_floats, in_percent
from fairness_lib.data.tables.percent import Scale
from fairness_lib.errors import InputError, listing
from fairness_lib.policy.section import Value
from fairness_lib.text import match_key, tidy

_NEARLY_A_NUMBER = r"^[(+\-−]?[$€£]? ?[+-]?\d[\d.,' \xa0\x{202f}]*[%$€£)]?$"


def distinct(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return each row's code and the distinct values that the codes point to. -1 is missing."""
    if _is_narrow(column):
        codes, values = pd.factorize(column.to_numpy())
        return codes, pd.Index(_widened(values.astype(column.dtype)))
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return pd.factorize(column)
    codes, values = column.cat.codes.to_numpy(), column.cat.categories
    used = np.zeros(len(values) + 1, bool)
    used[codes] = True
    if used[:-1].all():
        return codes, values
    return spread(np.cumsum(used[:-1]) - 1, codes, -1), values[used[:-1]]


def _is_narrow(column: pd.Series) -> bool:
    return column.dtype in (np.float32, np.float16)


def _widened(numbers: Array) -> Array:
    """Return narrow floats as the decimals that they stand for. A plain cast makes 0.7 into 0.69999999."""
    if numbers.dtype == np.float16:
        values, codes = np.unique(numbers, return_inverse=True)
        return values.astype(str).astype(float)[codes]
    return pa.array(numbers).cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False).copy()


def spread(per_value: object, codes: Array, missing: object) -> Array:
    """Return each row's entry of `per_value`, by its code. Code -1 gets `missing`."""
    entries = np.asarray(per_value)
    return (np.append(entries, np.array(missing, entries.dtype)) if len(entries) else np.array([missing]))[
        codes
    ]


def as_text(values: pd.Index) -> pa.Array:
    text = pa.array(values.astype("str"), from_pandas=True)
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def is_in_percent(column: pd.Series) -> bool:
    """Return whether a cleaned column holds a number with a percent sign, so that 80 in it means 80%."""
    return not is_numeric(column) and bool(in_percent(as_text(distinct(column)[1])).any())


def scale_of(column: pd.Series) -> Scale:
    """Return whether a cleaned column holds percentages or fractions. Raise if it holds both."""
    if is_numeric(column):
        return Scale.of(str(column.name), column.to_numpy(dtype=float, na_value=np.nan))
    text = as_text(distinct(column)[1])
    return Scale.of(str(column.name), as_floats(text), text)


def to_numbers(column: pd.Series, remedy: str = "", *, widen: bool = True) -> Array:
    """Return a column as floats, or raise at the first cell that is no number, adding `remedy`.

    A 32-bit 0.7 becomes 0.7, and so equals a policy's. That is slow, and needless for a feature, which ends
    as 32 bits again: with `widen` off, such a column stays as it is.
    """
    if _is_narrow(column):
        numbers = _widened(column.to_numpy()) if widen else column.to_numpy(np.float32)
    elif is_numeric(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, values = distinct(column)
        valid = ~np.isnan(floats := as_floats(text := as_text(values)))
        if not valid.all():
            truth = [match_key(value) for value in values[~valid][:3]]
            if len(values) <= 6 and all(key in ("0", "1") for key in truth):
                return spread([float(match_key(value)) for value in values], codes, np.nan)
            raise _not_a_number(column, spread(~valid, codes, False), remedy)
        Scale.of(str(column.name), floats, text)  # Refuses 80% beside 0.8.
        numbers = spread(floats, codes, np.nan)
    if (huge := np.abs(numbers) > 1e38).any():
        raise _not_a_number(column, huge, remedy)
    return numbers


def _not_a_number(column: pd.Series, wrong: Array, remedy: str) -> InputError:
    position = int(wrong.argmax())
    value = str(column.iloc[position])
    if value.lstrip("+-").rstrip(" %").replace(",", "").isdigit() and "," in value:
        key, advice = "decimal", 'Its comma is ambiguous: set decimal = "," or "."'
    else:
        key, advice = "missing", f"Correct it, or list it under missing{remedy}"
    return InputError(
        f"column {column.name!r} should hold numbers, and row {column.index[position] + 1:,} "
        f"has {value[:60]!r}. {advice}.",
        keys=(key,),
    )


def looks_numeric(column: pd.Series) -> bool:
    """True for a column that is mostly numbers, so that stray text is an error and not a new category."""
    if is_numeric(column):
        return True
    codes, values = distinct(column)
    text = as_text(values)
    if pc.any(pc.match_substring_regex(text, r"^0\d+$")).as_py():
        return False
    numeric = pc.match_substring_regex(text, f"{NUMBER}|{_NEARLY_A_NUMBER}|(?i)^(true|false)$")
    numeric = numeric.to_numpy(zero_copy_only=False)
    rows = np.bincount(codes[codes >= 0], minlength=len(values))
    return 2 * rows[numeric].sum() >= rows.sum() or numeric.sum() > 3 * (~numeric).sum()


def to_names(
    column: pd.Series, notes: list[str] | None = None, repeats: Array | None = None
) -> pd.Categorical:
    """Return a column as categories. Spellings that differ only in case or spacing become the commonest."""
    codes, values = distinct(column)
    rows = np.bincount(codes + np.intp(1), repeats, len(values) + 1)[1:]
    spellings: dict[str, dict[str, float]] = {}
    keys = [match_key(value) for value in values]
    for key, value, size in zip(keys, values, rows, strict=True):
        own = spellings.setdefault(key, {})
        own[tidy(value)] = own.get(tidy(value), 0) + size
    order = {key: position for position, key in enumerate(sorted(spellings))}
    names = [max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in order]
    merged = [" = ".join(sorted(own)) for own in spellings.values() if len(own) > 1]
    if merged and notes is not None:
        notes.append(f"In {column.name!r}, spellings were read as one: {listing(merged, 4)}.")
    return pd.Categorical.from_codes(spread([order[key] for key in keys], codes, -1), names, validate=False)


def is_among(column: pd.Series, listed: Sequence[Value]) -> Array:
    """Return a mask of the rows whose value is listed. An empty text in the list matches missing values."""
    codes, values = distinct(column)
    keys = set(map(match_key, listed))
    return spread([match_key(value) in keys for value in values], codes, "" in keys)


def require_listed(
    column: str, key: str, listed: Sequence[Value], present: Iterable[object], *, whole: bool = True
) -> None:
    """Raise if a listed value never occurs in the column, or also occurs with or without a full stop.

    A misspelt favourable value would silently count as unfavourable.

    With `whole` off the rows are only a window, from which a value may be absent.
    """
    found = {match_key(value): tidy(value) for value in present}
    keys = set(map(match_key, listed))
    stems = {known.rstrip(".") for known in found}
    for value in listed if whole else ():
        if match_key(value).rstrip(".") not in stems:
            raise InputError(
                f"{key} lists {value!r}, which never occurs in {column!r}. "
                f"It holds: {listing(sorted(found.values()))}."
            )
    for known, value in found.items():
        if known not in keys and known.rstrip(".") in {own.rstrip(".") for own in keys}:
            raise InputError(f"column {column!r} also holds {value!r}. Add it to {key}, or correct the file.")
