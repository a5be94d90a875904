"""Draws the sample of people on which a run works, where its table is too large to hold.

A person is drawn by their hashed key, so the order of the rows changes nothing. Small groups are drawn more
densely, and weights then give every group the share that it has in the whole table. So a group that would be
judged there is judged here.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.columns import audit_columns, excluded_rows, left_out_by_group, verbatim_columns
from fairness_lib.data.identity import cell_sums, hash_names, told_apart, uniform
from fairness_lib.data.sensitive import read_groups, read_strata, strata_names
from fairness_lib.data.splits import exclusions_of
from fairness_lib.data.tables.dates import to_days
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import Table, join_tables, naming, origin_of, stream_table
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.values import whole_ids
from fairness_lib.errors import InputError
from fairness_lib.limits import MAX_SAMPLED_ROWS
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import LeftOut

# The people whom a group keeps, if it has as many. Where groups are many it is fewer, down to the second.
GROUP_PEOPLE, FEWEST_GROUP_PEOPLE = 5_000, 20


@dataclass(frozen=True)
class Sample:
    """The positions of the rows drawn, and their weights, which are about 1 outside small groups."""

    rows: Array
    weights: Array
    one_in: int
    # Of the whole table.
    read: int
    left_out: list[LeftOut]


def draw_sample(policy: Policy, files: Sequence[SourceFile], request: Request, most: int) -> Sample:
    """Draw one person in 2, 4, 8 or more, so that about `most` rows remain at most."""
    data = policy.data
    draws, table = _scan(policy, files, request)
    one_in = 1 << ((len(table) - 1) // most).bit_length()
    with naming(table.origin):
        listed = excluded_rows(table, data)
        left_out = left_out_by_group(table, policy, listed)
        days = to_days(table[data.time], data.date_format) if data.time and data.window else None
        usable = exclusions_of(data, listed, days).kept
        if days is not None and usable.any():
            # The window is measured from the newest row, so one person of that day is always drawn.
            draws[draws == draws[usable & (days == days[usable].max())].min()] = 0
        table = table if usable.all() else table.take(usable)
        groups = read_groups(table, policy)
        columns = pd.DataFrame({**groups, **read_strata(table, policy, groups)}, copy=False)
    withins = dict.fromkeys([(), *(rule.within for rule in policy.rule)])
    bys = [*((name,) for name in groups), tuple(groups)]
    layouts = [list(dict.fromkeys((*by, *within))) for within in withins for by in bys]
    grouped = columns.groupby(sorted(set().union(*layouts)), observed=True)
    sizes = grouped.size()
    # A cell is one combination of groups and strata. One more holds the rows that the policy leaves out.
    cells = np.full(len(usable), len(sizes), np.int32)
    cells[usable] = grouped.ngroup()

    chances = np.full(len(sizes) + 1, 1 / one_in)
    while True:
        drawn = draws < chances[cells]
        people = pd.DataFrame({"cell": cells[drawn], "person": draws[drawn]}).drop_duplicates()
        found = pd.Series(np.bincount(people["cell"], minlength=len(chances))[:-1], sizes.index)
        thin = np.any([_thin(found, layout, most) for layout in layouts], 0) & (chances[:-1] < 1)
        if not thin.any():
            break
        chances[:-1][thin] *= 2

    # A person who is drawn for one of their rows brings the others.
    rows = np.flatnonzero(drawn | pd.Index(draws).isin(draws[drawn & (draws >= 1 / one_in)]))
    own = cells[rows]
    weights = 1 / pd.Series(chances[own]).groupby(draws[rows]).transform("max").to_numpy()
    weights *= np.bincount(cells)[own] / np.bincount(own, weights)[own] / one_in
    return Sample(rows, weights, one_in, len(draws), left_out)


def _thin(people: pd.Series, layout: list[str], most: int) -> Array:
    """Return a mask of the cells in a group of this layout that has too few of these people."""
    groups = people.groupby(level=layout, observed=True)
    enough = np.clip(most // (8 * groups.ngroups or 1), FEWEST_GROUP_PEOPLE, GROUP_PEOPLE)
    return groups.transform("sum").to_numpy() < enough


def _scan(policy: Policy, files: Sequence[SourceFile], request: Request) -> tuple[Array, Table]:
    """Return a number from 0 to 1 for each row's person, and the columns that say which group it is in.

    A row with no id is known by all its cells, so that rows which share a key could change places.
    """
    data, keys, nameless, parts, rows = policy.data, [], [], [], 0
    named = data.id or data.row_id
    kept = {*audit_columns(policy)} - {*verbatim_columns(data), data.weight}
    kept |= {*data.exclude, *strata_names(policy)}
    kept |= {data.time} if data.time and data.window else set()
    for piece in (piece for file in files for piece in stream_table(file, data, request, [])):
        if (rows := rows + len(piece)) > MAX_SAMPLED_ROWS:
            raise InputError(
                f"{piece.origin}: over {MAX_SAMPLED_ROWS:,} rows, which is the limit. Use fewer."
            )
        own = hash_names(whole_ids(piece[named])) if named and named in piece else np.zeros(len(piece), "u8")
        nameless.append(blank := own == 0)
        own[blank] = cell_sums(piece.frame[blank])
        keys.append(own)
        columns = {name: piece[name] for name in kept if name in piece}
        parts.append(Table(pd.DataFrame(columns, piece.frame.index), piece.origin))
    every, blank = np.concatenate(keys), np.concatenate(nameless)
    keys.clear()
    every[blank] = told_apart(every[blank])
    table = join_tables(parts)
    # Estimated groups may leave no column to count the rows by.
    return uniform(every, 7), Table(table.frame.reindex(range(rows)), origin_of(files))
