"""Reads Parquet, Feather, Arrow and ORC, whose columns keep their types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import parquet

from fairness_lib.data.tables.delimited import RawTable
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.errors import InputError
from fairness_lib.limits import MAX_CELLS
from fairness_lib.policy.inputs import FileFormat

BATCH_ROWS = 2**19
# How Arrow's stream format starts. It shares the ending .arrow with the file format.
_STREAM = b"\xff\xff\xff\xff"


@contextmanager
def open_parquet(
    file: SourceFile, request: Request, row_groups: Sequence[int] | None = None
) -> Iterator[RawTable]:
    with file.open() as stream:
        schema = parquet.read_schema(stream)

        def pieces() -> Iterator[pa.Table]:
            used = _used(schema, request, file)
            texts = [field.name for field in used if field.type in (pa.string(), pa.large_string())]
            # In nanoseconds, Spark's and Hive's dates would wrap round after the year 2262.
            reader = parquet.ParquetFile(
                stream, read_dictionary=texts, pre_buffer=False, buffer_size=2**20,
                coerce_int96_timestamp_unit="us",
            )  # fmt: skip
            names = list(dict.fromkeys(field.name for field in used))
            for group in range(reader.num_row_groups) if row_groups is None else row_groups:
                for batch in reader.iter_batches(BATCH_ROWS, [group], names, use_threads=False):
                    yield pa.Table.from_batches([batch])

        yield RawTable(_header(schema), pieces(), None, [], typed=True)


def rows_by_group(file: SourceFile) -> list[int]:
    """Return the number of rows in each row group of a Parquet file."""
    with file.open() as stream:
        metadata = parquet.read_metadata(stream)
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def refuse_too_many_cells(file: SourceFile, request: Request) -> None:
    with file.open() as stream:
        reader = parquet.ParquetFile(stream)
        cells = reader.metadata.num_rows * sum(map(request.wants, reader.schema_arrow.names))
    if cells > MAX_CELLS:
        raise InputError(
            f"{file.name}: {cells:,} cells to read, and the limit is {MAX_CELLS:,}. Use fewer rows."
        )


@contextmanager
def open_arrow(file: SourceFile, _spelling: FileFormat, request: Request) -> Iterator[RawTable]:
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

    yield RawTable(_header(schema), pieces(), None, [], typed=True)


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
