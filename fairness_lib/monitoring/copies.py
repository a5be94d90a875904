"""Tells a row that was sent many times from people who happen to be alike."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array

# A row is beyond chance if fewer other people than this would share all its values, were columns independent.
_BY_CHANCE = 1e-3
# With few columns no row is that rare. One that comes this often still stands out, where most come once.
_MANY, _MOSTLY_SINGLE = 10, 0.8
# Copies share their label. Where more than this share of repeated rows do not, they are different people.
_DISAGREEMENT = 0.05


def copied_rows(columns: pd.DataFrame, labels: Array | None, *, numbered: bool) -> Array | None:
    """Return a code from 0 for each row, which copies share, or None if there are no copies.

    Rows that are `numbered` claim to differ, so only many alike count as copies.
    """
    codes = pd.factorize(pd.util.hash_pandas_object(columns, index=False))[0]
    sizes = np.bincount(codes)
    if sizes.max() < (_MANY if numbered else 2):
        return None
    expected = np.full(len(sizes), float(len(sizes)))
    for _, column in columns.iloc[np.unique(codes, return_index=True)[1]].items():
        values = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= np.bincount(values)[values] / len(values)
    copied = (expected < _BY_CHANCE) & (sizes >= (_MANY if numbered else 2))
    if (sizes == 1).mean() >= _MOSTLY_SINGLE:
        copied |= (expected <= 1) & (sizes >= _MANY)
    if labels is not None and copied.any():
        mixed = pd.Series(labels).groupby(codes).nunique().to_numpy() > 1
        copied &= ~mixed & ((sizes >= _MANY) | (mixed[copied].mean() <= _DISAGREEMENT))
    if not copied.any():
        return None
    return pd.factorize(np.where(copied[codes], codes, len(sizes) + np.arange(len(codes))))[0]
