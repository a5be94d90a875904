"""Lists the files in a folder or a glob, and accounts for all that is left out.

fsspec's `find` and `glob` pass over links and folders that they cannot list, and say nothing. In a table
with a log, old versions lie among the files, and only the log says which ones count.
"""

import os
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote

import fsspec
from fsspec.utils import glob_translate

from fairness_lib.data.tables.source_file import TABLES, Partition, suffix_of
from fairness_lib.errors import InputError, first_few, needing

# What systems and writers of tables keep for themselves. None of it is rows.
_HIDDEN = re.compile(
    r"\..*|~\$.*|lost\+found|__MACOSX|Thumbs\.db|desktop\.ini|.*_\$folder\$"
    r"|_(SUCCESS|metadata|common_metadata|delta_log|change_data|(started|committed)_\w+)"
)
_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", ".filepart", ".swp", "~")
_PARTITION = re.compile(r"[^=]+=.*")

_DELTA = "a Delta Lake table"
# The folder that holds each kind of log, and how a name in it ends. A Delta table may keep other logs too.
_LOGS = {
    _DELTA: ("_delta_log", ""),
    "an Iceberg table": ("metadata", ".metadata.json"),
    "a Hudi table": (".hoodie", ""),
    "a Paimon table": ("snapshot", "LATEST"),
    "a Spark stream's table": ("_spark_metadata", ""),
}
_EXPORT = "Export its current rows as Parquet."


def fixed_part(pattern: str) -> str:
    """Return a glob's last folder before any wildcard, or the whole of a path that has none."""
    while any(wildcard in pattern for wildcard in "*?["):
        pattern = posixpath.dirname(pattern)
    return pattern


@dataclass
class FolderSearch:
    """One search of `root`. `passed_over` holds, for each reason, paths relative to it."""

    system: fsspec.AbstractFileSystem
    root: str
    is_local: bool
    passed_over: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def files(self, pattern: str | None) -> list[str]:
        """Return the files that match a glob relative to the root, or with none, all of a known format."""
        found: list[str] = []
        seen: set[str] = set()
        waiting = deque([("", pattern)])
        while waiting:
            folder, glob = waiting.popleft()
            if not self._is_new(folder, seen):
                continue
            for name, is_folder in self._entries(folder, glob):
                if not is_folder and (glob or suffix_of(name) in TABLES):
                    found.append(self._path(name))
                elif not is_folder:
                    self.passed_over["the ending is not that of a table"].append(name)
                elif not _may_hold(glob, name) and not self._is_of_a_table(name):
                    self.passed_over["a folder; to read it, end the pattern with /**"].append(name)
                else:
                    inner = name, (glob if _may_hold(glob, name) else None)
                    # Links go last, so that a folder is read under its own name.
                    is_link = self.is_local and os.path.islink(self._path(name))
                    (waiting.append if is_link else waiting.appendleft)(inner)
        return sorted(found)

    def notes(self) -> list[str]:
        return [f"Not read: {first_few(sorted(names))} ({why})." for why, names in self.passed_over.items()]

    def _path(self, name: str) -> str:
        return posixpath.join(self.root, name) if name else self.root

    def _is_of_a_table(self, folder: str) -> bool:
        is_partition = _PARTITION.fullmatch(posixpath.basename(folder))
        return bool(is_partition or _log_of(self.system, self._path(folder)))

    def _is_new(self, folder: str, seen: set[str]) -> bool:
        """Return whether a folder is neither one that has been listed, nor one that holds the way to it."""
        if not self.is_local:
            return True
        real = os.path.realpath(self._path(folder))
        above = (os.path.realpath(self._path(each)) for each in ("", posixpath.dirname(folder)))
        if real in seen or (folder and any(os.path.commonpath([real, each]) == real for each in above)):
            self.passed_over["a link to a folder that is read already, or to one above it"].append(folder)
            return False
        seen.add(real)
        return True

    def _entries(self, folder: str, glob: str | None) -> Iterator[tuple[str, bool]]:
        """Yield what is wanted in a folder, and whether each is itself a folder."""
        for base, is_folder in self._listed(self._path(folder)):
            name = posixpath.join(folder, base)
            matches = glob is None or re.match(glob_translate(glob), name)
            if not (matches or (is_folder is not False and _may_hold(glob, name))):
                if not _HIDDEN.fullmatch(base) and _fits_in_any_case(glob or "", name, bool(is_folder)):
                    self.passed_over["its letter case is not the pattern's"].append(name)
                continue
            if is_folder and _PARTITION.fullmatch(base):
                yield name, True
            elif _HIDDEN.fullmatch(base):
                continue
            elif base.startswith("_"):
                self.passed_over["the name starts with an underscore"].append(name)
            elif base.lower().endswith(_UNFINISHED):
                self.passed_over["named as unfinished"].append(name)
            elif is_folder is None:
                _refuse_odd(self._path(name))
            else:
                yield name, is_folder

    def _listed(self, path: str) -> list[tuple[str, bool | None]]:
        """Return each name in a folder, and whether it is a folder. None is for what is no file either."""
        if self.is_local:
            paths = {name: os.path.join(path, name) for name in sorted(os.listdir(path))}
            return [
                (name, True if os.path.isdir(own) else False if os.path.isfile(own) else None)
                for name, own in paths.items()
            ]
        return [
            (posixpath.basename(name), entry["type"] == "directory")
            for entry in self.system.ls(path, detail=True)
            if (name := entry["name"].rstrip("/")) != path.rstrip("/")
        ]


