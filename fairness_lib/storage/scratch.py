"""A folder in memory, for work that must leave nothing on a disk even if its process is killed."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import fsspec

from fairness_lib.storage.store import Store


@contextmanager
def scratch_store() -> Iterator[Store]:
    """Yield an empty store that is gone afterwards. It has no ledger, whatever FAIRGATE_LEDGER says."""
    location = f"memory://fairgate-{secrets.token_hex(8)}"
    try:
        yield Store(location, None)
    finally:
        with suppress(FileNotFoundError):
            fsspec.filesystem("memory").rm(location, recursive=True)
