"""Opens a file by its ending, and names a format that fairgate does not read."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

import pyarrow as pa

from fairness_lib.data.tables.columnar import open_arrow, open_parquet
from fairness_lib.data.tables.delimited import RawTable, open_delimited
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.json_rows import open_json
from fairness_lib.data.tables.source_file import ARROW, JSON, PARQUET, STATISTICAL, WORKBOOKS, SourceFile
from fairness_lib.data.tables.statistical import open_statistical
from fairness_lib.data.tables.workbooks import open_workbook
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


@contextmanager
def open_table(
    file: SourceFile, spelling: FileFormat, request: Request, row_groups: Sequence[int] | None = None
) -> Iterator[RawTable]:
    """Open a file of any format. While it is open, a library's error becomes a message."""
    with plain_errors(file, spelling), _reader(file, spelling, request, row_groups) as raw:
        yield raw


def _reader(
    file: SourceFile, spelling: FileFormat, request: Request, row_groups: Sequence[int] | None
) -> AbstractContextManager[RawTable]:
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
    if file.suffix in PARQUET:
        return open_parquet(file, request, row_groups)
    readers = {ARROW: open_arrow, STATISTICAL: open_statistical, WORKBOOKS: open_workbook, JSON: open_json}
    reader = next((each for endings, each in readers.items() if file.suffix in endings), open_delimited)
    return reader(file, spelling, request)


@contextmanager
def plain_errors(file: SourceFile, spelling: FileFormat) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise _other_format(file) or InputError(
            f"{file.name}: this is not {spelling.encoding} text. "
            'Save it as UTF-8, or set encoding ("cp1252", "utf-16").',
            keys=("encoding",),
        ) from None
    except InputError as error:
        if error.keys == ("encoding",) and (named := _other_format(file)):
            raise named from None
        raise
    except (ConnectionError, TimeoutError):
        raise
    except _DAMAGE as error:
        raise InputError(f"{file.name}: cannot be read; is it damaged or incomplete? ({error})") from None


def _other_format(file: SourceFile) -> InputError | None:
    """Return an error that says what a file is, where it has turned out to be no text."""
    start = b""
    with suppress(*_DAMAGE):
        start = file.head(16)
    for name, (ending, signature) in _READ.items():
        if start.startswith(signature):
            return InputError(f"{file.name}: this is {name}, not text. Give it the ending {ending}.")
    return next(
        (_not_read(file, name) for name, (_, own) in _NOT_READ.items() if start.startswith(own)), None
    )


def _not_read(file: SourceFile, name: str) -> InputError:
    return InputError(
        f"{file.name}: this is {name}, which fairgate does not read. Save it as CSV or Parquet."
    )
