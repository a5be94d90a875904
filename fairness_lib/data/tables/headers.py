"""A table's header: the columns that a caller asks for, and where they are among a file's first rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import pyarrow as pa

from fairness_lib.errors import InputError, suggestion
from fairness_lib.limits import MAX_COLUMNS
from fairness_lib.policy.section import Value
from fairness_lib.text import match_key

UNNAMED = "Unnamed: "
# The prefix of a column's untouched copy.
GIVEN = "fairgate:given:"
Treatment = Literal["clean", "verbatim", "key", "raw"]
# A column, the key of a policy that lists some of its values, and those values.
Listed = tuple[str, str, tuple[Value, ...]]


@dataclass(frozen=True)
class Request:
    """The columns to read. With `others`, also every named column that is not in `skip`."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    others: bool = False
    skip: tuple[str, ...] = ()
    # Names that help to find the header, though they need not be read.
    hints: tuple[str, ...] = ()
    # Ids and codes, which are never rewritten as numbers.
    verbatim: tuple[str, ...] = ()
    # Those of them that are too varied to be categories. They come as plain text, or as integers.
    keys: tuple[str, ...] = ()
    # Columns whose text is left as the file has it, for a model's schema to read.
    raw: tuple[str, ...] = ()
    # Columns of which an untouched copy is wanted too, for the team's function.
    given: tuple[str, ...] = ()
    # The decimal mark of the other columns, where none is stated and the file proves none.
    decimal: str | None = None
    # Columns that a model reads as numbers, though a file may have labels for their values.
    numeric: tuple[str, ...] = ()
    # The values that will be looked for, which a file with value labels must not read as something else.
    listed: tuple[Listed, ...] = ()
    # Reads only one row in so many, for a sample.
    one_in: int = 1
    # Reads only these row groups of a Parquet file.
    row_groups: Sequence[int] | None = None
    # Joins its batches up to this size, where each piece has a fixed cost.
    piece_bytes: int = 0

    def wants(self, name: str) -> bool:
        key, (named, skipped) = match_key(name), self._keys
        has_name = bool(key) and not name.startswith(UNNAMED)
        return key in named or (self.others and has_name and key not in skipped)

    @cached_property
    def _keys(self) -> tuple[set[str], set[str]]:
        return set(map(match_key, self.required + self.optional)), set(map(match_key, self.skip))

    def is_numeric(self, name: str) -> bool:
        return match_key(name) in map(match_key, self.numeric)

    def treatment(self, name: str) -> Treatment:
        return self._treatments.get(match_key(name), "clean")

    @cached_property
    def _treatments(self) -> dict[str, Treatment]:
        named: dict[Treatment, tuple[str, ...]] = {
            "raw": self.raw,
            "verbatim": self.verbatim,
            "key": self.keys,
        }
        return {match_key(name): treatment for treatment, names in named.items() for name in names}

    def select(self, header: Sequence[str], origin: str) -> dict[str, list[int]]:
        """Return each wanted column's name and its positions, of which a repeated header has several."""
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{origin}: {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
        names = [" ".join(name.split()) or f"{UNNAMED}{position}" for position, name in enumerate(header)]
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            positions.setdefault(match_key(name), []).append(position)
        if absent := [name for name in self.required if match_key(name) not in positions]:
            problem = f"{origin}: no column {absent[0]!r}. {suggestion(absent[0], names)}"
            if len(absent) < len(self.required):
                raise InputError(problem)
            raise InputError(
                f"{problem} With no header, set columns; else check separator.", keys=("columns", "separator")
            )
        return {names[places[0]]: places for places in positions.values() if self.wants(names[places[0]])}


@dataclass(frozen=True)
class Start:
    """Where a table starts in a file, and its header.

    `fit` ranks readings of the same lines; `first` is the position of the first row of data.
    """

    fit: int
    header: list[str]
    first: int
    skipped: int


def find_start(rows: Sequence[Sequence[str]], request: Request, columns: Sequence[str]) -> Start | None:
    """Find the header among a file's first rows, below any titles. Return None if all are blank."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    if not any(filled):
        return None

    def start(fit: int, position: int, header: Sequence[str], has_header: bool = True) -> Start:
        first = position + 1 if has_header else position
        return Start(fit, list(header), first, sum(map(bool, filled[:position])))

    wanted = set(map(match_key, (*request.required, *request.optional, *request.hints, *columns)))
    hits = [len(wanted & set(map(match_key, cells))) for cells in filled]
    width = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells).most_common(1)[0][0]
    # In a file with no header, one value can happen to equal a column's name.
    if max(hits) >= (min(2, len(request.required)) or 1 if columns else 1):
        position = max(
            range(len(rows)), key=lambda i: (hits[i], len(rows[i]) == width, min(len(filled[i]), 2), -i)
        )
        return start(1 + hits[position], position, rows[position])
    below_titles = next(
        (i for i, cells in enumerate(filled) if len(cells) > 1), next(i for i, c in enumerate(filled) if c)
    )
    if columns and len(columns) == width:
        return start(1, below_titles, columns, has_header=False)
    full = (i for i, cells in enumerate(filled) if len(rows[i]) == width and 2 * len(cells) > width)
    position = next(full, below_titles)
    return start(0, position, rows[position])


def refuse_two_rows(rows: Sequence[Sequence[str]], start: Start, request: Request, origin: str) -> None:
    """Raise if a required column's name lies beside the header's row, or is spread over both."""
    absent = set(map(match_key, request.required)) - set(map(match_key, start.header))
    for other in (*rows[max(start.first - 2, 0) : max(start.first - 1, 0)], *rows[start.first :][:1]):
        pairs = (pair for cells in zip(start.header, other, strict=False) for pair in (cells, cells[::-1]))
        if absent & {match_key(join.join(pair).strip("_")) for pair in pairs for join in " _"}:
            raise InputError(
                f"{origin}: the header takes two rows. Join them, or pass over both with skip_rows and name "
                "the columns in columns.",
                keys=("skip_rows", "columns"),
            )


@dataclass
class RawTable:
    """A file's header, and its rows in pieces. The notes are complete once the pieces are used up.

    Pieces are text, with a column for each name of the header. `typed` ones may leave out what was not asked
    for. `stated_rows` is the size that a Parquet file declares.
    """

    header: list[str]
    pieces: Iterator[pa.Table]
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    typed: bool = False
    stated_rows: int = 0
