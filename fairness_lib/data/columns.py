"""Reads the columns to which a policy gives a job: label, ids, weight, time and decisions made elsewhere."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import AuditRows, joined_units
from fairness_lib.data.identity import id_keys
from fairness_lib.data.sensitive import known_scale, read_groups, read_memberships, read_strata, strata_names
from fairness_lib.data.tables.dates import looks_like_dates, to_days
from fairness_lib.data.tables.grouping import to_groups, trait_named
from fairness_lib.data.tables.headers import Listed
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.values import (
    TEXT,
    Scale,
    distinct,
    is_among,
    require_listed,
    scale_of,
    spread,
    to_numbers,
    whole_ids,
)
from fairness_lib.errors import InputError, listing
from fairness_lib.limits import MAX_COUNTED
from fairness_lib.policy.inputs import Data, Decisions
from fairness_lib.policy.metrics import ROUNDING, DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import Value
from fairness_lib.records.data import LeftOut, UnlabelledShares
from fairness_lib.statements import Text, statement
from fairness_lib.text import UNKNOWN, match_key, tidy

# Outcomes are taken to be in up to this quantile of the labelled rows' times. A few always come early.
SETTLED = 0.95

# Dates of birth spread wider than this, in days.
LONGEST_SPAN = 20 * 365


def sensitive_columns(policy: Policy) -> list[str]:
    measured = [policy.column_of(name) for name, attribute in policy.sensitive.items() if attribute.measured]
    hints = ((*each.probabilities.values(), each.random_sample) for each in policy.sensitive.values())
    return measured + [column for columns in hints for column in columns if column]


def audit_columns(policy: Policy) -> list[str]:
    """Return the columns that every audit under this policy reads, besides labels and decisions."""
    strata = [name for name in strata_names(policy) if name not in policy.sensitive]
    data = policy.data
    others = [name for name in (data.id, *data.links.values(), data.weight, data.count) if name]
    return [*sensitive_columns(policy), *strata, *data.exclude, *others]


def listed_values(policy: Policy) -> tuple[Listed, ...]:
    """Return each list of a column's values in a policy."""
    data, decisions = policy.data, policy.incumbent
    lists: list[Listed] = [(column, "data.exclude", tuple(own)) for column, own in data.exclude.items()]
    lists += [(column, "model.refuse", tuple(own)) for column, own in policy.model.refuse.items()]
    lists += [(data.label, "data.favourable", tuple(data.favourable))] if data.label else []
    lists += listed_decisions(decisions) if decisions else []
    for name, each in policy.sensitive.items():
        members = [value for group in each.groups.values() for value in group]
        column = each.random_sample or policy.column_of(name)
        for key, values in (("missing", each.missing), ("real", each.real), ("groups", members)):
            lists.append((column, f"sensitive.{name}.{key}", tuple(values)))
    return tuple(entry for entry in lists if entry[2])


def listed_decisions(decisions: Decisions) -> list[Listed]:
    keys = [key for key in ("favourable", "levels") if getattr(decisions, key)]
    return [(name, f"decisions.{key}", getattr(decisions, key)) for name in decisions.columns for key in keys]


def id_columns(data: Data) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in (data.id, data.row_id) if name))


def verbatim_columns(data: Data) -> tuple[str, ...]:
    """Return the columns whose values are names, so that "007" must not be read as 7."""
    return tuple(dict.fromkeys(filter(None, (*id_columns(data), *data.links.values()))))


def read_units(table: Table, data: Data) -> Array | None:
    """Return a code from 0 for each row's independent unit, or None where every row is its own.

    Rows that share an `id`, `cluster` or `pair` are one unit, so a person in two clusters joins them.
    """
    ids = [id_keys(table[data.id])] if data.id else []
    return joined_units(*ids, *(read_sets(table, name, key) for key, name in data.links.items()))


def read_sets(table: Table, column: str | None, key: str) -> Array | None:
    """Return a code from 0 for each row's cluster, pair or pool, if the policy has a column for that key."""
    if column and (blank := table[column].isna()).any():
        raise InputError(
            f"row {blank.idxmax() + 1:,} has no value in {column!r}, the {key}. Give it one, or "
            f'leave such rows out with exclude = {{ "{column}" = [""] }}.'
        )
    return pd.factorize(id_keys(table[column]))[0] if column else None


