"""One data file, on a disk or at a URL, and the endings that say what it holds."""

import hashlib
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import IO, cast

import fsspec
from fsspec.utils import infer_compression

from fairness_lib.errors import FairgateError, InputError
from fairness_lib.files import Scratch, lost_connection, remote_remedy
from fairness_lib.limits import MAX_WHOLE_BYTES
from fairness_lib.text import without_secrets

DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
ARROW = (".feather", ".arrow", ".arrows", ".ipc", ".orc")
STATISTICAL = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")
TABLES = (*DELIMITED, *JSON, *WORKBOOKS, *PARQUET, *ARROW, *STATISTICAL)

# Columns, each with the one value that it has in all of a file's rows.
Partition = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Fetched:
    """Where a file's rows came from, if from a database. `address` has no password."""

    address: str
    query: str
    digest: str
    file: Scratch


@dataclass(frozen=True)
class SourceFile:
    """A data file as it was when found. `stamp` is its time of change, or its ETag."""

    url: str
    size: int
    stamp: str
    partition: Partition = field(default=(), compare=False)
    # The columns of the table that it is part of. A file has none that were added after it was written.
    table_columns: tuple[str, ...] = field(default=(), compare=False)
    # What the search passed over. The first file found carries that to whoever reads it.
    search_notes: tuple[str, ...] = field(default=(), compare=False)
    fetched: Fetched | None = None

    @property
    def name(self) -> str:
        return self.fetched.address if self.fetched else without_secrets(self.url)

    @property
    def basename(self) -> str:
        """The name without folders, but for its partition: the parts of a table often share a name."""
        return self.name if self.fetched else self.partition_path + posixpath.basename(self.name)

    @property
    def partition_path(self) -> str:
        return "".join(f"{name}={value or ''}/" for name, value in self.partition)

    @property
    def compression(self) -> str | None:
        return infer_compression(self.url.lower())

    @property
    def suffix(self) -> str:
        return suffix_of(self.url)

    @contextmanager
    def open(self, *, unpack: bool = True) -> Iterator[IO[bytes]]:
        with reaching(self.url, reading=True):
            system, path = fsspec.url_to_fs(self.url)
            with system.open(path, "rb", compression=self.compression if unpack else None) as stream:
                yield stream

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def content(self) -> bytes:
        """Return all its bytes, unpacked, for a format that cannot be read in pieces."""
        content = bytearray()
        with self.open() as stream:
            while block := stream.read(2**24):
                content += block
                self.refuse_too_large(len(content))
        return bytes(content)

    def refuse_too_large(self, unpacked: int) -> None:
        if unpacked > MAX_WHOLE_BYTES:
            raise InputError(
                f"{self.name}: a file of this format may unpack to 1 GiB at most. Save it as CSV or Parquet."
            )

    def digest(self) -> str:
        if self.fetched:
            return self.fetched.digest
        try:
            with self.open(unpack=False) as stream:
                return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"{self.name}: cannot be read: {error.strerror or 'it is gone'}") from None


def is_remote(source: str) -> bool:
    return "://" in source and not source.startswith("file://")


def suffix_of(url: str) -> str:
    """Return the ending that names a file's format, which for `a.json.gz` is `.json`."""
    name = url.split("?")[0].lower() if is_remote(url) else url.lower()
    stem, suffix = posixpath.splitext(name)
    return (posixpath.splitext(stem)[1] or ".csv") if infer_compression(name) else suffix


def size_and_stamp(system: fsspec.AbstractFileSystem, path: str) -> tuple[int, str]:
    info = system.info(path)
    return info["size"] or 0, str(info.get("mtime") or info.get("ETag") or "")


@contextmanager
def reaching(source: str, *, reading: bool = False) -> Iterator[None]:
    """Turn a file system's error into a message. While `reading`, errors of the content pass untouched."""
    try:
        yield
    except (FairgateError, FileNotFoundError, MemoryError):
        raise
    except Exception as error:  # Each fsspec back end has its own family of errors.
        lost, remote = lost_connection(error), is_remote(source)
        of_client = type(error).__module__.startswith("botocore") or isinstance(error, PermissionError)
        if reading and not (remote and (lost or of_client)):
            raise
        remedy = f". {remote_remedy(error)}" if remote and not isinstance(error, ImportError) else ""
        raise InputError(without_secrets(f"{source}: cannot be opened: {error}{remedy}")) from lost
