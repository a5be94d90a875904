"""Reads a batch for a frozen candidate, and pools its new people with the rows that the candidate has met."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.columns import (
    audit_columns,
    excluded_rows,
    id_columns,
    listed_values,
    require_unique_rows,
    rows_of,
    verbatim_columns,
)
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.features import Schema
from fairness_lib.data.ingest import prepare
from fairness_lib.data.newcomers import seen_before
from fairness_lib.data.repeated_people import people_in
from fairness_lib.data.sides import day_number
from fairness_lib.data.splits import hash_numbers, id_keys, mix
from fairness_lib.data.tables.dates import DateReader, to_days
from fairness_lib.data.tables.grouping import to_groups
from fairness_lib.data.tables.reading import Table, join_tables, naming, origin_of, read_table
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.values import is_among
from fairness_lib.errors import InputError
from fairness_lib.jobs.kept_rows import SIDE, TIME, UNUSED, as_dates, inputs_of, without_unused
from fairness_lib.models.serving.input_format import Stated, spelling_of
from fairness_lib.models.serving.input_reader import InputReader
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.monitoring.labels import as_labels
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.records.data import DataFacts
from fairness_lib.text import count, match_key

_COARSE = (
    "The features are too coarse to tell people apart, so a part of the earlier rows that came again under "
    "no id, or a new one, would not be noticed."
)


class NothingNew(InputError):
    """A batch adds no evidence, so it costs no look."""


@dataclass(frozen=True)
class Frozen:
    """A candidate as its run left it: its policy and model, and the rows of each look so far."""

    policy: Policy
    model: PublishedModel
    facts: DataFacts
    rows: list[pd.DataFrame]


@dataclass(frozen=True)
class Pool:
    """All rows as one data set, with the look at which each came, and the batch's new rows to keep."""

    dataset: Dataset
    looks: Array
    added: pd.DataFrame
    left_out: dict[str, int]
    notes: list[str]


def pool(frozen: Frozen, files: Sequence[SourceFile], stated: Stated) -> Pool:
    """Add these files' new people to the test rows. Raise `NothingNew` if there are none."""
    policy, notes, origin = _for_kept_rows(frozen), list[str](), origin_of(files)
    batches = [_read(frozen, file, stated, notes) for file in files]
    table = join_tables([Table(rows, origin) for rows in (*frozen.rows, *(rows for rows, _ in batches))])
    table = Table(table.frame[list(frozen.rows[0])], origin)
    looks = np.repeat(np.arange(len(frozen.rows)) + 1, list(map(len, frozen.rows)))
    looks = np.pad(looks, (0, len(table) - len(looks)), constant_values=len(frozen.rows) + 1)
    new, left_out = looks > len(frozen.rows), dict[str, int]()
    for reason in dict.fromkeys(reason for _, reasons in batches for reason in reasons):
        left_out[reason] = sum(reasons.get(reason, 0) for _, reasons in batches)
    with naming(origin):
        keep = _without_the_known(frozen, policy, table, looks, new, left_out, notes)
    left_out = {reason: rows for reason, rows in left_out.items() if rows}
    told = [f"{count(rows, 'row')} left out: {reason}." for reason, rows in left_out.items()]
    _require_evidence(policy, table.take(keep & new), told)
    with naming(origin):
        table = Table(table.frame[keep].reset_index(drop=True), origin)
        inputs = inputs_of(Schema.from_document(frozen.facts["schema"])) if "fitted" in frozen.facts else []
        dataset, _ = prepare(policy, *without_unused(table), inputs)
    dataset = replace(dataset, facts=_with_first_facts(dataset.facts, frozen.facts))
    return Pool(dataset, looks[keep], table.frame[new[keep]], left_out, [*told, *notes])


def _for_kept_rows(frozen: Frozen) -> Policy:
    """Return the policy as it applies to kept rows, which are already typed, filtered and given a side."""
    policy, schema = frozen.policy, Schema.from_document(frozen.facts["schema"])
    settled: dict[str, object] = {
        "features": tuple(schema.names),
        "categorical": tuple(each.name for each in schema.features if each.kind == "category"),
        "favourable": (1,) if policy.data.favourable else (),
        "time": policy.data.time and TIME,
        "split": SIDE,
        "test": "hash",
        "exclude": {},
    } | dict.fromkeys(("window", "test_from", "date_format"))
    return policy.model_copy(update={"data": policy.data.model_copy(update=settled)})


