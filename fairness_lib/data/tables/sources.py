"""Finds the files that a policy names, on a disk or at a URL."""

import hashlib
import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import fsspec

from fairness_lib.data.tables.copied_files import find_copies
from fairness_lib.data.tables.empty_parts import empty_parts
from fairness_lib.data.tables.source_file import (
    PARQUET,
    TABLES,
    Partition,
    SourceFile,
    is_remote,
    reaching,
    size_and_stamp,
    suffix_of,
)
from fairness_lib.data.tables.table_logs import Logs
from fairness_lib.data.tables.walking import Walk, fixed_part
from fairness_lib.errors import InputError, first_few
from fairness_lib.records.data import FileRecord
from fairness_lib.text import count, without_secrets

__all__ = ["Snapshot", "SourceFile", "find_files", "is_remote", "locate", "with_rows"]

# The formats in which tables with a log keep their rows.
_LOGGED = (*PARQUET, ".orc", ".avro")


def locate(source: str, folder: Path) -> str:
    """Return a source's URL, or its path resolved against `folder`."""
    if is_remote(source):
        return source
    return posixpath.normpath((folder / Path(source.removeprefix("file://")).expanduser()).as_posix())


def find_files(sources: Sequence[str], folder: Path, *, required: bool = True) -> list[SourceFile]:
    """Return the data files in these files, folders and globs. The first has notes on what was left out.

    With `required` off, as for a watcher, a source may hold nothing yet, and no data file is opened.
    """
    files: dict[str, SourceFile] = {}
    notes: list[str] = []
    for source in sources:
        with reaching(source):
            found, own = _matches(url := locate(source, folder))
        if required and not found:
            advice = " ".join(own) or "A policy's paths are relative to it."
            raise InputError(without_secrets(f"{url}: no such data file. {advice}"))
        files |= {file.url: file for file in (with_rows(found) if required else found)}
        notes += own
    # A loose file may lie beside partitions, and then has no value for their columns.
    keys = tuple(dict.fromkeys(key for file in files.values() for key, _ in file.partition))
    return _noted([replace(file, table_columns=file.table_columns + keys) for file in files.values()], notes)


def with_rows(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the files of a folder or glob, less the parts that hold no rows."""
    empty = dict.fromkeys(empty_parts(files))
    notes = [f"No rows in {first_few([file.basename for file in empty])}."] if empty else []
    return _noted([file for file in files if file not in empty], [*_notes_of(list(empty)), *notes])


def _notes_of(files: Sequence[SourceFile]) -> list[str]:
    return [note for file in files for note in file.search_notes]


def _noted(files: list[SourceFile], notes: list[str]) -> list[SourceFile]:
    return [replace(file, search_notes=(*file.search_notes, *notes)) for file in files[:1]] + files[1:]


def _matches(url: str) -> tuple[list[SourceFile], list[str]]:
    """Return a source's files, and notes on what else is in it."""
    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()
    is_local, is_file = not is_remote(url), system.isfile(path)
    if is_file:
        # A web server has no folders to look in.
        if suffix_of(url) not in _LOGGED or url.startswith("http"):
            return [SourceFile(url, *size_and_stamp(system, path))], []
        root, paths, notes = posixpath.dirname(path), [path], list[str]()
    else:
        root = path if system.isdir(path) else fixed_part(path)
        if not system.isdir(root):
            return [], []
        walk = Walk(system, root, is_local)
        paths = walk.files(path.removeprefix(root).strip("/") or None)
        notes = walk.notes()

    logs, files, outdated = Logs(system, is_local), [], Counter[str]()
    for each in paths:
        own = url if is_file else each if is_local else system.unstrip_protocol(each)
        if (version := logs.around(real := logs.real(each))) is None:
            partition = _hive_partition(posixpath.dirname(each).removeprefix(root))
            files.append(SourceFile(own, *size_and_stamp(system, each), partition))
        elif real in version.files:
            files.append(SourceFile(own, *size_and_stamp(system, each), version.files[real], version.columns))
        else:
            outdated[f"version {version.number} of the Delta table {posixpath.basename(version.folder)}"] += 1
    notes += [f"Not read: {count(number, 'file')} outside {version}." for version, number in outdated.items()]
    return files, notes + _twins(files)


def _hive_partition(folders: str) -> Partition:
    """Return the columns and values that folders such as `year=2024/sex=F` stand for."""
    keys = [key for folder in folders.split("/") if "=" in folder and (key := folder.partition("=")[0])]
    if not keys:
        return ()
    import pyarrow as pa
    from pyarrow import dataset

    schema = pa.schema(dict.fromkeys(map(unquote, keys), pa.string()))
    values = dataset.get_partition_keys(dataset.HivePartitioning(schema).parse(f"{folders}/"))
    return tuple((name, values.get(name)) for name in schema.names)


def _twins(files: Sequence[SourceFile]) -> list[str]:
    """Return a note on files whose names differ only in the ending, as one table saved twice would."""
    named: dict[str, list[str]] = {}
    for file in files:
        if file.suffix in TABLES:
            named.setdefault(file.url.lower().rpartition(file.suffix)[0] or file.url, []).append(
                file.basename
            )
    twins = [" and ".join(names) for names in named.values() if len(names) > 1]
    return [f"All of these were read: {first_few(twins)}. If they hold the same rows, keep one."] * bool(
        twins
    )


@dataclass(frozen=True)
class Snapshot:
    """The files of a source at one moment, with their hashes."""

    files: list[SourceFile]
    digests: list[str]
    notes: list[str]

    @classmethod
    def take(cls, sources: Sequence[str], folder: Path) -> "Snapshot":
        files = find_files(sources, folder)
        notes, files = _notes_of(files), [replace(file, search_notes=()) for file in files]
        digests = {file: file.digest() for file in files}
        copies, said = find_copies(digests)
        kept = [file for file in files if file not in copies]
        return cls(kept, [digests[file] for file in kept], notes + said)

    @property
    def digest(self) -> str:
        parts = (file.partition_path + own for file, own in zip(self.files, self.digests, strict=True))
        return hashlib.sha256(os.fsencode(" ".join(parts))).hexdigest()

    def records(self) -> list[FileRecord]:
        """Return each file's name and hash."""
        return [{"name": f.basename, "sha256": h} for f, h in zip(self.files, self.digests, strict=True)]

    def require_unchanged(self) -> None:
        for file in self.files:
            with reaching(file.url):
                system, path = fsspec.url_to_fs(file.url)
                system.invalidate_cache()
                same = system.isfile(path) and size_and_stamp(system, path) == (file.size, file.stamp)
            if not same:
                raise InputError(
                    f"{file.name}: changed while it was being read. Run again when it is complete."
                )
