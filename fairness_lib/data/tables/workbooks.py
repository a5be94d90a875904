"""Reads the sheet of a workbook that holds the table."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from fairness_lib.data.tables.cells import cell_text, cells_as_text, decimal_mark
from fairness_lib.data.tables.delimited import RawTable
from fairness_lib.data.tables.headers import Request, find_start
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.workbook_notes import cell_notes
from fairness_lib.errors import InputError, listing, suggestion
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.text import count


@contextmanager
def open_workbook(file: SourceFile, spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    from python_calamine import CalamineError, CalamineWorkbook

    content = io.BytesIO(file.content())
    packed = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
    file.refuse_too_large(sum(member.file_size for member in packed.infolist()) if packed else 0)
    content.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(content)
        if spelling.sheet is not None and spelling.sheet not in book.sheet_names:
            raise InputError(
                f"{file.name}: no sheet {spelling.sheet!r}. {suggestion(spelling.sheet, book.sheet_names)}"
            )
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)[spelling.skip_rows :]
            for name in ([spelling.sheet] if spelling.sheet else book.sheet_names)
        }
    except CalamineError as error:
        raise InputError(f"{file.name}: not a workbook that can be read: {error}") from None
    starts = {
        name: start
        for name, rows in sheets.items()
        if (start := find_start([list(map(cell_text, row)) for row in rows[:60]], request, spelling.columns))
    }
    if not starts:
        raise InputError(f"{file.name}: the file is empty.")
    best = max(start.fit[0] for start in starts.values())
    sheet, *others = (name for name, start in starts.items() if start.fit[0] == best)
    if others:
        raise InputError(
            f"{file.name}: sheets {listing([sheet, *others])} could each be the table. Set sheet.",
            keys=("sheet",),
        )
    start, rows = starts[sheet], sheets[sheet]
    notes = [f"{count(start.skipped, 'row')} above the table left out."] if start.skipped else []
    if unread := [name for name in starts if name != sheet and _has_rows(sheets[name][starts[name].first :])]:
        notes.append(f"sheet {sheet!r} was read, and not {listing(unread)}. To choose, set sheet.")
    decimal = spelling.decimal or decimal_mark(
        cell for row in rows[:2000] for cell in row if isinstance(cell, str)
    )

    def pieces() -> Iterator[pa.Table]:
        columns = [
            cells_as_text(cells, request.treatment(name) == "raw", decimal)
            for name, cells in zip(start.header, zip(*rows[start.first :], strict=True), strict=False)
        ]
        if columns:
            yield pa.table(columns, names=start.header)
        if packed:
            used = {place: name for place, name in enumerate(start.header) if request.wants(name)}
            notes.extend(cell_notes(packed, sheet, used, spelling.skip_rows + start.first))

    yield RawTable(start.header, pieces(), decimal, notes)


def _has_rows(rows: Sequence[Sequence[object]]) -> bool:
    """Return whether what lies below a sheet's header could be a table, rather than lines of prose."""
    return any(sum(cell != "" for cell in row) > 1 for row in rows)
