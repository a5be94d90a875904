"""What users' files and the store's share: none is left half written, and a server may be away."""

import errno
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from fairness_lib.errors import is_transient

PARTIAL = ".partial"
_unfinished: set[Path] = set()
# The bases of botocore's and aiohttp's errors for a lost connection. Both libraries are optional.
_LOST = {"ConnectionError", "HTTPClientError", "ClientConnectionError", "ClientPayloadError"}
# s3fs turns the statuses 503 and 500 into these.
_BUSY = (errno.EBUSY, getattr(errno, "EREMOTEIO", errno.EBUSY))


@contextmanager
def partial_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside a path. Whatever is still there at the end is removed."""
    partial = path.with_name(f".{uuid4().hex}{PARTIAL}")
    _unfinished.add(partial)
    try:
        yield partial
    finally:
        _remove(partial)


class Scratch:
    """A file that only this user can read, and that lasts as long as this object."""

    def __init__(self, suffix: str) -> None:
        descriptor, name = tempfile.mkstemp(suffix, "fairgate-")
        os.close(descriptor)
        self.path = Path(name)
        _unfinished.add(self.path)
        weakref.finalize(self, _remove, self.path)


def remove_unfinished() -> None:
    """Remove the files that any thread is writing, for a process that is about to die of a signal."""
    for partial in list(_unfinished):
        _remove(partial)


def _remove(partial: Path) -> None:
    with suppress(OSError):
        partial.unlink()
    _unfinished.discard(partial)


def lost_connection(error: BaseException) -> ConnectionError | None:
    """Return a cause that `is_transient` knows, if a file system's error says its server is away or busy."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    away = is_transient(error) or kinds & _LOST or getattr(error, "errno", None) in _BUSY
    return ConnectionError(type(error).__name__) if away else None


def remote_remedy(error: BaseException) -> str:
    """Return what to check after this error from a bucket or another server."""
    if lost_connection(error):
        return "Its server is away or busy. Check the address (AWS_ENDPOINT_URL, for S3), and try again."
    return "Check its address and the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, for S3)."
