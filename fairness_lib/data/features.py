"""What a model reads: the kind of each feature, and its place in a matrix of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.limits import MAX_CATEGORIES
from fairness_lib.records.data import FeatureKind, FeatureRecord
from fairness_lib.tables.dates import looks_like_dates, to_days
from fairness_lib.tables.reading import Table
from fairness_lib.tables.values import distinct, is_numeric, looks_numeric, spread, to_names, to_numbers
from fairness_lib.text import match_key

# A rarer value teaches nothing, and could name a person in the bundle.
MIN_CATEGORY_ROWS = 5


def type_features(
    table: Table, names: Sequence[str], categorical: Sequence[str] = (), date_format: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Return these columns as float32 or categories, in name order, and the names of the dates."""
    codes, columns, dates = set(map(match_key, categorical)), {}, []
    for name in sorted(names, key=match_key):
        column = table[name]
        free = match_key(name) not in codes
        if free and looks_like_dates(column):
            columns[name] = to_days(column, date_format).astype(np.float32)
            dates.append(name)
        elif free and looks_numeric(column):
            columns[name] = to_numbers(column, "; for codes, list the column under categorical").astype(
                np.float32
            )
        elif (found := len(distinct(column)[1])) > MAX_CATEGORIES:
            raise InputError(
                f"column {name!r} has {found:,} different values, and the limit is {MAX_CATEGORIES:,}. "
                "If it names people, set it as id; otherwise drop it.",
                keys=("drop",),
            )
        else:
            columns[name] = to_names(column, table.notes)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False), dates


@dataclass(frozen=True)
class Feature:
    """One input of a model, and how its values are coded as numbers.

    A category is coded by its position; a rare or unseen one takes the next code; missing is NaN.
    """

    name: str
    kind: FeatureKind
    categories: tuple[str, ...] = ()

    def encode(self, column: pd.Series, date_format: str | None) -> Array:
        if self.kind == "number":
            return to_numbers(column)
        if self.kind == "date":
            return to_numbers(column) if is_numeric(column) else to_days(column, date_format)
        codes, values = distinct(column)
        # A spreadsheet strips the zeros from a code such as 02134.
        places = {
            match_key(name).lstrip("0") or "0": i for i, name in enumerate(self.categories) if name.isdigit()
        }
        places |= {match_key(name): i for i, name in enumerate(self.categories)}
        other = len(self.categories)
        return spread(
            np.array([places.get(match_key(value), other) for value in values], np.float32), codes, np.nan
        )


@dataclass(frozen=True)
class Schema:
    """A model's features, in the order of its matrix's columns."""

    features: tuple[Feature, ...]

    @classmethod
    def learn(
        cls, typed: pd.DataFrame, dates: Sequence[str] = (), rows: Array | slice = slice(None)
    ) -> "Schema":
        """Return the schema of typed features, with the categories that are common enough in `rows`."""
        features = []
        for name, column in typed.items():
            if is_numeric(column):
                features.append(Feature(name, "date" if name in dates else "number"))
            else:
                sizes = np.bincount(
                    column.cat.codes.to_numpy()[rows] + np.intp(1), minlength=len(column.cat.categories) + 1
                )
                features.append(
                    Feature(name, "category", tuple(column.cat.categories[sizes[1:] >= MIN_CATEGORY_ROWS]))
                )
        return cls(tuple(features))

    @classmethod
    def from_document(cls, document: list[FeatureRecord]) -> "Schema":
        return cls(tuple(Feature(each["name"], each["kind"], tuple(each["categories"])) for each in document))

    def to_document(self) -> list[FeatureRecord]:
        return [{"name": f.name, "kind": f.kind, "categories": list(f.categories)} for f in self.features]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def levels(self) -> list[int]:
        """The number of codes of each feature; 0 for a number."""
        return [len(f.categories) + 1 if f.kind == "category" else 0 for f in self.features]

    def encode(self, table: Table, date_format: str | None = None, rows: Array | None = None) -> Array:
        matrix = np.empty(
            (len(table) if rows is None else len(rows), len(self.features)), np.float32, order="F"
        )
        for position, feature in enumerate(self.features):
            values = feature.encode(table[feature.name], date_format)
            matrix[:, position] = values if rows is None else values[rows]
        return matrix

    def unknown_values(self, table: Table) -> dict[str, int]:
        """For each category feature, the rows whose value has no code of its own."""
        return {
            feature.name: int((feature.encode(table[feature.name], None) == len(feature.categories)).sum())
            for feature in self.features
            if feature.kind == "category"
        }

    def decode(self, matrix: Array) -> pd.DataFrame:
        columns = {}
        for values, feature in zip(matrix.T, self.features, strict=True):
            if feature.kind == "category":
                codes = np.where(values < len(feature.categories), values, -1).astype(int)
                columns[feature.name] = pd.Categorical.from_codes(codes, feature.categories)
            else:
                columns[feature.name] = values.astype(float)
        return pd.DataFrame(columns)
