"""Sizes beyond which input is refused. docs/data.md lists them for users."""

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
# A workbook cannot be streamed, so it is read whole.
MAX_WORKBOOK_BYTES = 2**30
