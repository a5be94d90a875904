"""Finds the files that a policy names, on a disk or at a URL."""

import hashlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import fsspec
from fsspec.utils import infer_compression

from fairness_lib.errors import FairgateError, InputError
from fairness_lib.files import lost_connection, remote_remedy
from fairness_lib.records.data import FileRecord
from fairness_lib.text import without_secrets

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", *PARQUET, *JSON_LINES, *WORKBOOKS)
_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", ".filepart", ".swp", "~")


@dataclass(frozen=True)
class SourceFile:
    """A data file as it was when found. `stamp` is its time of change, or its ETag."""

    url: str
    size: int
    stamp: str

    @property
    def name(self) -> str:
        return without_secrets(self.url)

    @property
    def basename(self) -> str:
        return posixpath.basename(self.name)

    @property
    def compression(self) -> str | None:
        return infer_compression(self.url.lower())

    @property
    def suffix(self) -> str:
        return _suffix(self.url)

    @contextmanager
    def open(self, *, unpack: bool = True) -> Iterator[IO[bytes]]:
        with _reaching(self.url, reading=True):
            system, path = fsspec.url_to_fs(self.url)
            with system.open(path, "rb", compression=self.compression if unpack else None) as stream:
                yield stream

    def digest(self) -> str:
        try:
            with self.open(unpack=False) as stream:
                digest = hashlib.sha256()
                while block := stream.read(2**22):
                    digest.update(block)
                return digest.hexdigest()
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"{self.name}: cannot be read: {error.strerror or 'it is gone'}") from None


def is_remote(source: str) -> bool:
    return "://" in source and not source.startswith("file://")


def locate(source: str, folder: Path) -> str:
    """Return a source's URL, or its path resolved against `folder`."""
    if is_remote(source):
        return source
    return posixpath.normpath((folder / Path(source.removeprefix("file://")).expanduser()).as_posix())


def find_files(sources: Sequence[str], folder: Path, *, required: bool = True) -> list[SourceFile]:
    """Return the files in these files, folders and globs, less hidden and half-downloaded ones."""
    files: dict[str, SourceFile] = {}
    for source in sources:
        with _reaching(source):
            found = _matches(url := locate(source, folder))
        if required and not found:
            raise InputError(
                f"{without_secrets(url)}: no such data file. A policy's paths are relative to it."
            )
        files |= {file.url: file for file in found}
    return list(files.values())


@contextmanager
def _reaching(source: str, *, reading: bool = False) -> Iterator[None]:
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


def _matches(url: str) -> list[SourceFile]:
    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()
    if system.isfile(path):
        return [SourceFile(url, *_size_and_stamp(system, path))]
    if system.isdir(path):
        if not is_remote(url):
            _require_listable(path)
        root, names = path, [name for name in system.find(path) if _suffix(name) in _TABLES]
    else:
        root, names = posixpath.dirname(path.split("*")[0]), system.glob(path)
    return [
        SourceFile(system.unstrip_protocol(name) if is_remote(url) else name, *_size_and_stamp(system, name))
        for name in sorted(names)
        if _is_finished(name.removeprefix(root)) and system.isfile(name)
    ]


def _require_listable(folder: str) -> None:
    """Raise for a folder within that cannot be listed. fsspec passes over it, and so over its rows."""

    def refuse(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise error

    for _, inner, _ in os.walk(folder, onerror=refuse):
        inner[:] = [name for name in inner if _is_finished(name) and name != "lost+found"]


def _size_and_stamp(system: fsspec.AbstractFileSystem, path: str) -> tuple[int, str]:
    info = system.info(path)
    return info["size"] or 0, str(info.get("mtime") or info.get("ETag") or "")


def _is_finished(relative: str) -> bool:
    hidden = any(part.startswith((".", "_", "~$")) for part in relative.split("/"))
    return not hidden and not relative.lower().endswith(_UNFINISHED)


def _suffix(url: str) -> str:
    name = url.split("?")[0].lower() if is_remote(url) else url.lower()
    stem, suffix = posixpath.splitext(name)
    return (posixpath.splitext(stem)[1] or ".csv") if infer_compression(name) else suffix


@dataclass(frozen=True)
class Snapshot:
    """The files of a source at one moment, with their hashes."""

    files: list[SourceFile]
    digests: list[str]
    notes: list[str]

    @classmethod
    def take(cls, sources: Sequence[str], folder: Path) -> "Snapshot":
        kept: dict[str, SourceFile] = {}
        notes = []
        for file in find_files(sources, folder):
            # A second copy would double the evidence without adding any.
            if (first := kept.setdefault(file.digest(), file)) is not file:
                notes.append(f"{file.basename} is a copy of {first.basename}, so it was read once.")
        return cls(list(kept.values()), list(kept), notes)

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(self.digests).encode()).hexdigest()

    def records(self) -> list[FileRecord]:
        """Return each file's name and hash."""
        return [{"name": f.basename, "sha256": h} for f, h in zip(self.files, self.digests, strict=True)]

    def require_unchanged(self) -> None:
        for file in self.files:
            with _reaching(file.url):
                found = _matches(file.url)
            if found != [file]:
                raise InputError(
                    f"{file.name}: changed while it was being read. Run again when it is complete."
                )