def _read(
    frozen: Frozen, file: SourceFile, stated: Stated, notes: list[str]
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Read a file as `predict` does, into the kept rows' form. Also count the rows that the policy bars."""
    policy, model, data = frozen.policy, frozen.model, frozen.policy.data
    kept = {name.removeprefix(UNUSED): name for name in frozen.rows[0] if name not in (SIDE, TIME)}
    spared = set(map(match_key, filter(None, (data.label, *id_columns(data)))))
    needed = [name for name in (*audit_columns(policy), data.time) if name and match_key(name) not in spared]
    used = tuple(name for name in kept if kept[name] == name)
    request = replace(
        model.request(tuple(needed), used, verbatim_columns(data)), listed=listed_values(policy)
    )
    spelling, table = spelling_of(file, data, stated, request, model.schema, notes), None
    if len(used) < len(kept):
        with suppress(InputError):  # A column may be dropped just because it cannot be read.
            table = read_table([file], spelling, replace(request, optional=tuple(kept)))
    table = read_table([file], spelling, request) if table is None else table
    with naming(file.name):
        days = None
        if data.time:
            days = _days(table[data.time], spelling.date_format, data.date_format)
        barred, usable = dict[str, int](), np.ones(len(table), bool)
        for reason, rows in _barred(frozen, table, days).items():
            barred[reason], usable = int((rows & usable).sum()), usable & ~rows
        table = (reader := InputReader(model.schema, spelling)).typed(table.take(usable))
        frame = pd.DataFrame({own: table[name] for name, own in kept.items() if name in table})
        own = {match_key(name): name for name in frame}
        for feature in model.schema.features:
            if feature.kind == "date":
                frame[own[match_key(feature.name)]] = as_dates(table[feature.name].to_numpy())
        label = next(name for name in kept if match_key(name) == match_key(data.label))
        frame[label] = np.full(len(frame), np.nan, np.float32)
        if label in table and table[label].notna().any():
            frame[label] = as_labels(table[label], data, frozen.facts.get("label_values"), table.notes)
        if len(table):
            _require_readable(policy, table, frame[label].notna().to_numpy())
    if days is not None:
        frame[TIME] = as_dates(days[usable])
    frame[SIDE] = pd.Categorical(["test"] * len(frame), ["test", "train"])
    notes += table.notes + reader.notes()
    return frame, barred


def _days(column: pd.Series, stated: str | None, trained: str | None) -> Array:
    if stated is None and trained:
        with suppress(InputError):
            return to_days(column, trained)
    return to_days(column, stated)


def _barred(frozen: Frozen, table: Table, days: Array | None) -> dict[str, Array]:
    """Return the rows that could not have been test rows of the run itself, by reason."""
    policy, data = frozen.policy, frozen.policy.data
    present = {name: values for name, values in data.exclude.items() if name in table}
    reasons = {"listed in exclude": excluded_rows(table, data.model_copy(update={"exclude": present}))}
    if data.split and data.split in table:
        reasons["marked as training rows"] = is_among(table[data.split], ["train"])
    if days is None:
        return reasons
    first = frozen.rows[0]
    known, starts = DateReader(None).days(first[TIME]), []
    if data.window:
        starts.append(np.nanmax(known) - duration(data.window).total_seconds() / 86400)
    if data.test == "latest":
        starts.append(np.nanmin(known[(first[SIDE] == "test").to_numpy()]))
    if policy.model.fitted and policy.decisions and (until := policy.decisions.trained_until):
        starts.append(day_number(until) + 1)
    if starts:
        reasons["undated, or older than the policy lets a test row be"] = ~(days >= max(starts))
    return reasons


def _require_readable(policy: Policy, table: Table, labelled: Array) -> None:
    """Raise at a bad value now, while a message can still give its row in the file."""
    for name in id_columns(policy.data) if labelled.any() else ():
        id_keys(table[name][labelled])
    if policy.data.row_id and policy.data.row_id in table:
        require_unique_rows(table, policy.data)
    nameless = policy.model_copy(update={"data": policy.data.model_copy(update={"id": None})})
    rows_of(Table(table.frame, table.origin), nameless, np.zeros(len(table)), None, None)


def _without_the_known(
    frozen: Frozen,
    policy: Policy,
    table: Table,
    looks: Array,
    new: Array,
    left_out: dict[str, int],
    notes: list[str],
) -> Array:
    """Return the rows to keep: the earlier ones, and those of people whom nothing shows to be among them."""
    trained, keep = (table[SIDE] == "train").to_numpy(), np.ones(len(table), bool)
    if not new.any():
        return keep

    def leave_out(reason: str, rows: Array) -> None:
        left_out[reason] = left_out.get(reason, 0) + int((rows & new & keep).sum())
        keep[rows & new] = False

    names = [_ids(table[name]) for name in id_columns(policy.data)]
    # Among the earlier rows alone, since a batch of copies would itself look like people who repeat.
    known, unused = without_unused(table)
    whole = known if unused is None else Table(known.frame.join(unused), table.origin)
    labels = table[policy.data.label or ""].to_numpy(float)
    if people := people_in(whole.take(~new), policy, labels[~new]):
        groups = pd.DataFrame(_groups(policy, table))
        names.insert(0, people.among(whole, groups).keys)
    for keys in names:
        leave_out("people who trained the model", np.isin(keys, keys[trained]))
        leave_out("people who were already audited", np.isin(keys, keys[~new]))

    cells, earlier = _cells(frozen, policy, table), ~new
    parts = [looks == look for look in np.unique(looks[earlier])] + [
        trained,
        ~trained,
        ~trained & (looks == 1),
    ]
    person = names[0][earlier] if names else np.arange(earlier.sum())
    fresh, copies = new & keep, np.zeros(len(table), bool)
    if fresh.any():
        copies[fresh], telling = seen_before(
            cells[earlier], cells[fresh], person, [p[earlier] for p in parts]
        )
        leave_out("copies of other rows", copies)
        notes += [] if telling else [_COARSE]

    # A column may show only now, with both of their rows at hand, that it names people.
    if not people and (keep & new).any() and (found := people_in(whole.take(keep), policy, labels[keep])):
        again = np.zeros(len(table), bool)
        again[keep] = np.isin(found.keys, found.keys[earlier[keep]])
        leave_out("people who seem to be among the earlier rows", again)
    return keep


def _ids(column: pd.Series) -> Array:
    """Return a key for each row's id. A row with none gets a key of its own."""
    keys, named = mix(np.arange(len(column), dtype=np.uint64), 0), column.notna().to_numpy()
    if named.any():
        keys[named] = id_keys(column[named])
    return keys


def _groups(policy: Policy, table: Table) -> dict[str, pd.Categorical]:
    measured = {name: each for name, each in policy.sensitive.items() if each.measured}
    return {name: to_groups(table[policy.column_of(name)], each) for name, each in measured.items()}


def _cells(frozen: Frozen, policy: Policy, table: Table) -> Array:
    """Hash each row's features as the model reads them, and its groups. No spelling changes those."""
    matrix = frozen.model.schema.encode(table).astype(np.float32)
    columns = [*matrix.T, *(groups.codes.astype(float) for groups in _groups(policy, table).values())]
    return np.column_stack([mix(hash_numbers(column), place) for place, column in enumerate(columns)])


def _require_evidence(policy: Policy, added: Table, told: list[str]) -> None:
    if not len(added):
        raise NothingNew(" ".join([f"{added.origin}: no row is new, so no look was spent.", *told]))
    needy = [rule.metric for rule in policy.rule if rule.info.needs_labels]
    if needy and added[policy.data.label or ""].isna().all():
        raise NothingNew(
            f"{needy[0]} needs labels, and no new row has one in {policy.data.label!r}, so no look was "
            "spent. Give these rows again when their outcomes are known."
        )


def _with_first_facts(pooled: DataFacts, first: DataFacts) -> DataFacts:
    """Add what only the run's own reading could know, such as the unlabelled rows that it left out."""
    facts: DataFacts = {**pooled, "schema": first["schema"]}
    if "fitted" in first:
        facts["fitted"] = first["fitted"]
    if then := first.get("unlabelled"):
        now = pooled.get("unlabelled", then)
        wanted = max(then["wanted"], now["wanted"])
        facts["unlabelled"] = {**now, "read": wanted, "wanted": wanted, "left_out": then["left_out"]}
    return facts
