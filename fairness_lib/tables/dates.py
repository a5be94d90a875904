"""Reads dates in their usual spellings, and refuses to guess between day and month."""

import re

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.tables.values import distinct, is_numeric, spread

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})(?!\d)"
_NAMED = rf"(?:[a-z]+,? )?(?:\d{{1,2}}[a-z.]*[ -]{_MONTH}[ ,-]+\d{{2,4}}|{_MONTH} \d{{1,2}}[a-z]*,? \d{{4}})"
_DATE = re.compile(rf"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED})(?:[ T,]+\d.*)?", re.IGNORECASE)
_PERIOD = re.compile(r"(?:19|20)\d\d(?:-?\d\d(?:\d\d)?)?")
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def looks_like_dates(column: pd.Series) -> bool:
    if is_numeric(column):
        return False
    values = distinct(column)[1][:200]
    return 2 * sum(bool(_DATE.fullmatch(str(value))) for value in values) > len(values)


def to_days(column: pd.Series, date_format: str | None) -> Array:
    """Return a column of dates as days since 1970, with NaN where one is missing."""
    codes, values = distinct(column)
    if isinstance(values, pd.DatetimeIndex):
        dates = pd.to_datetime(values, utc=True)
    else:
        text = pd.Index([str(value).removesuffix(".0") for value in values], dtype="str")
        try:
            dates = _parse(text, date_format, str(column.name))
        except re.error as error:
            raise InputError(
                f"date_format {date_format!r} is not a date pattern: {error}", keys=("date_format",)
            ) from None
        if dates.isna().any():
            raise InputError(
                f"column {column.name!r} should hold dates, and has {text[dates.isna()][0][:60]!r}. "
                'Correct it, list it under missing, or set date_format (such as "%d/%m/%Y").',
                keys=("missing", "date_format"),
            )
    return spread(((dates - _EPOCH) / pd.Timedelta(days=1)).to_numpy(float), codes, np.nan)


def _parse(text: pd.Index, date_format: str | None, name: str) -> pd.DatetimeIndex:
    if date_format:
        try:
            stated = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
        except ValueError as error:
            raise re.error(str(error)) from None
        return stated.where(stated.notna(), pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True))
    text = text.where([bool(_DATE.fullmatch(value) or _PERIOD.fullmatch(value)) for value in text])
    parts = text.str.extract(f"^{_YEAR_LAST}").astype(float)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first and (unclear := ((parts[0] - parts[1]).abs() > 0).to_numpy()).any():
        raise InputError(
            f"column {name!r}: in {text[unclear][0]!r} the day or the month could come first. "
            'Set date_format, such as "%d/%m/%Y" or "%m/%d/%Y".',
            keys=("date_format",),
        )
    iso = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    rest = pd.to_datetime(
        text.where(iso.isna()), format="mixed", dayfirst=day_first, errors="coerce", utc=True
    )
    return iso.as_unit("us").where(iso.notna(), rest.as_unit("us"))


def day_text(days: float) -> str:
    return str((_EPOCH + pd.Timedelta(seconds=round(days * 86400))).date())
