"""Which rows a run trained on and was judged on, and how often those test rows have said no before."""

import io
from functools import cache

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import Refusal
from fairness_lib.records.run import Hashes
from fairness_lib.registry.lifecycle import Model, Run
from fairness_lib.storage.store import Store


def put_keys(store: Store, keys: Array) -> str:
    content = io.BytesIO()
    np.save(content, np.unique(np.asarray(keys, np.uint64)), allow_pickle=False)
    return store.put(content.getvalue(), ".npy")


def get_keys(store: Store, ref: str) -> Array:
    return np.load(io.BytesIO(store.get(ref)), allow_pickle=False)


def count_looks(store: Store, model: Model, hashes: Hashes, test_keys: str | None) -> int:
    """Count the earlier runs that did not pass, on the same data or on over half of these test rows."""
    if test_keys is None:
        return 0
    tested = get_keys(store, test_keys)

    @cache
    def overlaps(ref: str) -> bool:
        try:
            return 2 * int(np.isin(tested, get_keys(store, ref), assume_unique=True).sum()) > len(tested)
        except Refusal:
            return True  # Losing the record of a look must not excuse it.

    def is_look(run: Run) -> bool:
        passed = run.verdict == "pass" and not run.facts["failed_guards"]
        if passed or "test_keys" not in run.artifacts or run.hashes == hashes:
            return False
        # Without an id, dropping a column reshuffles the keys, but it is still another try at the same data.
        return run.hashes["data"] == hashes["data"] or overlaps(run.artifacts["test_keys"])

    return sum(map(is_look, model.runs.values()))
