"""Sizes beyond which input is refused. docs/data.md lists them for users."""

from collections.abc import Sequence

from fairness_lib.errors import InputError

# A value or an outcome that fewer people have is neither kept nor sent: it could be one person's.
MIN_PEOPLE_SHOWN = 5
MAX_COLUMNS = 2_000
MAX_GROUPS = 200
MAX_STRATA = 2_000
MAX_CATEGORIES = 10_000
MAX_POLICY_BYTES = 2**20
MAX_LINE_BYTES = 2**20
# A file may unpack to this many times its size, or to the floor if that is more.
MAX_EXPANSION = 200
EXPANSION_FLOOR_BYTES = 2**28
# Of a Parquet file that is read whole. A few megabytes can hold billions of equal cells.
MAX_CELLS = 2 * 10**9
# Beyond either, a run works on a sample, unless its policy sets `max_rows`.
RUN_ROWS, RUN_CELLS = 5_000_000, 120_000_000
# Of the table that a sample is drawn from, since a key and the groups of each row are held.
MAX_SAMPLED_ROWS = 500_000_000
# Of the people in a table of counts that cannot be streamed, each of whom then becomes a row.
MAX_COUNTED = 20_000_000
# Of a file that cannot be read in pieces, such as a workbook.
MAX_WHOLE_BYTES = 2**30
# Of a model fitted elsewhere, unpacked, and of the rows of a scorecard.
MAX_MODEL_BYTES = 2**29
MAX_BINS = 20_000
# For the team's function to answer one batch.
FUNCTION_SECONDS = 600


def refuse_too_many(found: int, columns: Sequence[str], most: int) -> None:
    """Raise if these columns have more than `most` different values to form groups or strata from."""
    if found > most:
        advice = "if a measurement, set cut_at; else merge values with groups"
        if most == MAX_STRATA:
            advice = "if a measurement, cut it with data.bands; else merge values, or audit in parts"
        raise InputError(
            f"{' and '.join(map(repr, columns))}: {found:,} different values, and the limit is {most:,}. "
            f"If this is an id, name another column; {advice}."
        )


DEFAULT_CONSOLE_PORT = 4300
