"""When the files of a source are complete, and which paths belong to it."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from fairness_lib.data.tables.source_file import SourceFile, is_remote
from fairness_lib.data.tables.sources import find_files, locate, require_reachable
from fairness_lib.errors import InputError, listing
from fairness_lib.policy.operations import Trigger
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.text import without_secrets

PATIENCE_SECONDS = 600.0


def settle_seconds(policy: Policy) -> float:
    return duration((policy.trigger or Trigger()).settle).total_seconds()


def list_files(policy: Policy, sources: Sequence[str]) -> list[SourceFile]:
    """List a source's files. A listing is taken again if a file is renamed or removed during it."""
    for _ in range(5):
        with suppress(FileNotFoundError):
            return find_files(sources, policy.folder, required=False)
    return find_files(sources, policy.folder, required=False)


def fingerprint(files: Sequence[SourceFile]) -> str:
    """Return a hash that changes when a file comes, goes or is written to. No file is read for it."""
    return hashlib.sha256(repr([(f.name, f.size, f.stamp) for f in files]).encode()).hexdigest()[:32]


def unfinished(files: Sequence[SourceFile], settle: float) -> list[str]:
    """Return the local files that changed lately or are open for writing.

    An object store shows only whole objects.
    """
    paths = [os.path.realpath(file.url) for file in files if not is_remote(file.url)]
    recent = [path for path in paths if _seconds_since_change(path) < settle]
    return recent or (sorted(_open_for_writing() & set(paths)) if paths else [])


def _seconds_since_change(path: str) -> float:
    # Copying tools set the modification time to that of the original, but cannot set the change time.
    try:
        return time.time() - os.stat(path).st_ctime
    except FileNotFoundError:
        return 0.0


def _open_for_writing() -> set[str]:
    """Return the files open for writing. Only Linux tells that, and only of this user's processes."""
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "r") != "r"
    }


def wait_until_settled(
    policy: Policy, sources: Sequence[str], patience: float = PATIENCE_SECONDS
) -> list[SourceFile]:
    settle = settle_seconds(policy)
    deadline = time.monotonic() + settle + patience
    while True:
        files = list_files(policy, sources)
        busy = unfinished(files, settle)
        if not busy and files == list_files(policy, sources):
            return files
        if busy and time.monotonic() > deadline:
            raise InputError(
                f"{busy[0]}: still being written, so nothing was read. Write under a name that ends in "
                ".part, and rename the file when it is complete."
            )
        time.sleep(min(settle / 2, 2))


def require_in_source(policy: Policy, path: str) -> None:
    """Refuse a path that is not a source, one of its files, or a folder within it that holds some."""
    named = _canonical(locate(path, policy.folder))
    sources = [_canonical(locate(source, policy.folder)) for source in policy.file_sources]
    files = [_canonical(file.url) for file in list_files(policy, policy.file_sources)]
    roots = [source.split("*")[0].rpartition("/")[0] if "*" in source else source for source in sources]
    inner_folder = any(_within(named, root) for root in roots) and any(_within(f, named) for f in files)
    if not (named in sources or named in files or inner_folder):
        raise InputError(
            without_secrets(
                f"{path}: this is not among the files of data.source ({listing(policy.data.source)}). "
                "Put the data there, or add its place to the policy."
            )
        )


def require_monitor_places(policy: Policy) -> None:
    """Refuse a folder or bucket that is gone or closed, which would look like a quiet day for ever."""
    for key, sources in (
        ("source", () if policy.monitor.query else policy.monitor.source),
        ("labels", policy.monitor.labels),
    ):
        try:
            for source in sources:
                require_reachable(source, policy.folder)
        except InputError as error:
            raise InputError(f"monitor.{key}: {error}") from None


def _canonical(location: str) -> str:
    if "\0" in location:
        raise InputError(f"{location!r} is not a path. Name a file in data.source.")
    return location.rstrip("/") if is_remote(location) else os.path.realpath(location)


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
