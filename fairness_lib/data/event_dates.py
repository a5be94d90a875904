"""Finds the date columns that may say when each row happened, where the policy names none."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.tables.dates import looks_like_dates, to_days
from fairness_lib.data.tables.reading import Table
from fairness_lib.errors import InputError, listing

# Dates of birth spread wider than this, in days.
LONGEST_SPAN = 20 * 365
NO_TIME = (
    "If that is when each row happened, set data.time to it. "
    "Otherwise old rows can hide a gap that has opened in the newest period."
)


def undeclared_time(table: Table, date_format: str | None) -> list[str]:
    """Return a note on a table's columns that may date its rows. One that cannot be read is passed over."""
    days = {}
    for name, column in table.frame.items():
        with suppress(InputError):
            if looks_like_dates(column):
                days[str(name)] = to_days(column, date_format)
    names = event_dates(days)
    return [f"Rows seem to have a date: {listing(names)}. {NO_TIME}"] if names else []


def event_dates(days: Mapping[str, Array]) -> list[str]:
    """Return the columns of days that most rows have, that vary, and that span less than a generation."""
    return [
        name
        for name, column in days.items()
        if np.isnan(column).mean() < 0.5 and 0 < np.ptp(np.nanquantile(column, [0.05, 0.95])) < LONGEST_SPAN
    ]
