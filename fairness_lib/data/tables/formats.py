"""Opens a file with the reader for its ending, and names a format that fairgate does not read.

Arrow's formats and JSON are read here. Delimited text, workbooks and statistical files have a module each.
"""

import codecs
import csv
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

import pyarrow as pa
from pyarrow import parquet

from fairness_lib.data.tables.delimited import codec_of, open_delimited, text_pieces
from fairness_lib.data.tables.headers import RawTable, Request
from fairness_lib.data.tables.source_file import ARROW, JSON, PARQUET, STATISTICAL, WORKBOOKS, SourceFile
from fairness_lib.data.tables.statistical import open_statistical
from fairness_lib.data.tables.values import WrittenNumber, cells_as_text
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.text import count

# Each format's endings, and how its files start. The start only words a refusal, and never picks a reader.
_READ = {
    "Parquet": (".parquet", b"PAR1"),
    "Arrow": (".arrow", b"ARROW1"),
    "ORC": (".orc", b"ORC"),
    "SPSS": (".sav", b"$FL"),
    "Stata": (".dta", b"<stata_dta>"),
    "gzip": (".gz", b"\x1f\x8b"),
    "a workbook or an archive": (".xlsx or .zip", b"PK\x03\x04"),
    "a workbook": (".xls", b"\xd0\xcf\x11\xe0"),
}
_NOT_READ = {
    "Avro": ((".avro",), (b"Obj\x01",)),
    "R's data format": ((".rds", ".rda", ".rdata"), (b"RDX", b"X\n\0")),
    "a Python pickle": ((".pkl", ".pickle", ".joblib"), (b"\x80\x04", b"\x80\x05")),
    "HDF5": ((".h5", ".hdf", ".hdf5"), (b"\x89HDF",)),
    "NumPy's format": ((".npy", ".npz"), (b"\x93NUMPY",)),
    "a database": ((".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb", ".dbf"), (b"SQLite format",)),
    "a document": ((".pdf", ".docx", ".numbers", ".html", ".htm", ".xml"), (b"%PDF",)),
    "an archive": ((".tar", ".tgz", ".7z", ".rar"), (b"7z\xbc\xaf", b"Rar!")),
}
_DAMAGE = (OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)

BATCH_ROWS = 2**19
# How Arrow's stream format starts. It shares the ending .arrow with the file format.
_STREAM = b"\xff\xff\xff\xff"

_JsonObject = dict[str, object]
_SHAPES = "Give an array of objects, or one whole object on each line."
_parsed_json = partial(json.loads, parse_float=WrittenNumber, parse_int=str, parse_constant=lambda _: None)