def require_unique_rows(table: Table, data: Data) -> None:
    """Raise if a `row_id` occurs twice. A repeated row would add evidence without adding a person."""
    if data.row_id and (repeated := whole_ids(table[data.row_id]).dropna().duplicated()).any():
        raise repeated_row(table[data.row_id].loc[repeated.idxmax()], data)


def repeated_row(value: str, data: Data) -> InputError:
    return InputError(
        f"row_id {value!r} occurs twice in {data.row_id!r}. For a person with several rows, use id."
    )


def excluded_rows(table: Table, data: Data) -> Array:
    excluded = np.zeros(len(table), bool)
    for column, values in data.exclude.items():
        excluded |= is_among(table[column], values)
    return excluded


def left_out_by_group(table: Table, policy: Policy, listed: Array) -> list[LeftOut]:
    """Count each measured group's rows, and the `listed` among them, whose group need not be readable."""
    if not policy.data.exclude:
        return []
    found: list[LeftOut] = []
    rows = 1 if table.repeats is None else table.repeats
    counts = pd.DataFrame({"rows": rows, "listed": listed * rows})
    for name, attribute in policy.sensitive.items():
        if attribute.measured:
            column = table[policy.column_of(name)]
            if attribute.cut_at and column.dtype == "category":
                column = pd.to_numeric(column.astype(TEXT).str.rstrip("% "), errors="coerce")
            groups = to_groups(column, attribute, None, table.repeats, lenient=True)
            sums = counts.groupby(groups, observed=True).sum()
            found += [(name, str(group), int(rows), int(out)) for group, rows, out in sums.itertuples()]
    return [each for each in found if each[1] != UNKNOWN]


def require_refused(table: Table, policy: Policy) -> None:
    """Raise if a column of `refuse` has none of its listed values. A misspelt list would refuse nobody."""
    for name, listed in policy.model.refuse.items():
        present = distinct(table[name])[1]
        require_listed(name, "model.refuse", listed, present, whole=False)
        if not is_among(table[name], listed).any() and "" not in listed:
            require_listed(name, "model.refuse", listed, present)


def exclusions_met(table: Table, data: Data) -> set[tuple[str, str]]:
    """Return each column and value of `exclude` that some row has."""
    return {
        (column, key)
        for column, values in data.exclude.items()
        for key in set(map(match_key, values)).intersection(map(match_key, distinct(table[column])[1]))
    }


def idle_exclusions(data: Data, met: set[tuple[str, str]]) -> list[Text]:
    """Return notes on values of `exclude` that no row has. A misspelt one lets its rows count."""
    notes: list[Text] = []
    for column, values in data.exclude.items():
        if idle := [tidy(value) for value in values if value != "" and (column, match_key(value)) not in met]:
            notes.append(statement("idle_exclusion", column=column, values=idle))
    return notes


def cut_scales(table: Table, policy: Policy) -> list[Scale]:
    """Return the scale of each column that an audit cuts at a number, for comparing the parts of the data."""
    cut = [(policy.column_of(name), each) for name, each in policy.sensitive.items() if each.cut_at]
    scales = [known_scale(table[name].rename(name), each) for name, each in cut]
    if (decisions := policy.incumbent) and decisions.is_numeric:
        scales += [scale_of(table[name].rename(name)) for name in decisions.columns]
    return scales


def read_labels(table: Table, data: Data, *, whole: bool = True) -> Array:
    """Return the labels: 1 for favourable and 0 for not, or the number itself; NaN where missing.

    With `whole` off the rows are only a part of the data, which may lack a favourable value.
    """
    if data.label is None:
        return np.full(len(table), np.nan, np.float32)
    column = table[data.label]
    if data.kind is DecisionKind.NUMERIC:
        return to_numbers(column)
    require_listed(data.label, "data.favourable", data.favourable, distinct(column)[1], whole=whole)
    favourable = is_among(column, data.favourable)
    if whole:
        table.notes += other_labels(column[~favourable])
    return np.where(column.isna(), np.float32("nan"), favourable)


def other_labels(unfavourable: pd.Series) -> list[Text]:
    """Return a note if several values count as unfavourable, so that a stray "pending" is seen."""
    values = {match_key(value).rstrip("."): tidy(value) for value in distinct(unfavourable)[1][:1000]}
    if len(values) < 2:
        return []
    return [statement("several_unfavourable", column=unfavourable.name, values=sorted(values.values()))]


