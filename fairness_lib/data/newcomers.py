"""Tells the new people in a batch from those whom a model has met, in training or in an audit."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.splits import mix
from fairness_lib.errors import InputError

# The share of strangers who are alike. Up to the first, any match is a copy. Up to the second, matches are
# copies where they are clearly too many.
UNIQUE, TELLING = 0.001, 0.02
# In standard errors.
CLEAR = 4.0


def seen_before(earlier: Array, batch: Array, people: Array, parts: Sequence[Array]) -> tuple[Array, bool]:
    """Return which rows of a batch repeat another's content, and whether content tells people apart.

    `earlier` and `batch` hold a hash of each cell. `people` names the person of each earlier row, and `parts`
    are masks of the sets in which those rows came. Where strangers are often alike, dropping every match
    would leave only unusual people, so only a whole set that comes again is recognised.
    """
    old, new = earlier.sum(1, dtype=np.uint64), batch.sum(1, dtype=np.uint64)
    chance = _shared_by_strangers(old, people)
    if chance <= TELLING:
        seen = np.isin(new, old) | pd.Index(new).duplicated()
        # The batch's own rows are more strangers to be alike with.
        usual = min(chance * (1 + len(new) / len(old) / 2), 1)
        seen &= chance <= UNIQUE or _beyond_chance(seen, usual, len(old))
        for own, theirs in _less_one_column(earlier, batch):
            alike, partly = np.isin(theirs, own), _shared_by_strangers(own, people)
            if partly <= TELLING and _beyond_chance(alike[~seen], partly, len(old)):
                seen |= alike
        return seen, True
    if any(np.array_equal(np.sort(new), np.sort(old[part])) for part in parts):
        return np.ones(len(new), bool), False
    seen = np.isin(_numbered(new), _numbered(old))
    if seen.sum() < len(old):
        seen[:] = False
    if _beyond_chance(alike := np.isin(new[~seen], old), chance, len(old)):
        raise InputError(
            f"{alike.mean():.0%} of these rows equal an earlier one, where chance explains {chance:.0%}, and "
            "the features are too coarse to tell which are copies. Give only people whom the run has not met."
        )
    return seen, False


def _less_one_column(earlier: Array, batch: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the rows' hashes without each column in turn, since one may have been rounded or recoded."""
    old, new = earlier.sum(1, dtype=np.uint64), batch.sum(1, dtype=np.uint64)
    for column in range(earlier.shape[1]):
        yield old - earlier[:, column], new - batch[:, column]


def _shared_by_strangers(keys: Array, people: Array) -> float:
    """Return the share of people whose content is another's too: the chance that a newcomer's is."""
    once = keys[~pd.Index(mix(keys, people)).duplicated()]
    return float(pd.Index(once).duplicated(keep=False).mean())


def _numbered(keys: Array) -> Array:
    return mix(keys, pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy())


def _beyond_chance(alike: Array, chance: float, earlier: int) -> bool:
    """Return whether clearly more rows are alike than the `chance` that so many `earlier` rows showed."""
    if not len(alike):
        return False
    # Earlier rows are alike in pairs, which doubles the variance of their share.
    variance = max(chance * (1 - chance), 1 / earlier) * (1 / len(alike) + 2 / earlier)
    return bool(alike.mean() > chance + CLEAR * np.sqrt(variance))
