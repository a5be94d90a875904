"""Holds our reading of a fitted model against the scores that its owners computed.

A file leaves out much that decides a score: what counted as missing, how a code was spelled, an intercept.
One comparison covers all of that, for every library.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.dataset import Dataset
from fairness_lib.errors import InputError, first_few
from fairness_lib.models.formats.native import OTHERWISE
from fairness_lib.text import tidy

# The rows of each group that must have a score, or all of a smaller one.
LEAST_ROWS = 100
# The share of a group's scores that may differ, as where a feature was rounded across a split.
MOST_DIFFERING = 0.001
# Rounding is allowed for up to this share of the scores' standard deviation.
COARSEST = 0.02
# To explain a mismatch: the ranges that a number is cut into, and the least correlation worth naming.
_RANGES, _TELLING = 50, 0.15


def require_reproduced(ours: Array, theirs: pd.Series, dataset: Dataset) -> int:
    """Raise unless our scores are the team's on enough rows of every group. Return the rows compared.

    `theirs` has the column's name, is indexed by the rows' places in the files, and may have blanks.
    """
    own, given = theirs.to_numpy(), theirs.notna().to_numpy()
    for attribute, counts in _by_group(dataset, given):
        for group, size, scored in counts.itertuples():
            if scored < min(size, LEAST_ROWS):
                raise InputError(
                    f"{theirs.name!r} has a score for {scored:,} rows of {attribute} {group!r}. "
                    f"model.own_scores needs {min(size, LEAST_ROWS):,}."
                )
    if avoided := next(_seldom_scored(ours, given, dataset), None):
        raise InputError(
            f"{theirs.name!r} is mostly blank for rows with {avoided}, which may be those that are misread. "
            "Give a score for every row, or for a random sample."
        )
    differ = given & ~(abs(ours - own) <= _tolerance(ours[given], own[given]))
    if any(
        (each["sum"] > MOST_DIFFERING * each["size"]).any() for _, each in _by_group(dataset, differ, given)
    ):
        examples = [
            f"row {theirs.index[i] + 1:,} ({ours[i]:.6g} for {own[i]:.6g})" for i in differ.nonzero()[0][:3]
        ]
        raise InputError(
            f"as fairgate reads it, the model does not give the scores in {theirs.name!r}. They differ on "
            f"{differ.sum():,} of {given.sum():,} rows, such as {', '.join(examples)}. "
            + _likely_cause(ours[given], own[given], dataset.features[given], differ[given])
        )
    return int(given.sum())


def _by_group(
    dataset: Dataset, marked: Array, among: Array | slice = slice(None)
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each attribute, with the size of each of its groups and its number of marked rows."""
    for name, groups in dataset.groups.items():
        yield name, pd.Series(marked[among]).groupby(groups.array[among], observed=True).agg(["size", "sum"])


def _seldom_scored(ours: Array, given: Array, dataset: Dataset) -> Iterator[str]:
    """Name each value of a feature, tenth of the scores and intersection with far too few scores."""
    if given.all():
        return
    tenths = pd.Series(pd.qcut(ours, 10, duplicates="drop"), name="a score in")
    crossed = pd.Series(pd.MultiIndex.from_frame(dataset.groups).to_flat_index(), name="the groups")
    for column in (*(each for _, each in dataset.features.items()), tenths, crossed):
        codes, values = pd.factorize(column, use_na_sentinel=False)
        expected = np.bincount(codes) * given.mean()
        for code in np.flatnonzero((expected >= 20) & (np.bincount(codes, given) < expected / 4)):
            yield _having(column.name, values[code])


def _having(name: object, value: object) -> str:
    return f"{name} {'blank' if pd.isna(value) else tidy(value)}"


def _tolerance(ours: Array, theirs: Array) -> float:
    """Return what 32-bit arithmetic and the rounding of their scores can explain."""
    places = next((n for n in range(7) if np.allclose(theirs, theirs.round(n), rtol=0, atol=1e-12)), 7)
    return float(min(0.5 * 10.0**-places, COARSEST * ours.std()) + 1e-5 * abs(ours).max())


def _likely_cause(ours: Array, theirs: Array, features: pd.DataFrame, differ: Array) -> str:
    """Name a relation between the two scores, or else the values that set the differing rows apart."""
    if np.ptp(ours + theirs) < 2 * COARSEST * ours.std():
        return "The two run opposite ways, so one is the score of the other class."
    if np.ptp(ours - theirs) < 2 * COARSEST * ours.std():
        gap = np.median(theirs - ours)
        return f"Each differs by about {gap:.4g}, as where a scorecard lacks its row 'Base points'."
    if np.ptp(theirs - (scale := theirs.std() / (ours.std() or 1)) * ours) < 2 * COARSEST * theirs.std():
        return f"They are on another scale, about {scale:.3g} times the model's. Give them unscaled."
    telling = sorted((_setting_apart(column, differ) for _, column in features.items()), reverse=True)
    shared = [value for strength, value in telling if strength > max(_TELLING, 5 / np.sqrt(len(differ)))]
    found = f"Those rows stand out by {first_few(shared)}. " if shared else ""
    return (
        f"{found}Give each feature as the model got it: with the same codes, and blank for what it took as "
        f"missing, such as 0 in a sparse matrix. A scorecard's bins need all their digits. {OTHERWISE}"
    )


def _setting_apart(column: pd.Series, differ: Array) -> tuple[float, str]:
    """Return the highest correlation of a feature's value, or narrow range, with differing, and its name."""
    if column.dtype.kind == "f" and column.nunique() > _RANGES:
        ranges = pd.qcut(column.astype(float), _RANGES, duplicates="drop")
        # A code such as 0 or -9 stands apart from the range that holds it.
        column = ranges.astype(object).mask(column.map(column.value_counts()) > len(column) / _RANGES, column)
    codes, values = pd.factorize(column, use_na_sentinel=False)
    share, rate = np.bincount(codes) / len(codes), differ.mean()
    excess = np.bincount(codes, differ) / len(codes) - share * rate
    correlation = excess / np.sqrt(share * (1 - share) * rate * (1 - rate) + 1e-12)
    return correlation.max(), _having(column.name, values[correlation.argmax()])
