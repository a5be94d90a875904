"""Reads from a table what a policy says of each person: groups, label and any decision made elsewhere."""

from typing import assert_never

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import AuditRows, joined_units
from fairness_lib.data.splits import id_keys
from fairness_lib.data.tables.grouping import to_groups, to_strata
from fairness_lib.data.tables.headers import Listed
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.values import Scale, distinct, is_among, require_listed, scale_of, to_numbers
from fairness_lib.data.true_groups import draw_groups, read_sample
from fairness_lib.errors import InputError, listing
from fairness_lib.policy.inputs import Attribute, Data, Decisions
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.text import UNKNOWN, match_key, tidy


def strata_names(policy: Policy) -> list[str]:
    return list(dict.fromkeys(name for rule in policy.rule for name in rule.within + rule.given))


def sensitive_columns(policy: Policy) -> list[str]:
    measured = [policy.column_of(name) for name, attribute in policy.sensitive.items() if attribute.measured]
    hints = ((*each.probabilities.values(), each.random_sample) for each in policy.sensitive.values())
    return measured + [column for columns in hints for column in columns if column]


def audit_columns(policy: Policy) -> list[str]:
    """Return the columns that every audit under this policy reads, besides labels and decisions."""
    strata = [name for name in strata_names(policy) if name not in policy.sensitive]
    data = policy.data
    others = filter(None, (data.id, data.cluster, data.weight))
    return [*sensitive_columns(policy), *strata, *data.exclude, *others]


def listed_values(policy: Policy) -> tuple[Listed, ...]:
    """Return each list of a column's values in a policy."""
    data, decisions = policy.data, policy.incumbent
    lists: list[Listed] = [(column, "data.exclude", tuple(own)) for column, own in data.exclude.items()]
    lists += [(data.label, "data.favourable", tuple(data.favourable))] if data.label else []
    lists += [(decisions.column, "decisions.favourable", tuple(decisions.favourable))] if decisions else []
    for name, each in policy.sensitive.items():
        members = [value for group in each.groups.values() for value in group]
        for key, values in (("missing", each.missing), ("real", each.real), ("groups", members)):
            lists.append(
                (each.random_sample or policy.column_of(name), f"sensitive.{name}.{key}", tuple(values))
            )
    return tuple(entry for entry in lists if entry[2])


def id_columns(data: Data) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (data.id, data.row_id))))


def verbatim_columns(data: Data) -> tuple[str, ...]:
    """Return the columns whose values are names, so that "007" must not be read as 7."""
    return tuple(dict.fromkeys(filter(None, (*id_columns(data), data.cluster))))


def read_units(table: Table, data: Data) -> Array | None:
    """Return a code from 0 for each row's independent unit, or None where every row is its own.

    Rows that share an `id` or a `cluster` are one unit, so a person with rows in two clusters joins them.
    """
    if data.cluster and (blank := table[data.cluster].isna()).any():
        raise InputError(
            f"row {blank.idxmax() + 1:,} has no value in {data.cluster!r}, the cluster. Give it one, or "
            f'leave such rows out with exclude = {{ "{data.cluster}" = [""] }}.'
        )
    return joined_units(*(id_keys(table[name]) for name in (data.id, data.cluster) if name))


def require_unique_rows(table: Table, data: Data) -> None:
    """Raise if a `row_id` occurs twice. A repeated row would add evidence without adding a person."""
    if data.row_id and (repeated := table[data.row_id].dropna().duplicated()).any():
        value = table[data.row_id].loc[repeated.idxmax()]
        raise InputError(
            f"row_id {value!r} occurs twice in {data.row_id!r}. For a person with several rows, use id."
        )


def excluded_rows(table: Table, data: Data) -> Array:
    excluded = np.zeros(len(table), bool)
    for column, values in data.exclude.items():
        excluded |= is_among(table[column], values)
    return excluded


def exclusions_met(table: Table, data: Data) -> set[tuple[str, str]]:
    """Return each column and value of `exclude` that some row has."""
    return {
        (column, key)
        for column, values in data.exclude.items()
        for key in set(map(match_key, values)).intersection(map(match_key, distinct(table[column])[1]))
    }


def idle_exclusions(data: Data, met: set[tuple[str, str]]) -> list[str]:
    """Return notes on values of `exclude` that no row has. A misspelt one lets its rows count."""
    return [
        f"exclude lists {listing(idle)} for {column!r}, which no row has."
        for column, values in data.exclude.items()
        if (
            idle := [tidy(value) for value in values if value != "" and (column, match_key(value)) not in met]
        )
    ]


def cut_scales(table: Table, policy: Policy) -> list[Scale]:
    """Return the scale of each column that an audit cuts at a number, for comparing the parts of the data."""
    cut = [(policy.column_of(name), each) for name, each in policy.sensitive.items() if each.cut_at]
    scales = [_known_scale(table[name].rename(name), each) for name, each in cut]
    if (decisions := policy.incumbent) and not decisions.favourable:
        scales.append(scale_of(table[decisions.column].rename(decisions.column)))
    return scales


def _known_scale(column: pd.Series, attribute: Attribute) -> Scale:
    return scale_of(column[~is_among(column, attribute.missing)] if attribute.missing else column)