def read_decisions(table: Table, decisions: Decisions, *, whole: bool = True) -> Array:
    """Return the decisions made elsewhere: 1 for favourable, or the prediction itself; NaN where missing."""
    reached = read_reached(table, decisions, whole=whole)
    return reached // decisions.steps[-1].end if decisions.steps else reached


def read_reached(table: Table, decisions: Decisions, *, whole: bool = True) -> Array:
    """As `read_decisions`, but with levels or stages it returns how far each row got."""
    columns = [table[name] for name in decisions.columns]
    if decisions.levels:
        return level_numbers(columns[0], decisions.levels, "decisions.levels")
    if decisions.top:
        return _top_of_each_pool(table, decisions, "min")
    if decisions.favourable:
        present = [value for column in columns for value in distinct(column)[1]]
        names = " or ".join(decisions.columns)
        require_listed(names, "decisions.favourable", decisions.favourable, present, whole=whole)
    passed = [_read_column(column, decisions) for column in columns]
    if not decisions.stages:
        return passed[0]
    return stages_passed(pd.DataFrame(dict(zip(decisions.stages, passed, strict=True)), table.frame.index))


def as_decided(rows: AuditRows, table: Table, decisions: Decisions, reached: Array) -> AuditRows:
    """Return the rows with the steps and pools of these decisions, and which of them are guesses."""
    pools, undecided = read_sets(table, decisions.pool, "pool"), _undecided(table, decisions, reached)
    rows = replace(rows, pools=pools, undecided=undecided)
    return rows.stepped(decisions.steps, reached) if decisions.steps else rows


def _undecided(table: Table, decisions: Decisions, reached: Array) -> Array | None:
    """Return which rows tie for a pool's last place, or are blank at the stage where they stopped."""
    if decisions.top:
        if (tied := reached > _top_of_each_pool(table, decisions, "max")).any():
            table.notes.append(statement("ties_at_the_top", rows=tied.sum()))
        return tied
    blank = {name: table[name].isna().to_numpy() & (reached == i) for i, name in enumerate(decisions.stages)}
    table.notes += [statement("blank_at_a_stage", column=name) for name, own in blank.items() if own.any()]
    return np.any([*blank.values()], 0) if blank else None


def _top_of_each_pool(table: Table, decisions: Decisions, ties: Literal["min", "max"]) -> Array:
    """Select the highest of each pool, where those who tie share that rank. A share is rounded up."""
    scores, top = pd.Series(to_numbers(table[decisions.column])), decisions.top or 0
    pools = scores.groupby(read_sets(table, decisions.pool, "pool"))
    places = top if top >= 1 else np.ceil(top * pools.transform("count") - ROUNDING)
    return np.where(scores.isna(), np.nan, pools.rank(ties, ascending=False) <= places)


def level_numbers(column: pd.Series, levels: Sequence[Value], key: str) -> Array:
    """Return each row's place among the levels, or NaN for a blank. Any other value is refused."""
    (codes, values), places = distinct(column), {match_key(name): i for i, name in enumerate(levels)}
    if others := [tidy(value) for value in values if match_key(value) not in places]:
        raise InputError(f"{column.name!r} holds {listing(others)}, which {key} does not list.", keys=[key])
    return spread(np.array([places[match_key(value)] for value in values], float), codes, np.nan)


def stages_passed(passed: pd.DataFrame) -> Array:
    """Return how many stages each row passed, from 1 for a pass in each. It is NaN if the first is blank."""
    flags = (passed == 1).to_numpy()
    in_a_row = np.logical_and.accumulate(flags, axis=1)
    if (skipped := flags & ~in_a_row).any():
        row, stage = np.argwhere(skipped)[0]
        raise InputError(
            f"row {passed.index[row] + 1:,} passed {passed.columns[stage]!r}, and not "
            f"{passed.columns[in_a_row[row].sum()]!r} before it. If they skipped that, mark it as passed."
        )
    return np.where(passed.iloc[:, 0].isna(), np.nan, in_a_row.sum(1))


def read_counts(column: pd.Series) -> Array:
    """Return how many people each row of a table of counts stands for."""
    counts = to_numbers(column)
    if not (sound := (counts >= 0) & (counts % 1 == 0) & (counts < 2**40)).all():
        row = column.index[sound.argmin()] + 1
        raise InputError(f"{column.name!r} must hold whole numbers of people, and row {row:,} does not.")
    return counts.astype(np.int64)


