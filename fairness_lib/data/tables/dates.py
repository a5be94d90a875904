"""Reads dates in their usual spellings, and refuses to guess between day and month."""

import re
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.tables.values import TEXT, distinct, is_numeric, spread
from fairness_lib.errors import InputError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"(\d{1,2})([-/.])(\d{1,2})[-/.](?:\d{4}|\d{2})(?!\d)"
_DAY_AND_MONTH = rf"(?:[a-z]+,? )?\d{{1,2}}[a-z.]*[ -]{_MONTH}[ ,-]+"
_NAMED = rf"{_DAY_AND_MONTH}\d{{2,4}}|(?:[a-z]+,? )?{_MONTH} \d{{1,2}}[a-z]*,? \d{{4}}"
_DATE = re.compile(rf"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED})(?:[ T,]+\d.*)?", re.IGNORECASE)
_SHORT_YEAR = re.compile(rf"(?:\d{{1,2}}[-/.]\d{{1,2}}[-/.]|{_DAY_AND_MONTH})\d\d(?!\d)", re.IGNORECASE)
_PERIOD = re.compile(r"(?:19|20)\d\d(?:-?\d\d(?:\d\d)?)?")
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
_NO_DATE = 'Correct it, list it under missing, or set date_format (such as "%d/%m/%Y").'
_SET_ORDER = 'Set date_format, such as "%d/%m/%Y" or "%m/%d/%Y".'
# Two-digit years are past ones, unless they run at most this far ahead and then stop for as many as `_GAP`.
_YEARS_AHEAD, _GAP = 10, 5
# The different dates that must prove a file's order, for it to count over the order of the training data.
_OVERRULING = 5


@dataclass(frozen=True)
class DateStyle:
    """How a column's dates were written, so that one of them can later be read alone.

    `pattern` is the one that was stated. Without it, `order` is "d/m" or "m/d", with the column's own
    separator. A two-digit year is among the hundred that end with `last_year`, if the dates fit in so few.
    """

    pattern: str | None = None
    order: str | None = None
    last_year: int | None = None

    @property
    def day_first(self) -> bool | None:
        found = re.match(r"%?([dm])\W%?[dm]", self.pattern or self.order or "")
        return found[1] == "d" if found else None


@dataclass(frozen=True)
class _Dates:
    """A column's distinct dates as text, and the parts of those that end with the year."""

    column: pd.Series
    text: pd.Index
    first: Array
    separator: Array
    second: Array

    @classmethod
    def of(cls, column: pd.Series, values: pd.Index) -> "_Dates":
        text = pd.Index([str(value).removesuffix(".0") for value in values], dtype=TEXT)
        parts = text.str.extract(f"^{_YEAR_LAST}")
        first, second = (parts[place].to_numpy(float, na_value=np.nan) for place in (0, 2))
        return cls(column, text, first, parts[1].to_numpy(object, na_value=""), second)

    @property
    def unclear(self) -> Array:
        return (self.first <= 12) & (self.second <= 12) & (self.first != self.second)

    def proving(self, day_first: bool) -> Array:
        day, month = (self.first, self.second) if day_first else (self.second, self.first)
        return (day > 12) & (day <= 31) & (month <= 12)

    def refuse(self, wrong: Array, advice: str, keys: tuple[str, ...] = ("date_format",)) -> None:
        if wrong.any():
            row = self.column.index[spread(wrong, distinct(self.column)[0], False).argmax()] + 1
            raise InputError(
                f"column {self.column.name!r} should hold dates, and has {self.text[wrong][0][:60]!r} in row "
                f"{row:,}. {advice}",
                keys=keys,
            )


