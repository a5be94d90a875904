"""Reads Parquet, workbooks and JSON Lines."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import parquet

from fairness_lib.errors import InputError, listing, suggestion
from fairness_lib.limits import MAX_CELLS, MAX_WORKBOOK_BYTES
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.tables.cells import beyond_doubt, decimal_mark
from fairness_lib.tables.delimited import RawTable, text_pieces
from fairness_lib.tables.headers import Request, find_start
from fairness_lib.tables.sources import SourceFile
from fairness_lib.text import count

BATCH_ROWS = 2**19
_JsonObject = dict[str, object]


@contextmanager
def open_parquet(
    file: SourceFile, request: Request, row_groups: Sequence[int] | None = None
) -> Iterator[RawTable]:
    with file.open() as stream:
        schema = parquet.read_schema(stream)
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        used = list(
            dict.fromkeys(names[i] for places in request.select(names, file.name).values() for i in places)
        )
        header = [name for wanted in used for name in schema.names if name == wanted]
        for field in schema:
            if field.name in used and pa.types.is_nested(field.type):
                raise InputError(
                    f"{file.name}: column {field.name!r} holds lists or records. Flatten or drop it.",
                    keys=("drop",),
                )
        texts = [f.name for f in schema if f.name in used and f.type in (pa.string(), pa.large_string())]
        reader = parquet.ParquetFile(stream, read_dictionary=texts, pre_buffer=False, buffer_size=2**20)
        batches = (
            batch
            for group in (range(reader.num_row_groups) if row_groups is None else row_groups)
            for batch in reader.iter_batches(BATCH_ROWS, [group], used, use_threads=False)
        )
        yield RawTable(header, (pa.Table.from_batches([batch]) for batch in batches), None, [])


def parquet_header(file: SourceFile) -> tuple[list[str], int]:
    """Column names, and the number of row groups."""
    with file.open() as stream:
        reader = parquet.ParquetFile(stream)
        return reader.schema_arrow.names, reader.num_row_groups


def refuse_too_many_cells(file: SourceFile, request: Request) -> None:
    with file.open() as stream:
        reader = parquet.ParquetFile(stream)
        cells = reader.metadata.num_rows * len(request.select(reader.schema_arrow.names, file.name))
    if cells > MAX_CELLS:
        raise InputError(
            f"{file.name}: {cells:,} cells to read, and the limit is {MAX_CELLS:,}. Use fewer rows."
        )


@contextmanager
def open_workbook(file: SourceFile, spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    from python_calamine import CalamineError, CalamineWorkbook

    with file.open() as stream:
        content = io.BytesIO(stream.read(MAX_WORKBOOK_BYTES + 1))
    size = len(content.getbuffer())
    if zipfile.is_zipfile(content):
        size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
    if size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{file.name}: a workbook may unpack to 1 GiB at most. Save it as CSV or Parquet.")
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
        if (start := find_start([list(map(_cell_text, row)) for row in rows[:60]], request, spelling.columns))
    }
    if not starts:
        raise InputError(f"{file.name}: the file is empty.")
    best = max(start.fit[0] for start in starts.values())
    fitting = [name for name, start in starts.items() if start.fit[0] == best]
    if len(fitting) > 1:
        raise InputError(
            f"{file.name}: sheets {listing(fitting)} could each be the table. Set sheet.", keys=("sheet",)
        )
    start, rows = starts[fitting[0]], sheets[fitting[0]]
    notes = [f"{count(start.skipped, 'row')} above the table left out."] if start.skipped else []
    decimal = spelling.decimal or decimal_mark(
        cell for row in rows[:2000] for cell in row if isinstance(cell, str)
    )
    columns = [
        _as_text(cells, request.treatment(name) == "raw", decimal)
        for name, cells in zip(start.header, zip(*rows[start.first :], strict=True), strict=False)
    ]
    pieces = [pa.table(columns, names=start.header)] if columns else []
    yield RawTable(start.header, iter(pieces), decimal, notes)


class _JsonNumber(str):
    """A JSON number as it is written, so that a long id loses no digit."""


def _as_text(cells: Iterable[object], raw: bool, decimal: str | None = None) -> pa.Array:
    """Return cells as text. In a `raw` column, what was stored as a number can be read in one way only."""
    texts = (
        beyond_doubt(_cell_text(cell, decimal))
        if raw and isinstance(cell, float | _JsonNumber)
        else _cell_text(cell, decimal)
        for cell in cells
    )
    return pa.array(texts, pa.string())


def _cell_text(cell: object, decimal: str | None = None) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal or ".")
    return "" if cell is None else str(cell)


@contextmanager
def open_json_lines(file: SourceFile, spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    def records() -> Iterator[list[_JsonObject]]:
        with text_pieces(file, spelling.encoding) as pieces:
            line = 1
            for piece in pieces:
                lines = piece.split("\n")
                yield [
                    _record(text, f"{file.name}: line {line + i:,}")
                    for i, text in enumerate(lines)
                    if text.strip()
                ]
                line += len(lines) - 1

    # A key may first appear on the last line, so the header takes a pass of its own.
    header = list(dict.fromkeys(key for piece in records() for record in piece for key in record))
    if not header:
        raise InputError(f"{file.name}: the file is empty.")
    pieces = (
        pa.table(
            [_as_text((each.get(key) for each in piece), request.treatment(key) == "raw") for key in header],
            header,
        )
        for piece in records()
    )
    yield RawTable(header, pieces, None, [])


def _record(line: str, origin: str) -> _JsonObject:
    try:
        record = json.loads(line, parse_float=_JsonNumber, parse_int=str, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{origin} is not one JSON object. JSON Lines holds one whole object on each line.")
    return record
