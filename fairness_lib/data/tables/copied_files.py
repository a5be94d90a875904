"""Finds files that repeat another. A second copy would double the evidence without adding any."""

import os
from collections.abc import Mapping

from fairness_lib.data.tables.source_file import Partition, SourceFile, is_remote
from fairness_lib.errors import first_few


def find_copies(digests: Mapping[SourceFile, str]) -> tuple[set[SourceFile], list[str]]:
    """Return the files to leave out, and notes. Of equal files, the one deepest in partitions is kept.

    Equal files in different partitions hold different rows, unless one is a link to the other.
    """
    equal: dict[str, list[SourceFile]] = {}
    for file, digest in digests.items():
        equal.setdefault(digest, []).append(file)
    copies, notes, apart = set(), [], []
    for files in (files for files in equal.values() if len(files) > 1):
        kept: list[SourceFile] = []
        # Each kept file under its partition and every one above it, and under its path unless it is a link.
        homes: dict[Partition | str, SourceFile] = {}
        for file in sorted(files, key=lambda file: (-len(file.partition), _is_link(file))):
            real = file.url if is_remote(file.url) else os.path.realpath(file.url)
            if first := homes.get(file.partition) or homes.get(real):
                copies.add(file)
                notes.append(f"{file.basename} is a copy of {first.basename}, so it was read once.")
                continue
            kept.append(file)
            homes |= {file.partition[:depth]: file for depth in range(len(file.partition) + 1)}
            homes |= {} if _is_link(file) else {real: file}
        apart += [file.basename for file in kept] if len(kept) > 1 else []
    if apart:
        notes.append(
            f"Files in different partitions have the same bytes, and all were read: {first_few(apart)}. "
            "If they hold the same people, keep one."
        )
    return copies, notes


def _is_link(file: SourceFile) -> bool:
    return not is_remote(file.url) and os.path.islink(file.url)
