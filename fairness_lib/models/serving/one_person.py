"""Encodes one person's values without building a table, where they are spelled plainly.

It is a shortcut and holds no rule: anything that needs a second look is left to the reader of tables.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.features import Feature, Schema
from fairness_lib.data.tables.values import NUMBER
from fairness_lib.models.serving.values import TWO_READINGS, could_be_fraction, fixed_reading
from fairness_lib.policy.section import Value
from fairness_lib.text import match_key

# The values of each feature, and the sets of keys, whose reading is remembered.
REMEMBERED = 1024
_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_NUMBER = re.compile(NUMBER, re.ASCII)
_ISO_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LARGEST = 1e15


class NotPlain(Exception):
    """A key or a value needs the reader of tables."""


class PersonEncoder:
    """Turns a mapping of plain values into a matrix of one row. It is safe across threads."""

    def __init__(self, schema: Schema, missing: Sequence[Value]) -> None:
        self._schema, self._missing = schema, {match_key(value) for value in missing}
        self._codes = {float(key) for key in self._missing if _NUMBER.match(key)}
        readers: dict[str, Callable[[Feature, object], float]]
        readers = {"number": self._number, "date": self._date, "category": self._category}
        self._readers = [
            partial(readers[each.kind], each)
            if each.kind == "number"
            else lru_cache(REMEMBERED, typed=True)(partial(readers[each.kind], each))
            for each in schema.features
        ]
        self._places = lru_cache(REMEMBERED)(self._feature_places)

    def encode(self, person: Mapping[str, object]) -> Array:
        values = list(person.values())
        places = self._places(tuple(person))
        try:
            codes = [
                np.nan if (value := values[place]) is None or value is pd.NA else read(value)
                for place, read in zip(places, self._readers, strict=True)
            ]
        # A list cannot be remembered, and 31 February is no date.
        except (TypeError, ValueError, OverflowError):
            raise NotPlain from None
        return np.array([codes], self._schema.dtype)

    def _feature_places(self, keys: tuple[str, ...]) -> list[int]:
        places = {match_key(key): place for place, key in enumerate(keys)}
        wanted = [match_key(name) for name in self._schema.names]
        if len(places) < len(keys) or not places.keys() >= set(wanted):
            raise NotPlain
        return [places[key] for key in wanted]

    def _number(self, feature: Feature, value: object) -> float:
        if type(value) in _NUMBER_TYPES:
            # A float32 0.7 means 0.7, as it does in a file.
            narrow = type(value) is np.float32 and not feature.exact
            number = float(str(value) if narrow else value)  # type: ignore[arg-type]
        elif value == "":
            return np.nan
        elif type(value) is str and _NUMBER.match(value):
            number = float(value)
            if TWO_READINGS.match(value) and not (
                feature.decimal == "." and fixed_reading(feature, np.array(number), np.array(1000 * number))
            ):
                raise NotPlain
        else:
            raise NotPlain
        if number in self._codes or abs(number) > _LARGEST or (feature.percent and could_be_fraction(number)):
            raise NotPlain
        return number

    def _date(self, feature: Feature, value: object) -> float:
        if isinstance(value, str) and _ISO_DATE.fullmatch(value) and not feature.dates.pattern:
            if match_key(value) in self._missing:
                raise NotPlain
            value = datetime.fromisoformat(value)
        if type(value) is date:
            value = datetime(value.year, value.month, value.day)
        if not isinstance(value, datetime) or value is pd.NaT:
            raise NotPlain
        return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH).total_seconds() / 86400

    def _category(self, feature: Feature, value: object) -> float:
        if value == "" or (type(value) is float and value != value):
            return np.nan
        is_plain = type(value) in (int, bool) or (
            type(value) is str and value.isprintable() and value.strip()
        )
        if not is_plain or match_key(value) in self._missing:
            raise NotPlain
        return feature.code_of(value)
