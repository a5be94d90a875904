"""Finds the parts of a table that hold no rows, as Spark writes for an idle task."""

from collections.abc import Sequence
from contextlib import suppress

from fairness_lib.data.tables.source_file import DELIMITED, JSON, PARQUET, SourceFile

# No header is longer, so a larger file has rows.
_SMALL_BYTES = 2**20


def empty_parts(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the files with no rows, if others have some. Reading says what is wrong with any other."""
    if len(files) < 2:
        return []
    small = (file for file in files if file.size < _SMALL_BYTES)
    contents = {file: lines for file in small if (lines := _first_lines(file)) is not None}
    empty = [file for file, lines in contents.items() if not lines]
    if lone := {file: lines[0] for file, lines in contents.items() if len(lines) == 1}:
        # One line is a header only if longer files start with it. It could be a row of a table with none.
        longer = (lines for file in files if len(lines := _first_lines(file) or []) > 1)
        header = next(longer, [None])[0]
        empty += [file for file, line in lone.items() if line == header and file.suffix in DELIMITED]
    return empty if len(empty) < len(files) else []


def _first_lines(file: SourceFile) -> list[bytes] | None:
    """Return a text's first two lines, an empty list for any file with nothing in it, and otherwise None."""
    with suppress(Exception):
        if file.suffix in (*DELIMITED, *JSON):
            return file.head(_SMALL_BYTES).strip().splitlines()[:2]
        if file.suffix in (*PARQUET, ".orc") and file.size:
            return None if _stored_rows(file) else []
        return None if file.head(1) else []
    return None


def _stored_rows(file: SourceFile) -> int:
    with file.open() as stream:
        if file.suffix in PARQUET:
            from pyarrow import parquet

            return parquet.read_metadata(stream).num_rows
        from pyarrow import orc

        return orc.ORCFile(stream).nrows
