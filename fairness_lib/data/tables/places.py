"""Whether the place where files are expected is there, before any has come."""

import posixpath
from pathlib import Path

import fsspec

from fairness_lib.data.tables.source_file import is_remote
from fairness_lib.data.tables.sources import find_files, locate
from fairness_lib.data.tables.walking import fixed_part
from fairness_lib.errors import InputError
from fairness_lib.text import without_secrets


def require_reachable(source: str, folder: Path) -> None:
    """Refuse a source whose folder or bucket is missing or unreadable. It may hold no file yet.

    Listing a source finds nothing in either case, just as in an empty folder.
    """
    if find_files([source], folder, required=False):
        return
    url = locate(source, folder)
    system, path = fsspec.url_to_fs(url)
    if system.isdir(path):
        place = path
    elif is_remote(url) and not path.startswith("/"):
        # An object store has no empty folders, so only the bucket need be there.
        place = path.partition("/")[0]
    else:
        place = _folder_of(path)
    try:
        system.ls(place)
    except (FileNotFoundError, NotADirectoryError):
        kind = "bucket" if is_remote(url) else "folder"
        trouble = f"there is no {kind} {place}. Make it, or correct the policy."
    except OSError as error:
        trouble = f"{place} cannot be read: {error.strerror or error}. Give this user access to it."
    else:
        return
    raise InputError(without_secrets(f"{source}: {trouble}"))


def _folder_of(path: str) -> str:
    """Return the folder that a pattern or a file's name lies in. Any other name is itself a folder's."""
    fixed = fixed_part(path)
    is_file = fixed == path and posixpath.splitext(path)[1][1:2].isalpha()
    return posixpath.dirname(path) if is_file else fixed
