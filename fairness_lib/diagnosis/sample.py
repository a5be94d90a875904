"""The rows that a diagnosis works on: checked, sampled, and in an order that their content decides."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.features import Feature, commonest_first
from fairness_lib.errors import InputError
from fairness_lib.policy.decision_kind import DecisionKind

UNKNOWN = "(unknown)"
MAX_ROWS = 50_000
MIN_GROUP_ROWS = 30
_MAIN_GROUP_SHARE = 0.02


@dataclass(frozen=True)
class Attribute:
    """A sensitive attribute. Groups are numbered from the largest; an unknown group has the code -1."""

    name: str
    groups: tuple[str, ...]
    codes: Array
    rows_before_sampling: Array
    unknown_share: float

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.groups))

    @cached_property
    def comparable(self) -> Array:
        """Codes of the groups with enough rows to compare; none unless there are two."""
        large = np.flatnonzero(self.sizes >= MIN_GROUP_ROWS)
        return large if len(large) >= 2 else large[:0]

    @cached_property
    def main_groups(self) -> Array:
        """Codes of the groups from which one pair may be taken to stand for the attribute.

        Tiny groups are left out where possible, since they would be picked for their noise alone.
        """
        main = self.comparable[self.sizes[self.comparable] >= _MAIN_GROUP_SHARE * self.sizes.sum()]
        return main if len(main) >= 2 else self.comparable

    def means(self, values: Array) -> Array:
        """Return the mean of the values in each group, by code."""
        totals = np.bincount(self.codes + 1, weights=values, minlength=len(self.groups) + 1)[1:]
        return totals / np.maximum(self.sizes, 1)


@dataclass(frozen=True)
class Sample:
    """The rows of a diagnosis. They are shuffled, so any slice of them is a random sample."""

    features: tuple[Feature, ...]
    target: Array
    attributes: tuple[Attribute, ...]
    decisions: Array | None
    kind: DecisionKind

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def matrix(self) -> Array:
        return np.column_stack([feature.values for feature in self.features])

    def frame(self, matrix: Array) -> pd.DataFrame:
        """Return rows of `matrix` with the caller's columns and categories."""
        return pd.DataFrame({f.name: f.restore(matrix[:, index]) for index, f in enumerate(self.features)})


def draw_sample(
    features: pd.DataFrame,
    target: Array,
    groups: pd.DataFrame,
    *,
    decisions: Array | None,
    kind: DecisionKind,
    seed: int,
) -> Sample:
    """Check the caller's data, and shuffle at most `MAX_ROWS` rows of it into a sample."""
    _check_frames(features, groups)
    rows = len(features)
    outcomes = {"target": _outcome("target", target, rows, kind)}
    if decisions is not None:
        outcomes["decisions"] = _outcome("decisions", decisions, rows, kind)

    random = np.random.default_rng(seed)
    chosen = random.choice(rows, MAX_ROWS, replace=False) if rows > MAX_ROWS else np.arange(rows)
    tables = (features, groups, pd.DataFrame(outcomes))
    parts = [table.iloc[chosen].reset_index(drop=True) for table in tables if not table.empty]
    content = pd.util.hash_pandas_object(pd.concat(parts, axis=1, ignore_index=True), index=False)
    # Shuffling after the sort parts equal rows, which would otherwise all fall in one half.
    chosen = chosen[random.permutation(np.argsort(content.to_numpy()))]
    return Sample(
        features=tuple(Feature.of(name, features[name].iloc[chosen]) for name in features),
        target=outcomes["target"][chosen],
        attributes=tuple(_attribute(name, groups[name], chosen) for name in groups),
        decisions=None if decisions is None else outcomes["decisions"][chosen],
        kind=kind,
    )


def halves(rows: Array) -> list[tuple[Array, Array]]:
    """Split shuffled rows in two, and return both (train, test) pairs."""
    first, second = np.array_split(rows, 2)
    return [(first, second), (second, first)]


def _attribute(name: str, column: pd.Series, chosen: Array) -> Attribute:
    column = column.astype("category")
    if UNKNOWN in column.cat.categories:
        column = column.cat.remove_categories([UNKNOWN])
    levels, codes = commonest_first(column)
    known = codes >= 0
    return Attribute(
        name, tuple(map(str, levels)), codes[chosen], np.bincount(codes[known]), float(np.mean(~known))
    )


def _check_frames(features: pd.DataFrame, groups: pd.DataFrame) -> None:
    for name, frame in (("features", features), ("groups", groups)):
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"{name} must be a pandas DataFrame, not {type(frame).__name__}.")
        if frame.columns.has_duplicates:
            raise InputError(
                f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}."
            )
    if len(features) < 2 or features.shape[1] == 0:
        raise InputError(f"A diagnosis needs at least two rows and one feature; got shape {features.shape}.")
    if features.isna().all(axis=None):
        raise InputError("features has no values: every cell is missing.")
    if groups.shape[1] and len(groups) != len(features):
        raise InputError(f"groups has {len(groups):,} rows, but features has {len(features):,}.")


def _outcome(name: str, values: Array, rows: int, kind: DecisionKind) -> Array:
    try:
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from error
    if numbers.shape != (rows,):
        raise InputError(f"{name} must have one value for each of {rows:,} rows, not shape {numbers.shape}.")
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} has missing or infinite values. Leave those rows out.")
    if kind is DecisionKind.YES_OR_NO and not np.isin(numbers, (0, 1)).all():
        raise InputError(f"{name} must be 0 or 1. For a numeric target, pass regression=True.")
    return numbers
