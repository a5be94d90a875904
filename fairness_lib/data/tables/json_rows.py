"""Reads JSON Lines, and a JSON array of objects."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from fairness_lib.data.tables.cells import WrittenNumber, cells_as_text
from fairness_lib.data.tables.delimited import RawTable, codec_of, text_pieces
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import FileFormat

_JsonObject = dict[str, object]
_SHAPES = "Give an array of objects, or one whole object on each line."


@contextmanager
def open_json(file: SourceFile, spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    codec = codec_of(spelling.encoding)
    is_array = file.head(4096).decode(codec, "ignore").lstrip().startswith("[")
    array = _array(file.content().decode(codec), file.name) if is_array else []

    def records() -> Iterator[list[_JsonObject]]:
        return iter([array]) if is_array else _lines(file, spelling.encoding)

    # A key may first appear on the last line, so the header takes a pass of its own.
    header = list(dict.fromkeys(key for piece in records() for record in piece for key in record))
    if not header:
        raise InputError(f"{file.name}: the file is empty.")
    raw = {key: request.treatment(key) == "raw" for key in header}
    pieces = (
        pa.table([cells_as_text((each.get(key) for each in piece), raw[key]) for key in header], header)
        for piece in records()
    )
    yield RawTable(header, pieces, None, [])


def _array(text: str, origin: str) -> list[_JsonObject]:
    try:
        items = _parsed(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not valid JSON ({error}). {_SHAPES}") from None
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise InputError(f"{origin}: item {number:,} is not a JSON object. {_SHAPES}")
    return items


def _lines(file: SourceFile, encoding: str) -> Iterator[list[_JsonObject]]:
    with text_pieces(file, encoding) as pieces:
        line = 1
        for piece in pieces:
            lines = piece.split("\n")
            yield [_record(text, file.name, line + i) for i, text in enumerate(lines) if text.strip()]
            line += len(lines) - 1


def _record(text: str, origin: str, line: int) -> _JsonObject:
    try:
        record = _parsed(text)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{origin}: line {line:,} is not one JSON object. {_SHAPES}")
    # pandas writes an object for each column unless told otherwise, and that would read as one person.
    if record and all(isinstance(value, dict | list) for value in record.values()):
        raise InputError(f"{origin}: line {line:,} holds whole columns or tables, not one row. {_SHAPES}")
    return record


def _parsed(text: str) -> Any:
    return json.loads(text, parse_float=WrittenNumber, parse_int=str, parse_constant=lambda _: None)