@contextmanager
def open_table(file: SourceFile, spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    """Open a file of any format. While it is open, a library's error becomes a message."""
    try:
        with _reader(file, spelling, request) as raw:
            yield raw
    except UnicodeError:
        raise _other_format(file) or _other_encoding(file, spelling, request) from None
    except InputError as error:
        if error.keys == ("encoding",) and (named := _other_format(file)):
            raise named from None
        raise
    except (ConnectionError, TimeoutError):
        raise
    except _DAMAGE as error:
        raise InputError(f"{file.name}: cannot be read; is it damaged or incomplete? ({error})") from None


def rows_by_group(file: SourceFile) -> list[int]:
    """Return the number of rows in each row group of a Parquet file."""
    with file.open() as stream:
        metadata = parquet.read_metadata(stream)
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def _reader(file: SourceFile, spelling: FileFormat, request: Request) -> AbstractContextManager[RawTable]:
    if not file.size and "://" not in file.url:
        raise InputError(f"{file.name}: the file is empty.")
    for name, (endings, _) in _NOT_READ.items():
        if file.suffix in endings:
            raise _not_read(file, name)
    if file.compression == "zip":
        with file.open(unpack=False) as stream:
            members = [m for m in zipfile.ZipFile(stream).namelist() if not m.startswith("__MACOSX")]
        if len(members) != 1:
            raise InputError(
                f"{file.name}: the archive holds {count(len(members), 'file')}, not one. Unpack it."
            )
    if file.suffix in WORKBOOKS:
        from fairness_lib.data.tables.workbooks import open_workbook

        return open_workbook(file, spelling, request)
    readers = {PARQUET: _open_parquet, ARROW: _open_arrow, STATISTICAL: open_statistical, JSON: _open_json}
    reader = next((each for endings, each in readers.items() if file.suffix in endings), open_delimited)
    return reader(file, spelling, request)


def _start(file: SourceFile, size: int) -> bytes:
    with suppress(*_DAMAGE):
        return file.head(size)
    return b""


def _other_format(file: SourceFile) -> InputError | None:
    """Return an error that says what a file is, where it has turned out to be no text."""
    start = _start(file, 16)
    for name, (ending, signature) in _READ.items():
        if start.startswith(signature):
            return InputError(f"{file.name}: this is {name}, not text. Give it the ending {ending}.")
    for name, (_, signatures) in _NOT_READ.items():
        if start.startswith(signatures):
            return _not_read(file, name)
    return None


def _other_encoding(file: SourceFile, spelling: FileFormat, request: Request) -> InputError:
    """Return an error with the encodings that fit the file's start, and that show most of the columns."""
    start, found = _start(file, 2**16), {}
    # East Asian text is made of pairs of high bytes, and accents come singly.
    paired = 2 * sum(map(len, re.findall(rb"[\x80-\xff]{2,}", start))) > sum(byte > 127 for byte in start)
    for encoding in ("gb18030", "cp932", "cp949", "big5", "cp1251") if paired and b"\0" not in start else ():
        with suppress(UnicodeError):
            text = codecs.getincrementaldecoder(encoding)().decode(start)
            found[encoding] = sum(name in text for name in request.required)
    likely = [name for name in found if found[name] == max(found.values())] or ["cp1252", "utf-16"]
    return InputError(
        f"{file.name}: this is not {spelling.encoding} text. "
        f"Save it as UTF-8, or set encoding ({', '.join(map(json.dumps, likely))}).",
        keys=("encoding",),
    )


def _not_read(file: SourceFile, name: str) -> InputError:
    if name == "a database":
        return InputError(f"{file.name}: this is a database. Give a query, and a URL such as sqlite:///a.db.")
    return InputError(
        f"{file.name}: this is {name}, which fairgate does not read. Save it as CSV or Parquet."
    )


@contextmanager
def _open_parquet(file: SourceFile, _spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    with file.open() as stream:
        metadata = parquet.read_metadata(stream)
        schema = metadata.schema.to_arrow_schema()

        def pieces() -> Iterator[pa.Table]:
            used = _used(schema, request, file)
            texts = [field.name for field in used if field.type in (pa.string(), pa.large_string())]
            texts = [name for name in texts if request.treatment(name) != "key"]
            # In nanoseconds, Spark's and Hive's dates would wrap round after the year 2262.
            reader = parquet.ParquetFile(
                stream, read_dictionary=texts, pre_buffer=False, buffer_size=2**20,
                coerce_int96_timestamp_unit="us",
            )  # fmt: skip
            names = list(dict.fromkeys(field.name for field in used))
            batches: list[pa.RecordBatch] = []
            for group in range(reader.num_row_groups) if request.row_groups is None else request.row_groups:
                for batch in reader.iter_batches(BATCH_ROWS, [group], names, use_threads=False):
                    batches.append(batch)
                    if sum(each.nbytes for each in batches) >= request.piece_bytes:
                        yield pa.Table.from_batches(batches)
                        batches.clear()
            yield from [pa.Table.from_batches(batches)] if batches else ()

        yield RawTable(_header(schema), pieces(), typed=True, stated_rows=metadata.num_rows)


@contextmanager
def _open_arrow(file: SourceFile, _spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    """Open Feather, Arrow or ORC."""
    from pyarrow import dataset

    # Arrow reads these on threads of its own, which must not be left holding a file of Python's.
    content = pa.py_buffer(file.content())
    if content[:4].to_pybytes() == _STREAM:
        source = dataset.dataset(pa.ipc.open_stream(content).read_all())
        schema = source.schema
    else:
        kind = dataset.OrcFileFormat() if file.suffix == ".orc" else dataset.IpcFileFormat()
        source = kind.make_fragment(content)
        schema = source.physical_schema

    def pieces() -> Iterator[pa.Table]:
        names = [field.name for field in _used(schema, request, file)]
        for batch in source.to_batches(columns=names, batch_size=BATCH_ROWS, use_threads=False):
            yield pa.Table.from_batches([batch])

    yield RawTable(_header(schema), pieces(), typed=True)


def _header(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if not name.startswith("__index_level_")]


def _used(schema: pa.Schema, request: Request, file: SourceFile) -> list[pa.Field]:
    wanted = set(filter(request.wants, _header(schema)))
    used = [field for field in schema if field.name in wanted]
    for field in used:
        if pa.types.is_nested(field.type):
            raise InputError(
                f"{file.name}: column {field.name!r} holds lists or records. Flatten or drop it.",
                keys=("drop",),
            )
    return used


@contextmanager
def _open_json(file: SourceFile, spelling: FileFormat, request: Request) -> Iterator[RawTable]:
    """Open JSON Lines, or a JSON array of objects."""
    codec = codec_of(spelling.encoding)
    is_array = file.head(4096).decode(codec, "ignore").lstrip().startswith("[")
    array = _json_array(file.content().decode(codec), file.name) if is_array else []

    def records() -> Iterator[list[_JsonObject]]:
        return iter([array]) if is_array else _json_lines(file, spelling.encoding)

    # A key may first appear on the last line, so the header takes a pass of its own.
    header = list(dict.fromkeys(key for piece in records() for record in piece for key in record))
    if not header:
        raise InputError(f"{file.name}: the file is empty.")
    raw = {key: request.treatment(key) == "raw" for key in header}
    pieces = (
        pa.table([cells_as_text((each.get(key) for each in piece), raw[key]) for key in header], header)
        for piece in records()
    )
    yield RawTable(header, pieces)


def _json_array(text: str, origin: str) -> list[_JsonObject]:
    try:
        items = _parsed_json(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not valid JSON ({error}). {_SHAPES}") from None
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise InputError(f"{origin}: item {number:,} is not a JSON object. {_SHAPES}")
    return items


def _json_lines(file: SourceFile, encoding: str) -> Iterator[list[_JsonObject]]:
    with text_pieces(file, encoding) as pieces:
        line = 1
        for piece in pieces:
            lines = piece.split("\n")
            yield [_json_record(text, file.name, line + i) for i, text in enumerate(lines) if text.strip()]
            line += len(lines) - 1


def _json_record(text: str, origin: str, line: int) -> _JsonObject:
    try:
        record = _parsed_json(text)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{origin}: line {line:,} is not one JSON object. {_SHAPES}")
    # pandas writes an object for each column unless told otherwise, and that would read as one person.
    if record and all(isinstance(value, dict | list) for value in record.values()):
        raise InputError(f"{origin}: line {line:,} holds whole columns or tables, not one row. {_SHAPES}")
    return record
