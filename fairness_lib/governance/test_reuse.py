"""Which people a run met, kept as hashes, and whether two runs met mostly the same ones."""

import io
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import Refusal
from fairness_lib.governance.lifecycle import Run
from fairness_lib.storage.store import Store
from fairness_lib.text import stable_key

if TYPE_CHECKING:
    import pandas as pd

# A stopped run has only the last, since none of its rows trained or tested anything.
_KEYS = ("test_keys", "training_keys", "row_keys")
_SAMPLE = 512
# With fewer distinct rows than this share, strangers would match by chance.
_DISTINCT = 0.9


def put_keys(store: Store, keys: Array) -> str:
    return _put(store, np.unique(np.asarray(keys, np.uint64)))


def get_keys(store: Store, ref: str) -> Array:
    return np.load(io.BytesIO(store.get(ref)), allow_pickle=False)


def put_sketch(store: Store, features: "pd.DataFrame") -> str:
    """Store the smallest hashes of the rows: of all their features, and without each one in turn.

    A row's key changes with the id column, and without one with any feature. These outlast both. The
    smallest hashes are a sample that picks the same people from any file. No hash is of a single value.
    """
    pairs = [np.empty((0, 2), np.uint64)]
    for columns, hashes in _views(features):
        sample = np.partition(hashes, _SAMPLE)[:_SAMPLE] if len(hashes) > _SAMPLE else hashes
        if len(distinct := np.unique(sample)) > _DISTINCT * len(sample):
            pairs.append(np.column_stack([np.full(len(distinct), columns), distinct]))
    return _put(store, np.concatenate(pairs))


class People:
    """The people of one run, to hold against those of recorded runs."""

    def __init__(self, store: Store, data_hash: str, artifacts: dict[str, str]) -> None:
        self._store, self._data, self._artifacts = store, data_hash, artifacts
        # Many runs refer to the same arrays.
        self._keys_match, self._sketch_matches = cache(self._match_keys), cache(self._match_sketch)
        self._own = cache(lambda ref: get_keys(store, ref))

    def mostly_in(self, run: Run) -> bool:
        """Return whether over half of the people of the smaller of the two runs are in the other."""
        try:
            return (
                run.hashes["data"] == self._data
                or self._sketch_matches(run.artifacts.get("sketch"))
                or self._keys_match(_key_refs(run.artifacts))
            )
        except Refusal:
            return True  # Losing the record of a run must not excuse it.

    def _match_keys(self, refs: tuple[str, ...]) -> bool:
        if not refs or not (own := _key_refs(self._artifacts)):
            return False
        theirs = np.concatenate([get_keys(self._store, ref) for ref in refs])
        return _mostly_shared(np.concatenate(list(map(self._own, own))), theirs)

    def _match_sketch(self, ref: str | None) -> bool:
        if ref is None or "sketch" not in self._artifacts:
            return False
        sketches = self._own(self._artifacts["sketch"]), get_keys(self._store, ref)
        for columns in np.intersect1d(sketches[0][:, 0], sketches[1][:, 0]):
            own, theirs = (sketch[sketch[:, 0] == columns, 1] for sketch in sketches)
            edge = min(own.max(), theirs.max())
            if _mostly_shared(own[own <= edge], theirs[theirs <= edge]):
                return True
        return False


def _mostly_shared(one: Array, other: Array) -> bool:
    one, other = np.unique(one), np.unique(other)
    return 2 * len(np.intersect1d(one, other, assume_unique=True)) > min(len(one), len(other))


def _key_refs(artifacts: dict[str, str]) -> tuple[str, ...]:
    return tuple(artifacts[part] for part in _KEYS if part in artifacts)


def _views(features: "pd.DataFrame") -> Iterator[tuple[Array, Array]]:
    """Yield a hash of some columns' names with the rows' hashes in them. Sums let one column be taken out."""
    from pandas.util import hash_array, hash_pandas_object

    names = hash_array(np.array([stable_key(name) for name in features], object))

    def cells(place: int) -> Array:
        return hash_array(hash_pandas_object(features.iloc[:, place], index=False).to_numpy() ^ names[place])

    places = range(len(names))
    rows = sum(map(cells, places), np.zeros(len(features), np.uint64))
    if len(names) > 1:
        yield names.sum(), rows
    for place in places if len(names) > 2 else ():
        yield np.delete(names, place).sum(), rows - cells(place)


def _put(store: Store, hashes: Array) -> str:
    content = io.BytesIO()
    np.save(content, hashes, allow_pickle=False)
    return store.put(content.getvalue(), ".npy")