class DateReader:
    """Reads one column of one file, whole or piece by piece.

    A `stated` pattern settles everything. Otherwise dates are read in the `style` of the training data, if
    there is one. The file's own dates may show an order that the style lacks, or that the whole file is
    written the other way round.
    """

    def __init__(self, stated: str | None = None, style: DateStyle | None = None) -> None:
        self._stated, self._style, self._separator = stated, style, ""
        # Whether the day comes first: as some date has proved, and as an unclear one has been taken to mean.
        self._proved, self._taken = set[bool](), set[bool]()
        self.short_years = self.other_order = False

    def days(self, column: pd.Series) -> Array:
        """Return the dates as days since 1970, with NaN where one is missing."""
        codes, values = distinct(column)
        if isinstance(values, pd.DatetimeIndex):
            dates = pd.to_datetime(values, utc=True)
        else:
            dates = self._parsed(_Dates.of(column, values))
        return spread(((dates - _EPOCH) / np.timedelta64(1, "D")).to_numpy(float), codes, np.nan)

    @property
    def depends_on_others(self) -> bool:
        """Whether other rows could show another order of day and month, or another century."""
        return bool(self._separator) or self.short_years

    def learnt_style(self, days: Array) -> DateStyle:
        """Return the style of what has been read, which came to these days."""
        order = (
            self._separator.join("dm" if True in self._proved else "md") if len(self._proved) == 1 else None
        )
        return DateStyle(self._stated, order, century_around(days))

    def _parsed(self, found: _Dates) -> pd.DatetimeIndex:
        self._notice_other_order(found)
        text, pattern = found.text, self._stated or (self._style and self._style.pattern)
        usual = np.array([bool(_DATE.fullmatch(each) or _PERIOD.fullmatch(each)) for each in text], bool)
        dates = _by_pattern(text.where(usual | bool(self._stated)), "ISO8601")
        fitted = np.zeros(len(text), bool)
        if pattern:
            fitted = (patterned := _by_pattern(text, pattern)).notna()
            dates = dates.where(~fitted, patterned)
            self._taken |= set((dates.day == found.first)[fitted & found.unclear].tolist())
        if not self._stated:
            rest = usual & dates.isna() & ~(found.first > 31)
            day_first = self._day_first(found, rest)
            for leads in set(day_first[rest].tolist()):
                chosen = rest & (day_first == leads)
                dates = dates.where(~chosen, _by_pattern(text.where(chosen), "mixed", day_first=leads))
        found.refuse(dates.isna(), _NO_DATE, ("missing", "date_format"))
        short = np.where(fitted, "%y" in (pattern or ""), [bool(_SHORT_YEAR.match(each)) for each in text])
        return self._in_century(found, dates, short) if short.any() else dates

    def _notice_other_order(self, found: _Dates) -> None:
        """Set the style's order aside for a file whose dates plainly have the other one throughout."""
        if self._stated or self._taken or not self._style or (own := self._style.day_first) is None:
            return
        if found.proving(not own).sum() >= _OVERRULING and not found.proving(own).any():
            self._style, self.other_order = DateStyle(last_year=self._style.last_year), True

    def _day_first(self, found: _Dates, rest: Array) -> Array:
        """Return whether the day comes first in each of the `rest`, or raise where that is in doubt."""
        self._separator = self._separator or next(filter(None, found.separator), "")
        self._proved |= {leads for leads in (True, False) if (rest & found.proving(leads)).any()}
        order, unclear = (self._style and self._style.order) or "???", rest & found.unclear
        known = unclear & (found.separator == order[1])
        if len(self._proved) != 1:
            found.refuse(unclear & ~known, f"The day or the month could come first. {_SET_ORDER}")
        assumed = np.where(known, order[0] == "d", True in self._proved)
        self._taken |= set(assumed[unclear].tolist())
        if self._taken and len(self._taken | self._proved) > 1:
            problem = (
                f"Its day and month are in another order than in other rows or in training. {_SET_ORDER}"
            )
            found.refuse(rest & found.proving(True not in self._taken), problem)
            found.refuse(found.unclear, problem)
        return np.where(unclear, assumed, found.first > 12)

    def _in_century(self, found: _Dates, dates: pd.DatetimeIndex, short: Array) -> pd.DatetimeIndex:
        self.short_years = True
        last = self._style.last_year if self._style else _last_year(dates.year[short])
        if last is None:
            found.refuse(short, "Its century is not known. Write the year in full.", ())
        shifts = np.where(short, (last - dates.year) // 100 * 100, 0)
        for years in set(shifts.tolist()) - {0}:
            dates = dates.where(shifts != years, dates.where(shifts == years) + pd.DateOffset(years=years))
        return dates


def looks_like_dates(column: pd.Series) -> bool:
    if is_numeric(column):
        return False
    values = distinct(column)[1][:200]
    return 2 * sum(bool(_DATE.fullmatch(str(value))) for value in values) > len(values)


def to_days(column: pd.Series, date_format: str | None) -> Array:
    """Return a whole column of dates as days since 1970, with NaN where one is missing."""
    return DateReader(date_format).days(column)


def century_around(days: Array) -> int | None:
    """Return the last of the hundred years that have these days in their middle, if they fit in so few."""
    if np.isnan(days).all():
        return None
    first, last = (1970 + int(each // 365.2425) for each in (np.nanmin(days), np.nanmax(days)))
    return last + (100 - (last - first)) // 2 if last - first < 100 else None


def _by_pattern(text: pd.Index, pattern: str, *, day_first: bool = False) -> pd.DatetimeIndex:
    try:
        dates = pd.to_datetime(text, format=pattern, dayfirst=day_first, errors="coerce", utc=True)
        return dates.as_unit("us")
    except (ValueError, re.error) as error:
        raise InputError(
            f"date_format {pattern!r} is not a date pattern: {error}", keys=("date_format",)
        ) from None


def _last_year(years: pd.Index) -> int:
    """Return the latest year that a column's two-digit years may mean."""
    used, today = set(years % 100), date.today().year
    ends = range(today, today + _YEARS_AHEAD + 1)
    return next((end for end in ends if used.isdisjoint((end + 1 + np.arange(_GAP)) % 100)), today)