@dataclass(frozen=True)
class DeltaVersion:
    """A Delta table as it now is. `files` has each file's partition, by its path."""

    folder: str
    number: int
    columns: tuple[str, ...]
    files: dict[str, Partition]


@dataclass
class DeltaTables:
    """Finds the table that a file belongs to. Each folder is looked at once, and so each log."""

    system: fsspec.AbstractFileSystem
    is_local: bool
    _versions: dict[str, DeltaVersion | None] = field(default_factory=dict)

    def real(self, path: str) -> str:
        """Return the path by which a log would know a file.

        A link is followed only as far as a table, since a table's own files may be links into a cache.
        """
        if not self.is_local:
            return path
        folder, name = posixpath.split(path)
        path = posixpath.join(folder := os.path.realpath(folder), name)
        if os.path.islink(path) and self.around(path) is None:
            return self.real(posixpath.join(folder, os.readlink(path)))
        return path

    def around(self, path: str) -> DeltaVersion | None:
        """Return the Delta table in or under whose folder a real path lies. Refuse any other with a log."""
        folder = posixpath.dirname(path)
        if not folder.strip("/") or folder == path:
            return None
        if folder not in self._versions:
            kind = _log_of(self.system, folder)
            url = folder if self.is_local else self.system.unstrip_protocol(folder)
            if kind not in (None, _DELTA):
                raise InputError(
                    f"{url}: this is {kind}, whose log fairgate cannot read. Its files may hold rows that "
                    f"were changed or deleted. {_EXPORT}"
                )
            self._versions[folder] = self._current(folder, url) if kind else self.around(folder)
        return self._versions[folder]

    def _current(self, folder: str, url: str) -> DeltaVersion:
        with needing(f"{url}: {_DELTA}"):
            from deltalake import DeltaTable
            from deltalake.exceptions import DeltaError
        import pyarrow as pa

        try:
            table = DeltaTable(url, storage_options=_s3_options() if url.startswith("s3") else None)
            # This refuses a table whose files cannot be taken as they are, as with deletion vectors.
            columns = tuple(table.to_pyarrow_dataset().schema.names)
            actions = pa.table(table.get_add_actions(flatten=True)).to_pylist()
        except DeltaError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{url}: {_DELTA} that fairgate cannot read. {_EXPORT} ({cause})") from None
        keys = table.metadata().partition_columns
        files = {
            posixpath.join(folder, unquote(action["path"])): tuple(
                (key, None if (value := action[f"partition.{key}"]) is None else str(value)) for key in keys
            )
            for action in actions
        }
        if absent := [path for path in files if not self.system.isfile(path)]:
            raise InputError(f"{url}: its log lists {absent[0]}, which is not there. Restore it.")
        return DeltaVersion(folder, table.version(), columns, files)


def _s3_options() -> dict[str, str]:
    """Send Delta's own client to the server that fsspec uses. It refuses plain HTTP unless told."""
    server = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return {"AWS_ENDPOINT_URL": server, "AWS_ALLOW_HTTP": "true"} if server else {}


def _may_hold(glob: str | None, folder: str) -> bool:
    """Return whether something inside a folder could match a glob. With none, anything does."""
    wanted, parts = (glob or "**").split("/"), folder.split("/")
    for pattern, part in zip(wanted, parts, strict=False):
        if pattern == "**":
            return True
        if not fnmatchcase(part, pattern):
            return False
    return len(wanted) > len(parts)


def _fits_in_any_case(glob: str, name: str, is_folder: bool) -> bool:
    glob, name = glob.lower(), name.lower()
    return bool(re.match(glob_translate(glob), name)) or (is_folder and _may_hold(glob, name))


def _refuse_odd(path: str) -> None:
    os.lstat(path)  # Raises if it has just gone, or its folder is closed.
    what = f"a link to {os.readlink(path)}, which cannot be read" if os.path.islink(path) else "not a file"
    raise InputError(f"{path}: this is {what}, so rows may be missing. Mend it or remove it.")


def _log_of(system: fsspec.AbstractFileSystem, folder: str) -> str | None:
    """Return the kind of table that a folder is, if it has a log."""
    for kind, (name, ending) in _LOGS.items():
        # A user may read a folder, and not those above it.
        with suppress(PermissionError, FileNotFoundError):
            if system.isdir(log := posixpath.join(folder, name)) and (
                not ending or any(each.endswith(ending) for each in system.ls(log, detail=False))
            ):
                return kind
    return None
