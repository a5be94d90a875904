"""Lists the files in a folder or a glob, and accounts for all that is left out.

fsspec's `find` and `glob` pass over links and folders that they cannot list, and say nothing.
"""

import os
import posixpath
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import fsspec
from fsspec.utils import glob_translate

from fairness_lib.data.tables.source_file import TABLES, suffix_of
from fairness_lib.data.tables.table_logs import log_of
from fairness_lib.errors import InputError, first_few

# What systems and writers of tables keep for themselves. None of it is rows.
_HIDDEN = re.compile(
    r"\..*|~\$.*|lost\+found|__MACOSX|Thumbs\.db|desktop\.ini|.*_\$folder\$"
    r"|_(SUCCESS|metadata|common_metadata|delta_log|change_data|(started|committed)_\w+)"
)
_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", ".filepart", ".swp", "~")
_PARTITION = re.compile(r"[^=]+=.*")


def fixed_part(pattern: str) -> str:
    """Return a glob's last folder before any wildcard, or the whole of a path that has none."""
    while any(wildcard in pattern for wildcard in "*?["):
        pattern = posixpath.dirname(pattern)
    return pattern


@dataclass
class Walk:
    """One search of `root`. `passed_over` holds, for each reason, paths relative to it."""

    system: fsspec.AbstractFileSystem
    root: str
    is_local: bool
    passed_over: dict[str, list[str]] = field(default_factory=dict)

    def files(self, pattern: str | None = None) -> list[str]:
        """Return the files that match a glob relative to the root, or with none, all of a known format."""
        found: list[str] = []
        seen: set[str] = set()
        waiting = deque([("", pattern)])
        while waiting:
            folder, glob = waiting.popleft()
            if not self._is_new(folder, seen):
                continue
            for name, is_folder in self._entries(folder, glob):
                if not is_folder:
                    if glob is None and suffix_of(name) not in TABLES:
                        self._pass_over(name, "the ending is not that of a table")
                    else:
                        found.append(self._path(name))
                elif glob is not None and not _may_hold(glob, name) and not self._is_of_a_table(name):
                    self._pass_over(name, "a folder; to read it, end the pattern with /**")
                else:
                    inner = name, (glob if glob is not None and _may_hold(glob, name) else None)
                    # Links go last, so that a folder is read under its own name.
                    is_link = self.is_local and os.path.islink(self._path(name))
                    (waiting.append if is_link else waiting.appendleft)(inner)
        return sorted(found)

    def notes(self) -> list[str]:
        return [f"Not read: {first_few(sorted(names))} ({why})." for why, names in self.passed_over.items()]

    def _path(self, name: str) -> str:
        return posixpath.join(self.root, name) if name else self.root

    def _pass_over(self, name: str, reason: str) -> None:
        self.passed_over.setdefault(reason, []).append(name)

    def _is_of_a_table(self, folder: str) -> bool:
        is_partition = _PARTITION.fullmatch(posixpath.basename(folder))
        return bool(is_partition or log_of(self.system, self._path(folder)))

    def _is_new(self, folder: str, seen: set[str]) -> bool:
        """Return whether a folder is neither one that has been listed, nor one that holds the way to it."""
        if not self.is_local:
            return True
        real = os.path.realpath(self._path(folder))
        above = (os.path.realpath(self._path(each)) for each in ("", posixpath.dirname(folder)))
        if real in seen or (folder and any(os.path.commonpath([real, each]) == real for each in above)):
            self._pass_over(folder, "a link to a folder that is read already, or to one above it")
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
                    self._pass_over(name, "its letter case is not the pattern's")
                continue
            if is_folder and _PARTITION.fullmatch(base):
                yield name, True
            elif _HIDDEN.fullmatch(base):
                continue
            elif base.startswith("_"):
                self._pass_over(name, "the name starts with an underscore")
            elif base.lower().endswith(_UNFINISHED):
                self._pass_over(name, "named as unfinished")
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


def _may_hold(glob: str | None, folder: str) -> bool:
    """Return whether something inside a folder could match a glob."""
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
