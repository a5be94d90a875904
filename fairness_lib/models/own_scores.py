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
from fairness_lib.text import tidy

# The rows of each group that must have a score, or all of a smaller one.
LEAST_ROWS = 100
# The share of a group's scores that may differ, as where a feature was rounded across a split.
MOST_DIFFERING = 0.001
# Rounding is allowed for up to this share of the scores' standard deviation.
COARSEST = 0.02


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
    if avoided := next(_seldom_scored(ours, given, dataset.features), None):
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


def _seldom_scored(ours: Array, given: Array, features: pd.DataFrame) -> Iterator[str]:
    """Name each value of a feature, and each tenth of the scores, whose rows have far too few scores."""
    if given.all():
        return
    tenths = pd.Series(pd.qcut(ours, 10, duplicates="drop"), name="a score in")
    for column in (*(each for _, each in features.items()), tenths):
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
        return f"Each differs by about {np.median(theirs - ours):.4g}, as where a table lacks its intercept."
    shared = []
    for name, column in features.items() if not differ.all() else ():
        codes, values = pd.factorize(column, use_na_sentinel=False)
        has = codes == (commonest := np.bincount(codes[differ]).argmax())
        if has[differ].mean() - has[~differ].mean() > 0.5:
            shared.append(_having(name, values[commonest]))
    found = f"Those rows mostly have {first_few(shared)}. " if shared else ""
    return f"{found}Give each feature as the model got it in training, with the same codes and blanks."
