"""Tables with a log. Old versions lie among their files, and only the log says which ones count."""

import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

import fsspec

from fairness_lib.data.tables.source_file import Partition
from fairness_lib.errors import InputError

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


def log_of(system: fsspec.AbstractFileSystem, folder: str) -> str | None:
    """Return the kind of table that a folder is, if it has a log."""
    for kind, (name, ending) in _LOGS.items():
        # A user may read a folder, and not those above it.
        with suppress(PermissionError, FileNotFoundError):
            if system.isdir(log := posixpath.join(folder, name)) and (
                not ending or any(each.endswith(ending) for each in system.ls(log, detail=False))
            ):
                return kind
    return None


@dataclass(frozen=True)
class DeltaVersion:
    """A Delta table as it now is. `files` has each file's partition, by its path."""

    folder: str
    number: int
    columns: tuple[str, ...]
    files: dict[str, Partition]


@dataclass
class Logs:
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
            kind = log_of(self.system, folder)
            url = folder if self.is_local else self.system.unstrip_protocol(folder)
            if kind not in (None, _DELTA):
                raise InputError(
                    f"{url}: this is {kind}, whose log fairgate cannot read. Its files may hold rows that "
                    f"were changed or deleted. {_EXPORT}"
                )
            self._versions[folder] = self._current(folder, url) if kind else self.around(folder)
        return self._versions[folder]

    def _current(self, folder: str, url: str) -> DeltaVersion:
        try:
            from deltalake import DeltaTable
            from deltalake.exceptions import DeltaError
        except ImportError:
            raise InputError(f"{url}: {_DELTA} needs an extra: pip install 'fairgate[delta]'") from None
        import pyarrow as pa

        try:
            table = DeltaTable(url)
            # This refuses a table whose files cannot be taken as they are, as with deletion vectors.
            columns = tuple(table.to_pyarrow_dataset().schema.names)
            actions = pa.table(table.get_add_actions(flatten=True)).to_pylist()
        except DeltaError as error:
            cause = str(error).splitlines()[0].split(". ")[0].rstrip(".")
            raise InputError(f"{url}: {_DELTA} that fairgate cannot read ({cause}). {_EXPORT}") from None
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
