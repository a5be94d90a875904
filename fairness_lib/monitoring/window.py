"""Reads a window of new rows, with any labels that came later, and lets the model decide on it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.neighbours import nearest_neighbours
from fairness_lib.audit.rows import AuditRows, joined_units
from fairness_lib.data.columns import (
    audit_columns,
    excluded_rows,
    listed_values,
    require_unique_rows,
    rows_of,
    verbatim_columns,
)
from fairness_lib.data.ingest import with_stand_in_ids
from fairness_lib.data.repeated_people import people_in
from fairness_lib.data.sensitive_codes import outside_bands, take_census, unexplained_codes
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import Table, join_tables, naming, read_table
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.errors import InputError
from fairness_lib.models.serving.input_format import Stated, spelling_of
from fairness_lib.models.serving.input_reader import InputReader
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.models.serving.unusual_values import UnusualValues
from fairness_lib.monitoring.copies import copied_rows
from fairness_lib.monitoring.labels import LateLabels, as_labels, label_column
from fairness_lib.monitoring.pool import RowKeys
from fairness_lib.monitoring.row_keys import row_keys
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.inputs import Data
from fairness_lib.policy.schema import Policy
from fairness_lib.text import count, match_key


@dataclass(frozen=True)
class WindowRows:
    """A window's rows for an audit, notes on how they were read, and its late labels for `LateLabels`.

    `matrix` holds the features as the model read them.
    """

    rows: AuditRows
    notes: list[str]
    late_labels: pd.DataFrame | None
    keys: RowKeys
    matrix: Array


def read_window(
    model: PublishedModel,
    policy: Policy,
    files: Sequence[SourceFile],
    late: LateLabels,
    stated: Stated,
    label_values: Sequence[str] | None,
) -> WindowRows:
    """Read new rows and let the model decide. `label_values` are the spellings that training saw."""
    data, notes = policy.data, list[str]()
    # What excludes a row from training, such as how a stay ended, may not be known yet.
    needed = audit_columns(policy.model_copy(update={"data": data.model_copy(update={"exclude": {}})}))
    request = model.request(
        (*needed, *late.columns(data)),
        (*filter(None, [data.label, data.row_id]), *data.exclude),
        (*verbatim_columns(data), *late.columns(data)),
    )
    request = replace(request, listed=listed_values(policy))
    trained = data.model_copy(update={"missing": model.data.missing + data.missing})
    table = join_tables([_read(model, file, trained, stated, request, notes) for file in files])
    with naming(table.origin):
        if not len(table):
            raise InputError("data.exclude leaves no row to judge.")
        matrix, groups = model.decider.coded(table)
        (unusual := UnusualValues(model.usual)).add(matrix)
        table = with_stand_in_ids(policy, table, model.schema.decode(matrix), np.ones(len(table), bool))
        codes = unexplained_codes(take_census(table, policy), policy)
        rows = _decided(model, outside_bands(policy, codes), table, matrix, groups)
        rows = replace(rows, unknown_codes=codes)
    column, kept = label_column(table, data, late, stated, label_values)
    with naming(table.origin):
        if data.row_id and data.row_id in table:
            require_unique_rows(table, data)
        labels = None if column is None else as_labels(column, data, label_values, table.notes)
    asked = table.frame[list(request.select(list(table.frame), table.origin))]
    rows = _with_copies_joined(replace(rows, labels=labels), replace(table, frame=asked), data)
    if people := people_in(table, policy, rows.outcomes):
        rows = replace(rows, clusters=joined_units(rows.clusters, people.keys))
        notes.append(f"{people.sentence} Each counts as one person.")
    with naming(table.origin):
        keys = row_keys(table, data, model.schema, matrix, rows.groups, people)
    return WindowRows(rows, list(dict.fromkeys(notes + table.notes + unusual.notes())), kept, keys, matrix)


def _read(
    model: PublishedModel, file: SourceFile, data: Data, stated: Stated, request: Request, notes: list[str]
) -> Table:
    """Read one file through the model's schema. With no id, any other column may name the person."""
    spelling, table = spelling_of(file, data, stated, request, model.schema, notes), None
    if not data.id:
        # The audit does not need those columns, so a fault in one of them must not stop it.
        with suppress(InputError):
            table = read_table([file], spelling, replace(request, others=True))
    table = read_table([file], spelling, request) if table is None else table
    with naming(file.name):
        table = (reader := InputReader(model.schema, spelling)).typed(_without_excluded(table, data))
    notes += reader.notes()
    return table


def _with_copies_joined(rows: AuditRows, table: Table, data: Data) -> AuditRows:
    """Count a row's copies as one piece of evidence.

    They stay in the rates: if they are different people after all, dropping them could hide a gap.
    """
    aside = set(map(match_key, filter(None, (data.label, data.row_id))))
    columns = table.frame[[name for name in table.frame if match_key(name) not in aside]]
    numbered = data.row_id is not None and data.row_id in table
    if (codes := copied_rows(columns, rows.labels, numbered=numbered)) is None:
        return rows
    sizes = np.bincount(codes)
    table.notes.append(
        f"Copies: {count(len(codes) - len(sizes), 'row')} only repeat another, and one comes "
        f"{sizes.max():,} times. They count in the rates, but as no further evidence. Remove any sent twice."
    )
    return replace(rows, clusters=joined_units(rows.clusters, codes))


def _without_excluded(table: Table, data: Data) -> Table:
    """Leave out what the policy excludes, but no row for want of a label: the model decided on it too."""
    present = {
        name: tuple(each for each in values if each != "" or match_key(name) != match_key(data.label))
        for name, values in data.exclude.items()
        if name in table
    }
    table.notes += [
        f"No column {name!r}, so exclude was not applied to it."
        for name in data.exclude
        if name not in present
    ]
    excluded = excluded_rows(table, data.model_copy(update={"exclude": present}))
    if not excluded.any():
        return table
    table.notes.append(f"{count(int(excluded.sum()), 'row')} left out: listed in exclude.")
    return table.take(~excluded)


def _decided(model: PublishedModel, policy: Policy, table: Table, matrix: Array, groups: Array) -> AuditRows:
    decider = model.decider
    answers = decider.answers(matrix, groups)
    if "fallback" in answers and (unlisted := int(answers["fallback"].sum())):
        table.notes.append(
            f"{count(unlisted, 'row')} of a group with no cut-off of its own met the fallback."
        )
    match decider.kind:
        case DecisionKind.YES_OR_NO:
            rows = rows_of(table, policy, answers["favourable"], None, answers["score"])
        case DecisionKind.NUMERIC:
            return rows_of(table, policy, answers["prediction"], None, None)
        case _:
            assert_never(decider.kind)
    if not any(rule.info.needs_features for rule in policy.rule):
        return rows
    return replace(
        rows, neighbours=nearest_neighbours(model.schema.decode(matrix)), flips=decider.flips(table)
    )
