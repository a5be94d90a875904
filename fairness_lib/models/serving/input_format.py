"""Settles how a file of new rows is spelled. It need not be saved as the training files were."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import product
from typing import Any

from fairness_lib.data.features import Schema
from fairness_lib.data.tables.delimited import text_pieces
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import Table, naming, stream_table
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.errors import InputError
from fairness_lib.models.serving.input_reader import InputReader
from fairness_lib.policy.inputs import Data, FileFormat
from fairness_lib.policy.loading import parse_file_format
from fairness_lib.text import match_key

# Those keys of a `FileFormat` that the user gave for a file of new rows.
Stated = Mapping[str, object]


def stated_format(**options: Any) -> Stated:
    """Return the keys of a file's format that have a value, checked as a policy's keys are."""
    given = {key: value for key, value in options.items() if value not in (None, [])}
    if "columns" in given:
        given["columns"] = [name.strip() for name in given["columns"].split(",")]
    if given.get("separator") in ("tab", r"\t"):
        given["separator"] = "\t"
    return parse_file_format(**given).model_dump(include=set(given))


def spelling_of(
    file: SourceFile, trained: Data, stated: Stated, request: Request, schema: Schema, notes: list[str]
) -> FileFormat:
    """Work out the layout of a file of new rows. Its decimal mark and dates are left to `InputReader`.

    What is stated counts first, then what the file proves, and then how the training files were saved.
    """
    base = FileFormat.model_validate(
        {"comment": trained.comment, "encoding": _encoding(file, trained), **stated}
    )
    base = base.model_copy(update={"missing": trained.missing + base.missing})
    readings = list(dict.fromkeys(_readings(base, trained, stated)))
    if len(readings) == 1:
        return readings[0]
    unread: list[InputError] = []
    misread: list[InputError] = []
    for reading in readings:
        errors = unread
        try:
            first = _first_piece(file, reading, request)
            errors = misread
            with naming(file.name):
                InputReader(schema, reading).typed(first)
        except InputError as error:
            errors.append(error)
            continue
        if reading.columns != trained.columns and "columns" not in stated:
            notes.append(f"{file.basename}: no header; read as the training columns without the label.")
        if reading.skip_rows and "skip_rows" not in stated:
            notes.append(f"{file.basename}: skip_rows = {reading.skip_rows}, as for the training files.")
        return reading
    raise (misread or unread)[0]


def _readings(base: FileFormat, trained: Data, stated: Stated) -> Iterator[FileFormat]:
    """Yield the formats to try, in order.

    Skipping lines comes last, since it would lose rows of a file that has no title.
    """
    unlabelled = tuple(name for name in trained.columns if match_key(name) != match_key(trained.label))
    choices: dict[str, tuple[object, object]] = {
        "skip_rows": (0, trained.skip_rows),
        "separator": (None, trained.separator),
        "sheet": (trained.sheet, None),
        "columns": (trained.columns, unlabelled),
    }
    unsettled = {key: values for key, values in choices.items() if key not in stated}
    for values in product(*unsettled.values()):
        yield base.model_copy(update=dict(zip(unsettled, values, strict=True)))


def _encoding(file: SourceFile, trained: Data) -> str:
    """Return UTF-8 if the file starts as valid UTF-8, else the encoding of the training files.

    An 8-bit encoding reads any bytes, so it would garble a UTF-8 file with no complaint.
    """
    if trained.encoding != "utf-8":
        with suppress(UnicodeError, InputError, OSError, EOFError), text_pieces(file, "utf-8") as pieces:
            next(pieces, "")
            return "utf-8"
    return trained.encoding


def _first_piece(file: SourceFile, spelling: FileFormat, request: Request) -> Table:
    with closing(stream_table(file, spelling, request, [])) as pieces:
        return next(pieces)
