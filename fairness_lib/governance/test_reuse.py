"""Which people a run met, kept as hashes, and whether two runs met mostly the same ones."""

import io
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import Refusal
from fairness_lib.governance.lifecycle import Run
from fairness_lib.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

# A stopped run has only the last, since none of its rows trained or tested anything.
_KEYS = ("test_keys", "training_keys", "row_keys")


def put_keys(store: Store, keys: Array) -> str:
    return _put(store, np.unique(np.asarray(keys, np.uint64)))


def get_keys(store: Store, ref: str) -> Array:
    return np.load(io.BytesIO(store.get(ref)), allow_pickle=False)


def put_sketch(store: Store, features: "pd.DataFrame") -> str:
    """Store a sample of the rows' content, by which they are known even where their keys have changed."""
    from fairness_lib.data.identity import sketch_of  # The ledger's commands do without pandas.

    return _put(store, sketch_of(features))


class RunPeople:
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


def _put(store: Store, hashes: Array) -> str:
    content = io.BytesIO()
    np.save(content, hashes, allow_pickle=False)
    return store.put(content.getvalue(), ".npy")
