"""The one reader of files of new rows for a model. They need not be saved as the training files were."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import product
from typing import Any

from fairness_lib.data.columns import excluded_rows
from fairness_lib.data.features import Schema
from fairness_lib.data.splits import Exclusions
from fairness_lib.data.tables.delimited import text_pieces
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import Table, naming, read_table, stream_table
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.errors import InputError
from fairness_lib.models.serving.values import ValueReader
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


class NewFile:
    """A file of new rows, whose layout is worked out on opening. Notes on reading it are added to `notes`.

    What is stated counts first, then what the file proves, and then how the training files were saved.
    """

    def __init__(
        self,
        file: SourceFile,
        schema: Schema,
        trained: Data,
        stated: Stated,
        request: Request,
        notes: list[str],
    ) -> None:
        self._file, self._schema, self._request, self._notes = file, schema, request, notes
        self.spelling = self._first_that_reads(_formats(file, trained, stated))
        self.values = ValueReader(schema, self.spelling)
        if self.spelling.columns != trained.columns and "columns" not in stated:
            notes.append(f"{file.basename}: no header; read as the training columns without the label.")
        if self.spelling.skip_rows and "skip_rows" not in stated:
            notes.append(
                f"{file.basename}: skip_rows = {self.spelling.skip_rows}, as for the training files."
            )

    def pieces(self) -> Iterator[Table]:
        """Yield the rows piece by piece, with the features as the file has them, for `values` to read."""
        return stream_table(self._file, self.spelling, self._request, self._notes)

    def whole(self, wider: Request | None = None) -> Table:
        """Return all rows, with the columns of a `wider` request too if those can be read.

        They can only show who a row's person is, so a fault in one of them must not stop an audit.
        """
        if wider is not None:
            with suppress(InputError):
                return read_table([self._file], self.spelling, wider)
        return read_table([self._file], self.spelling, self._request)

    def typed(self, table: Table, exclusions: Exclusions) -> Table:
        """Return the rows of `whole` that are kept, with their features read by the model's schema."""
        with naming(self._file.name):
            table = self.values.typed(table if exclusions.kept.all() else table.take(exclusions.kept))
        table.notes += self.values.notes()
        return table

    def _first_that_reads(self, formats: list[FileFormat]) -> FileFormat:
        """Return the first format under which the file's start can be read, or raise the likeliest error."""
        if len(formats) == 1:
            return formats[0]
        unread: list[InputError] = []
        misread: list[InputError] = []
        for spelling in formats:
            errors = unread
            try:
                with closing(stream_table(self._file, spelling, self._request, [])) as pieces:
                    first, errors = next(pieces), misread
                with naming(self._file.name):
                    ValueReader(self._schema, spelling).typed(first)
                return spelling
            except InputError as error:
                errors.append(error)
        raise (misread or unread)[0]


def listed_exclusions(table: Table, data: Data) -> Exclusions:
    """Leave out the rows that `exclude` lists. New rows may lack a column, such as how a stay ended."""
    present = {name: values for name, values in data.exclude.items() if name in table}
    absent = [name for name in data.exclude if name not in present]
    table.notes += [f"No column {name!r}, so exclude was not applied to it." for name in absent]
    exclusions = Exclusions(len(table))
    exclusions.leave_out(
        "listed in exclude", excluded_rows(table, data.model_copy(update={"exclude": present}))
    )
    return exclusions


def _formats(file: SourceFile, trained: Data, stated: Stated) -> list[FileFormat]:
    """Return the formats to try, in order. The decimal mark and dates are left to `ValueReader`.

    Skipping lines comes last, since it would lose rows of a file that has no title.
    """
    base = FileFormat.model_validate(
        {"comment": trained.comment, "encoding": _encoding(file, trained), **stated}
    )
    unlabelled = tuple(name for name in trained.columns if match_key(name) != match_key(trained.label))
    choices: dict[str, tuple[object, object]] = {
        "skip_rows": (0, trained.skip_rows),
        "separator": (None, trained.separator),
        "sheet": (trained.sheet, None),
        "columns": (trained.columns, unlabelled),
    }
    unsettled = {key: dict.fromkeys(values) for key, values in choices.items() if key not in stated}
    base = base.model_copy(update={"missing": trained.missing + base.missing})
    settings = (dict(zip(unsettled, values, strict=True)) for values in product(*unsettled.values()))
    return [base.model_copy(update=each) for each in settings]


def _encoding(file: SourceFile, trained: Data) -> str:
    """Return UTF-8 if the file starts as valid UTF-8, else the encoding of the training files.

    An 8-bit encoding reads any bytes, so it would garble a UTF-8 file with no complaint.
    """
    if trained.encoding != "utf-8":
        with suppress(UnicodeError, InputError, OSError, EOFError), text_pieces(file, "utf-8") as pieces:
            next(pieces, "")
            return "utf-8"
    return trained.encoding
