"""Files under one root, on a disk or at an fsspec URL, each written whole or not at all."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from fairness_lib.errors import InputError
from fairness_lib.files import lost_connection, partial_beside, remote_remedy
from fairness_lib.text import without_secrets

_BUCKETS = ("s3", "s3a", "gs", "gcs", "az", "abfs")
_LOCAL_REMEDY = "Check its address, its permissions and its free space (`fairgate gc` frees old cache)."
# The file that makes a folder a store. Whoever may read or write it may do so with every new file.
MARKER = "store.json"
_ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    modified: float


class Folder:
    def __init__(self, location: str) -> None:
        self.location = location
        with self._explained("opened"):
            # Other processes write here too, so a remembered listing would go stale.
            self._system, self._root = fsspec.url_to_fs(location, use_listings_cache=False)
        self.local = isinstance(self._system, LocalFileSystem)
        if self.local:
            self.location = self._root

    def path(self, name: str) -> str:
        return self._at(name) if self.local else self._system.unstrip_protocol(self._at(name))

    def read(self, name: str) -> bytes | None:
        with self._explained("read"), suppress(*_ABSENT):
            return self._system.cat_file(self._at(name))
        return None

    def digest(self, name: str) -> str | None:
        with self._explained("read"), suppress(*_ABSENT), self._system.open(self._at(name), "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
        return None

    def touch(self, name: str) -> None:
        """Make an empty file on a disk, unless it is there, for a library that would choose its own mode."""
        with self._explained("created"), suppress(FileExistsError):
            _make_durably(Path(self._root), mode := self._mode())
            _created(Path(self._at(name)), mode).close()

    def write(self, name: str, content: bytes) -> None:
        with self._explained("written"):
            if self.local:
                _write_durably(Path(self._at(name)), content, self._mode())
                return
            # Buckets need no folders, and asking for one would create a mistyped bucket.
            if self.location.partition("://")[0] not in _BUCKETS:
                self._system.makedirs(self._at(name).rpartition("/")[0], exist_ok=True)
            self._system.pipe_file(self._at(name), content)  # An upload shows only once it is complete.

    def files(self, prefix: str) -> list[StoredFile]:
        with self._explained("listed"):
            found = self._system.find(self._at(prefix), detail=True)
            return [
                StoredFile(path.removeprefix(self._at("")), info["size"], self._modified(path, info))
                for path, info in sorted(found.items())
            ]

    def remove(self, name: str) -> None:
        with self._explained("cleaned"), suppress(FileNotFoundError):
            self._system.rm_file(self._at(name))

    def remove_if_empty(self, name: str) -> None:
        if self.local:
            with suppress(OSError):
                os.rmdir(self._at(name))

    def _at(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    def _mode(self) -> int:
        """Return the mode of a new file, whatever the umask: the marker's, or else its owner's alone.

        A folder that was made for a group, being closed to others or handing its group down, is theirs too.
        """
        with suppress(*_ABSENT):
            return os.stat(self._at(MARKER)).st_mode & 0o666 | 0o600
        with suppress(*_ABSENT):
            if (mode := os.stat(self._root).st_mode) & stat.S_ISGID or not mode & stat.S_IRWXO:
                return mode & 0o060 | 0o600
        return 0o600

    def _modified(self, path: str, info: dict[str, Any]) -> float:
        if self.local:
            return info["mtime"]
        return (info.get("LastModified") or self._system.modified(path)).timestamp()

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # Each fsspec back end has its own family of errors.
            cause = getattr(error, "strerror", None) or error
            remedy = remote_remedy(error) if "://" in self.location else _LOCAL_REMEDY
            raise InputError(
                without_secrets(f"the store {self.location} cannot be {doing}: {cause}. {remedy}"),
                keys=["store"],
            ) from lost_connection(error)


def _created(path: Path, mode: int) -> BinaryIO:
    """Open a new file, which is never open to more people than `mode` allows."""
    path.touch(mode, exist_ok=False)
    with suppress(OSError):  # Some file systems have no modes.
        path.chmod(mode)
    return path.open("ab")


def _write_durably(path: Path, content: bytes, mode: int) -> None:
    _make_durably(path.parent, mode)
    with partial_beside(path) as partial:
        with _created(partial, mode) as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    _sync_folder(path.parent)


def _make_durably(folder: Path, mode: int) -> None:
    """Make a folder, and any above it, for files of this mode. Whoever may read those may enter it."""
    if not folder.is_dir():
        _make_durably(folder.parent, mode)
        folder.mkdir(own := mode | (mode & 0o444) >> 2, exist_ok=True)
        with suppress(OSError):
            folder.chmod(own | folder.stat().st_mode & stat.S_ISGID)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """Flush a folder's names to the disk, so that a power cut cannot lose a file that the ledger names."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