def each_person(counts: Array) -> Array:
    """Return the position of a row for each person whom it stands for."""
    if counts.sum() > MAX_COUNTED:
        raise InputError(
            f"these counts are of {counts.sum():,} people. Over {MAX_COUNTED:,}, only the rates of a file "
            "can be audited, and only by a policy that lets it be read piece by piece."
        )
    return np.arange(len(counts)).repeat(counts)


def as_people(table: Table, data: Data) -> Table:
    """Return a table of counts with a row for each person, and any other table as it is."""
    if not data.count:
        return table
    frame = table.frame.iloc[each_person(read_counts(table[data.count]))]
    return replace(table, frame=frame.assign(**{str(table[data.count].name): 1}))


def _read_column(column: pd.Series, decisions: Decisions) -> Array:
    if decisions.favourable:
        return np.where(column.isna(), np.float32("nan"), is_among(column, decisions.favourable))
    numbers = to_numbers(column)
    if decisions.favourable_below is not None:
        scale_of(column).require_comparable("decisions.favourable_below", [decisions.favourable_below])
        chosen = numbers < decisions.favourable_below
    elif decisions.favourable_from == "median":
        chosen = numbers > pd.Series(numbers).dropna().median()
    elif decisions.favourable_from is not None:
        scale_of(column).require_comparable("decisions.favourable_from", [decisions.favourable_from])
        chosen = numbers >= decisions.favourable_from
    else:
        return numbers
    return np.where(np.isnan(numbers), np.float32("nan"), chosen)


def read_weights(table: Table, data: Data, *, scaled: bool = True) -> Array | None:
    if data.weight is None:
        return None
    weights = to_numbers(table[data.weight])
    if not (weights > 0).all():
        row = table.frame.index[np.argmin(weights > 0)] + 1
        raise InputError(f"column {data.weight!r} must hold weights above zero, and row {row:,} does not.")
    return weights / weights.mean() if scaled else weights


def rows_of(
    table: Table, policy: Policy, outcomes: Array, labels: Array | None, scores: Array | None
) -> AuditRows:
    """Return a table's rows as an audit needs them, with these outcomes, labels and scores."""
    memberships, reported = read_memberships(table, policy)
    groups = read_groups(table, policy)
    return AuditRows(
        outcomes=outcomes if policy.kind is DecisionKind.NUMERIC else outcomes.astype(bool, copy=False),
        groups=groups,
        labels=labels,
        strata=read_strata(table, policy, groups),
        scores=scores,
        weights=read_weights(table, policy.data),
        clusters=read_units(table, policy.data),
        cases=read_sets(table, policy.data.pair, "pair"),
        memberships=memberships,
        better=policy.data.better,
        reported=reported if reported.shape[1] else None,
    )


def settled(labelled: Array, days: Array | None) -> Array:
    """Return whether each row is old enough to have a label. One with no date may be.

    This tells rows that will never have one, as the refused, from those whose outcome is still to come.
    """
    if days is None or not len(known := days[labelled & ~np.isnan(days)]):
        return np.ones(len(labelled), bool)
    return ~(days > np.quantile(known, SETTLED, method="higher"))


def unlabelled_shares(
    labels: Array, days: Array | None, wanted: Array, usable: Array
) -> UnlabelledShares | None:
    """Return the unlabelled share of the settled rows read, and of those `wanted` by the policy's `exclude`.

    `usable` rows are those that were kept in the end.
    """
    unlabelled = np.isnan(labels)
    old = settled(~unlabelled, days)
    if not (unlabelled & old).any() or not (wanted := wanted & old).any():
        return None
    return {
        "read": float(unlabelled[old].mean()),
        "wanted": float(unlabelled[wanted].mean()),
        "rows": int(wanted.sum()),
        "left_out": int((unlabelled & wanted & ~usable).sum()),
    }


def dates_in(table: Table, date_format: str | None) -> dict[str, Array]:
    """Return the days in each column of dates. One that cannot be read is passed over."""
    days = {}
    for name, column in table.frame.items():
        with suppress(InputError):
            if looks_like_dates(column):
                days[str(name)] = to_days(column, date_format)
    return days


def event_dates(days: Mapping[str, Array]) -> list[str]:
    """Return the columns of days that most rows have, that vary within a generation, and are not of birth."""
    return [
        name
        for name, column in days.items()
        if np.isnan(column).mean() < 0.5 and 0 < np.ptp(np.nanquantile(column, [0.05, 0.95])) < LONGEST_SPAN
        if trait_named(name) != "age"
    ]