def read_memberships(table: Table, policy: Policy) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Return each row's chance of being in each group, and the true groups of any random sample.

    What a row's probabilities leave of 1 goes to (unknown). A group that only the sample names has no chance.
    """
    memberships, reported = {}, {}
    for name, attribute in policy.sensitive.items():
        if attribute.probabilities:
            chances = pd.DataFrame(
                {g: to_numbers(table[c]) for g, c in attribute.probabilities.items()}
            ).fillna(0)
            total = chances.sum(axis=1)
            if (chances < 0).any(axis=None) or (total > 1.02).any():
                raise InputError(
                    f"the probabilities of {name!r} must be from 0 to 1, and add up to 1 at most."
                )
            memberships[name] = chances.div(total.clip(lower=1), axis=0).assign(
                **{UNKNOWN: (1 - total).clip(lower=0).round(6)}
            )
            if column := attribute.random_sample:
                reported[name] = told = read_sample(table[column], name, attribute, memberships[name])
                memberships[name] = memberships[name].reindex(columns=told.categories, fill_value=0.0)
    return memberships, pd.DataFrame(reported, pd.RangeIndex(len(table)))


def read_groups(
    table: Table,
    policy: Policy,
    memberships: dict[str, pd.DataFrame],
    keys: Array | None = None,
    reported: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return each row's group under each sensitive attribute.

    With probabilities, training sees one group for each row, `reported` or drawn; audits weigh them all.
    """
    columns = {}
    for name, attribute in policy.sensitive.items():
        if attribute.measured:
            column = table[policy.column_of(name)]
            if attribute.cut_at:
                _known_scale(column, attribute).require_comparable(
                    f"sensitive.{name}.cut_at", attribute.cut_at
                )
            columns[name] = to_groups(column, attribute, table.notes)
        elif name in memberships and keys is not None:
            columns[name] = draw_groups(
                memberships[name], keys, None if reported is None else reported.get(name)
            )
        else:
            columns[name] = pd.Categorical.from_codes(np.zeros(len(table), np.int8), [UNKNOWN])
    return pd.DataFrame(columns, copy=False)


def read_strata(table: Table, policy: Policy, groups: pd.DataFrame) -> pd.DataFrame:
    """Return a categorical column for each name that a rule is `within` or `given`."""
    within = {name for rule in policy.rule for name in rule.within}
    columns = {
        name: groups[name]
        if name in groups
        else to_strata(table[name], table.notes, factor=name not in within)
        for name in strata_names(policy)
    }
    return pd.DataFrame(columns, index=groups.index, copy=False)


def read_labels(table: Table, data: Data, *, whole: bool = True) -> Array:
    """Return the labels: 1 for favourable and 0 for not, or the number itself; NaN where missing.

    With `whole` off the rows are only a part of the data, which may lack a favourable value.
    """
    assert data.label is not None
    column = table[data.label]
    match data.kind:
        case DecisionKind.YES_OR_NO:
            require_listed(data.label, "data.favourable", data.favourable, distinct(column)[1], whole=whole)
            favourable = is_among(column, data.favourable)
            if whole:
                table.notes += other_labels(column[~favourable])
            return np.where(column.isna(), np.float32("nan"), favourable)
        case DecisionKind.NUMERIC:
            return to_numbers(column)
        case _:
            assert_never(data.kind)


def other_labels(unfavourable: pd.Series) -> list[str]:
    """Return a note if several values count as unfavourable, so that a stray "pending" is seen."""
    values = {match_key(value).rstrip("."): tidy(value) for value in distinct(unfavourable)[1][:1000]}
    if len(values) < 2:
        return []
    return [
        f"In {unfavourable.name!r}, all of {listing(sorted(values.values()))} count as unfavourable. "
        "List under missing any that means no label."
    ]


def read_decisions(table: Table, decisions: Decisions, *, whole: bool = True) -> Array:
    """Return the decisions made elsewhere: 1 for favourable, or the prediction itself; NaN where missing."""
    column = table[decisions.column]
    if decisions.favourable:
        require_listed(
            decisions.column, "decisions.favourable", decisions.favourable, distinct(column)[1], whole=whole
        )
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


def read_weights(table: Table, data: Data) -> Array | None:
    if data.weight is None:
        return None
    weights = to_numbers(table[data.weight])
    if not (weights > 0).all():
        row = table.frame.index[np.argmin(weights > 0)] + 1
        raise InputError(f"column {data.weight!r} must hold weights above zero, and row {row:,} does not.")
    return weights / weights.mean()


def rows_of(
    table: Table, policy: Policy, outcomes: Array, labels: Array | None, scores: Array | None
) -> AuditRows:
    """Return a table's rows as an audit needs them, with these outcomes, labels and scores."""
    memberships, reported = read_memberships(table, policy)
    groups = read_groups(table, policy, memberships)
    return AuditRows(
        outcomes=outcomes.astype(
            policy.kind.pick(yes_or_no=np.dtype(bool), numeric=outcomes.dtype), copy=False
        ),
        groups=groups,
        labels=labels,
        strata=read_strata(table, policy, groups),
        scores=scores,
        weights=read_weights(table, policy.data),
        clusters=read_units(table, policy.data),
        memberships=memberships,
        better=policy.data.better,
        reported=reported if reported.shape[1] else None,
    )
