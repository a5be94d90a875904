"""Audits decisions made elsewhere, counting a file piece by piece where the rules allow it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, Document
from fairness_lib.audit.engine import audit_tallies, count_all, require_named_groups
from fairness_lib.audit.neighbours import nearest_neighbours
from fairness_lib.audit.rows import AuditRows
from fairness_lib.data import people
from fairness_lib.data.features import type_features
from fairness_lib.data.formats import parquet_header
from fairness_lib.data.headers import Request
from fairness_lib.data.reading import Table, naming, origin_of, read_header, read_table, stream_table
from fairness_lib.data.sources import PARQUET, Snapshot, SourceFile
from fairness_lib.data.splits import id_keys
from fairness_lib.data.values import distinct, require_listed, to_names, to_numbers
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import Decisions
from fairness_lib.policy.schema import Policy
from fairness_lib.text import count

Part = tuple[SourceFile, Sequence[int] | None]
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
ROW_GROUPS_A_PART = 8


def audit_files(policy: Policy, snapshot: Snapshot, mapper: Mapper = map) -> Document:
    """`mapper` may count the parts on other machines."""
    decisions = policy.decisions
    if decisions is None:
        raise InputError(
            "the policy has no [decisions] table. Name there the column of decisions or scores to judge."
        )
    with naming(origin_of(snapshot.files)):
        read = _counted if _can_stream(policy, decisions) else _whole
        rows, excluded, notes = read(policy, decisions, snapshot, mapper)
        if not len(rows):
            raise InputError("data.exclude leaves no row to judge.")
        tallies = count_all(rows, policy.rule)
        require_named_groups(tallies, policy.rule)
        document = audit_tallies(tallies, policy.rule, policy.gate.standard(), rows=rows)
    notes = [
        *notes,
        *snapshot.notes,
        *([f"{count(excluded, 'row')} left out: listed in exclude."] if excluded else []),
    ]
    if rows.labels is not None and (missing := np.isnan(rows.labels)).any():
        unlabelled = int(missing.sum() if rows.repeats is None else rows.repeats[missing].sum())
        notes.append(f"{count(unlabelled, 'row')} with no label: counted in selection rates only.")
    return document | {"name": policy.name, "excluded": excluded, "notes": list(dict.fromkeys(notes))}


def rows_of(
    table: Table, policy: Policy, outcomes: Array, labels: Array | None, scores: Array | None
) -> AuditRows:
    memberships = people.read_memberships(table, policy)
    groups = people.read_groups(table, policy, memberships)
    person = None if policy.data.id is None else pd.factorize(id_keys(table[policy.data.id]))[0]
    return AuditRows(
        outcomes=outcomes if policy.regression else outcomes.astype(bool),
        groups=groups,
        labels=labels,
        strata=people.read_strata(table, policy, groups),
        scores=scores,
        weights=people.read_weights(table, policy.data),
        clusters=None if person is None or person.max(initial=-1) + 1 == len(person) else person,
        memberships=memberships,
        better=policy.data.better,
    )


def _can_stream(policy: Policy, decisions: Decisions) -> bool:
    plain_rows = not (
        policy.data.id or policy.data.weight or any(a.probabilities for a in policy.sensitive.values())
    )
    return (
        plain_rows
        and decisions.favourable_from != "median"
        and all(r.rates and not r.given for r in policy.rule)
    )


def _request(policy: Policy, decisions: Decisions, *more: str) -> Request:
    named = (decisions.column, policy.data.label, *people.audit_columns(policy), *more)
    return Request(tuple(dict.fromkeys(filter(None, named))), verbatim=people.id_columns(policy.data))


def _read_rows(table: Table, policy: Policy, decisions: Decisions, *, whole: bool) -> tuple[Table, AuditRows]:
    if policy.data.exclude:
        table = table.take(~people.excluded_rows(table, policy.data))
    outcomes = people.read_decisions(table, decisions, whole=whole)
    if (undecided := np.isnan(outcomes)).any():
        raise InputError(
            f"row {table.frame.index[undecided.argmax()] + 1:,} has no value in {decisions.column!r}. "
            f'To leave such rows out, and count them, set exclude = {{ "{decisions.column}" = [""] }}.'
        )
    labels = people.read_labels(table, policy.data, whole=whole) if policy.data.label else None
    return table, rows_of(table, policy, outcomes, labels, None)


def _whole(
    policy: Policy, decisions: Decisions, snapshot: Snapshot, _: Mapper
) -> tuple[AuditRows, int, list[str]]:
    metrics = {rule.metric for rule in policy.rule}
    features = (policy.data.features or ()) if "individual" in metrics else ()
    score = decisions.score or decisions.column
    everyone = read_table(snapshot.files, policy.data, _request(policy, decisions, score, *features))
    table, rows = _read_rows(everyone, policy, decisions, whole=True)
    if "calibration" in metrics:
        scores = to_numbers(table[score])
        rows = replace(rows, scores=1 - scores if decisions.favourable_below is not None else scores)
    if features:
        typed, _dates = type_features(table, features, policy.data.categorical, policy.data.date_format)
        rows = replace(rows, neighbours=nearest_neighbours(typed))
    return rows, len(everyone) - len(table), table.notes


@dataclass
class _Counts:
    """Distinct rows and how often each occurs. Columns are groups, strata, decision and label, by position."""

    rows: pd.DataFrame
    seen: dict[str, set[object]]
    excluded: int
    notes: list[str]


def count_part(policy: Policy, part: Part) -> _Counts:
    decisions = policy.decisions
    assert decisions is not None
    listed = [name for name in (decisions.favourable and decisions.column, policy.data.label) if name]
    counts = _Counts(pd.DataFrame(), {name: set() for name in listed}, 0, [])
    for piece in stream_table(part[0], policy.data, _request(policy, decisions), counts.notes, part[1]):
        table, rows = _read_rows(piece, policy, decisions, whole=False)
        assert rows.strata is not None
        columns = [
            *(column for frame in (rows.groups, rows.strata) for _, column in frame.items()),
            rows.cells(),
        ]
        sizes = (
            pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns))), observed=True).size()
        )
        counts.rows = _added([counts.rows, sizes.reset_index(name="rows")])
        counts.excluded += len(piece) - len(table)
        counts.notes += table.notes
        for name in listed:
            if len(counts.seen[name]) < 1000:
                counts.seen[name].update(distinct(table[name])[1][:1000])
    return counts


def _added(tables: list[pd.DataFrame]) -> pd.DataFrame:
    joined = pd.concat([table for table in tables if table.shape[1]] or tables)
    keys = [name for name in joined if name != "rows"]
    return joined.groupby(keys, observed=True, as_index=False)["rows"].sum() if keys else joined


def _parts(file: SourceFile, policy: Policy, request: Request) -> list[Part]:
    request.select(read_header(file, policy.data, request), file.name)
    total = parquet_header(file)[1] if file.suffix in PARQUET else 0
    if total <= ROW_GROUPS_A_PART:
        return [(file, None)]
    return [
        (file, range(start, min(start + ROW_GROUPS_A_PART, total)))
        for start in range(0, total, ROW_GROUPS_A_PART)
    ]


def _counted(
    policy: Policy, decisions: Decisions, snapshot: Snapshot, mapper: Mapper
) -> tuple[AuditRows, int, list[str]]:
    parts = [part for file in snapshot.files for part in _parts(file, policy, _request(policy, decisions))]
    counts = list(mapper(partial(count_part, policy), parts))
    snapshot.require_unchanged()
    listed = [(decisions.column, "decisions.favourable", decisions.favourable)]
    for column, key, values in [
        *listed,
        (policy.data.label or "", "data.favourable", policy.data.favourable),
    ]:
        if values:
            require_listed(column, key, values, set().union(*(part.seen[column] for part in counts)))
    table, notes = _added([part.rows for part in counts]), [note for part in counts for note in part.notes]
    if not len(table):
        raise InputError("there is no row to judge.")
    repeats, cells = table.pop("rows").to_numpy(), table.iloc[:, -1].to_numpy()
    names = [*policy.sensitive, *people.strata_names(policy)]
    merged = [(name, to_names(table[i].rename(name), notes, repeats)) for i, name in enumerate(names)]
    rows = AuditRows(
        outcomes=cells % 2 == 1,
        groups=pd.DataFrame(dict(merged[: len(policy.sensitive)])),
        labels=np.where(cells < 4, cells // 2, np.nan) if policy.data.label else None,
        strata=pd.DataFrame(dict(merged[len(policy.sensitive) :])),
        repeats=repeats,
    )
    return rows, sum(part.excluded for part in counts), notes
