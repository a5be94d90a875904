"""Reads a window of new rows, with any labels that came later, and lets the model decide on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.neighbours import nearest_neighbours
from fairness_lib.audit.rows import AuditRows
from fairness_lib.data.columns import (
    audit_columns,
    excluded_rows,
    id_columns,
    read_labels,
    require_unique_rows,
    rows_of,
)
from fairness_lib.data.features import Schema
from fairness_lib.data.splits import id_keys
from fairness_lib.errors import InputError
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.schema import Policy
from fairness_lib.serving.input_format import Stated, spelling_of
from fairness_lib.serving.published_model import PublishedModel
from fairness_lib.tables.headers import Request
from fairness_lib.tables.reading import Table, naming, origin_of, read_table
from fairness_lib.tables.sources import SourceFile
from fairness_lib.text import count


def read_window(
    model: PublishedModel,
    policy: Policy,
    files: Sequence[SourceFile],
    label_files: Sequence[SourceFile],
    stated: Stated,
) -> tuple[AuditRows, list[str]]:
    """Read new rows and let the model decide. Return them for an audit, with notes on how they were read."""
    data, notes = policy.data, list[str]()
    key = _label_key(policy) if label_files else None
    # What excludes a row from training, such as how a stay ended, may not be known yet.
    needed = audit_columns(policy.model_copy(update={"data": data.model_copy(update={"exclude": {}})}))
    request = model.request(
        (*needed, *filter(None, [key])),
        (*filter(None, [data.label, data.row_id]), *data.exclude),
        id_columns(data),
    )
    trained = data.model_copy(update={"missing": model.data.missing + data.missing})
    spelling = spelling_of(files[0], trained, stated, request, model.decider.schema, notes)
    table = read_table(files, spelling, request)
    with naming(table.origin):
        table = _without_excluded(table, policy)
        labels = read_labels(table, data, whole=False) if data.label and data.label in table else None
        rows = _decided(model, policy, table, spelling)
        keys = _unique_keys(table[key]) if key else None
        if data.row_id and data.row_id in table:
            require_unique_rows(table, data)
    if keys is not None:
        late = _late_labels(policy, label_files, keys, stated, table.notes)
        labels = late if labels is None else np.where(np.isnan(late), labels, late)
    yes_or_no = policy.kind is DecisionKind.YES_OR_NO
    if yes_or_no and labels is not None and np.isfinite(labels).any() and not np.nansum(labels):
        table.notes.append("No label is favourable. Check that they are spelled as in data.favourable.")
    return replace(rows, labels=labels), list(dict.fromkeys(notes + table.notes))


def _without_excluded(table: Table, policy: Policy) -> Table:
    present = {name: values for name, values in policy.data.exclude.items() if name in table}
    table.notes += [
        f"No column {name!r}, so exclude was not applied to it."
        for name in policy.data.exclude
        if name not in present
    ]
    excluded = excluded_rows(table, policy.data.model_copy(update={"exclude": present}))
    if excluded.all():
        raise InputError("data.exclude leaves no row to judge.")
    if not excluded.any():
        return table
    table.notes.append(f"{count(int(excluded.sum()), 'row')} left out: listed in exclude.")
    return table.take(~excluded)


def _decided(model: PublishedModel, policy: Policy, table: Table, spelling: FileFormat) -> AuditRows:
    decider = model.decider
    answers = decider.decide(table, spelling.date_format)
    if "fallback" in answers and (unlisted := int(answers["fallback"].sum())):
        table.notes.append(
            f"{count(unlisted, 'row')} of a group with no cut-off of its own met the fallback."
        )
    match decider.kind:
        case DecisionKind.YES_OR_NO:
            outcomes, scores = answers["favourable"].to_numpy(), answers["score"].to_numpy(float)
        case DecisionKind.NUMERIC:
            return rows_of(table, policy, answers["prediction"].to_numpy(float), None, None)
        case _:
            assert_never(decider.kind)
    rows = rows_of(table, policy, outcomes, None, scores)
    if not any(rule.info.needs_features for rule in policy.rule):
        return rows
    features = decider.schema.decode(decider.schema.encode(table, spelling.date_format))
    return replace(rows, neighbours=nearest_neighbours(features), flips=decider.flips(table))


def _label_key(policy: Policy) -> str:
    if not (key := policy.data.row_id or policy.data.id):
        raise InputError("labels that come later are matched by id. Set data.row_id in the policy.")
    return key


def _unique_keys(ids: pd.Series) -> Array:
    keys = id_keys(ids)
    if (repeated := pd.Index(keys).duplicated()).any():
        raise InputError(
            f"{ids.iloc[repeated.argmax()]!r} occurs twice in {ids.name!r}, so a label cannot be matched "
            "to its row. Set data.row_id to a column that names each row."
        )
    return keys


def _late_labels(
    policy: Policy, files: Sequence[SourceFile], keys: Array, stated: Stated, notes: list[str]
) -> Array:
    """Return each key's label in these files, or NaN. The files may hold labels for other windows too."""
    known = pd.concat([_read_labels(policy, file, stated, notes) for file in files])
    known = known[known["key"].isin(keys)].drop_duplicates(["key", "label"])
    if (disputed := known["key"].duplicated()).any():
        raise InputError(
            f"{origin_of(files)}: {known['id'][disputed].iloc[0]!r} has two different labels. Keep one."
        )
    if known.empty:
        notes.append(f"No id of these rows has a label in {', '.join(file.basename for file in files[:3])}.")
    return known.set_index("key")["label"].reindex(keys).to_numpy(float)


def _read_labels(policy: Policy, file: SourceFile, stated: Stated, notes: list[str]) -> pd.DataFrame:
    data, key = policy.data, _label_key(policy)
    if data.label is None:
        raise InputError("to read labels, set data.label in the policy.")
    request = Request((key, data.label), verbatim=(key,))
    shared = {name: value for name, value in stated.items() if name in ("encoding", "missing")}
    table = read_table([file], spelling_of(file, data, shared, request, Schema(()), notes), request)
    with naming(file.name):
        labels = read_labels(table, data, whole=False)
        found = pd.DataFrame({"id": table[key].astype("str"), "key": id_keys(table[key]), "label": labels})
    return found.dropna()
