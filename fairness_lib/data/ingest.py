"""From a policy's files to a split data set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import joined_units
from fairness_lib.data import splits
from fairness_lib.data.columns import (
    audit_columns,
    excluded_rows,
    exclusions_met,
    id_columns,
    idle_exclusions,
    listed_values,
    read_decisions,
    read_groups,
    read_labels,
    read_memberships,
    read_strata,
    read_units,
    read_weights,
    require_unique_rows,
    sensitive_columns,
    verbatim_columns,
)
from fairness_lib.data.dataset import CHANCE, EXACT, RAW, REPORTED, STRATUM, Dataset
from fairness_lib.data.features import ModelInput, Schema, type_features
from fairness_lib.data.model_inputs import as_in_the_data, fitted_schema, reading_these, type_inputs
from fairness_lib.data.planned_share import plan_test_share
from fairness_lib.data.repeated_people import people_in
from fairness_lib.data.sensitive_codes import outside_bands, take_census, unexplained_codes
from fairness_lib.data.sides import choose_sides
from fairness_lib.data.tables.dates import DateStyle, to_days
from fairness_lib.data.tables.headers import UNNAMED, Request
from fairness_lib.data.tables.reading import Table, naming, read_header, read_table
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.data.tables.values import distinct, is_numeric
from fairness_lib.data.true_groups import draw_groups, refined
from fairness_lib.data.unlabelled import unlabelled_shares
from fairness_lib.errors import InputError, first_few, suggestion
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.inputs import USUAL_TEST_SHARE
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.records.data import DataFacts
from fairness_lib.text import count, match_key, tidy

MOST_LABEL_VALUES = 100
SIDES = ("development", "test", "excluded")


class NothingToLearn(InputError):
    """There is no label or no feature. The policy may still serve to audit decisions made elsewhere."""


def ingest(
    policy: Policy, snapshot: Snapshot, inputs: Sequence[ModelInput] = ()
) -> tuple[Dataset, pd.DataFrame]:
    """Read and split the policy's data. Return the data set, and the side on which each row read fell.

    `inputs` are the features of a model fitted elsewhere.
    """
    if policy.data.label is None:
        raise NothingToLearn(
            "training needs data.label. To judge decisions made elsewhere, use `fairgate audit`."
        )
    if inputs:
        first = snapshot.files[0]
        header = read_header(first, policy.data, Request(tuple(_roles(policy)), others=True))
        with naming(first.name):
            inputs = as_in_the_data(inputs, header)
        policy = reading_these(policy, inputs)
    table = _read(policy, snapshot)
    with naming(table.origin):
        return prepare(policy, table, _unused_columns(policy, snapshot, table), inputs)


def read_rows(policy: Policy, snapshot: Snapshot) -> tuple[Table, pd.DataFrame | None]:
    """Return what `prepare` is given: the policy's columns, and any others that may name the person."""
    table = _read(policy, snapshot)
    return table, _unused_columns(policy, snapshot, table)


def with_features(
    dataset: Dataset,
    sides: pd.DataFrame,
    policy: Policy,
    snapshot: Snapshot,
    names: list[str],
    codes: list[str],
) -> Dataset:
    """Return the data set with these columns too, read again from its files, where they have them.

    Another model may need a column that this policy drops. Those in `codes` are categories.
    """
    on_hand = dataset.inputs(np.arange(0))
    wanted = tuple(name for name in names if name not in on_hand)
    if not wanted:
        return dataset
    # With the columns that ingest read, the same lines count as rows.
    request = _request(policy)
    request = replace(
        request, required=(), optional=(*request.required, *wanted), verbatim=(*request.verbatim, *codes)
    )
    table = read_table(snapshot.files, policy.data, request, _may_lack(policy)).take(
        (sides["side"] != SIDES[2]).to_numpy()
    )
    snapshot.require_unchanged()
    more, _ = type_features(table, [name for name in wanted if name in table], codes, policy.data.date_format)
    return replace(dataset, features=dataset.features.join(more))


def _roles(policy: Policy) -> list[str]:
    """Columns that have another job, and so are not features unless listed."""
    data, decisions = policy.data, policy.incumbent
    as_features = {policy.column_of(name) for name, each in policy.sensitive.items() if each.feature}
    named = [data.label, data.id, data.row_id, data.cluster, data.weight, data.time, data.split]
    named += [decisions.column, decisions.score] if decisions else []
    return [
        *filter(None, named),
        *(name for name in sensitive_columns(policy) if name not in as_features),
    ]


def _request(policy: Policy) -> Request:
    data = policy.data
    related = [name for each in policy.sensitive.values() for name in each.related]
    required = (
        *_roles(policy),
        *audit_columns(policy),
        *(data.features or ()),
        *data.legitimate,
        *related,
    )
    return Request(
        required=tuple(dict.fromkeys(required)),
        others=data.features is None,
        skip=data.drop,
        verbatim=(*verbatim_columns(data), *data.categorical),
        listed=listed_values(policy),
    )


def _read(policy: Policy, snapshot: Snapshot) -> Table:
    data, request = policy.data, _request(policy)
    headers = [read_header(file, data, request) for file in snapshot.files]
    known = {name.strip() or f"{UNNAMED}{i}" for header in headers for i, name in enumerate(header)}
    known |= {""} if any(name.startswith(UNNAMED) for name in known) else set()
    lacking = {
        name: [
            file.basename
            for file, header in zip(snapshot.files, headers, strict=True)
            if not _has(header, name)
        ]
        for name in _may_lack(policy)
    }
    sparse = tuple(name for name, files in lacking.items() if 0 < len(files) < len(headers))
    request = replace(
        request, required=tuple(n for n in request.required if n not in sparse), optional=sparse
    )
    request.select(headers[0], snapshot.files[0].name)
    for key in ("drop", "categorical"):
        for name in getattr(data, key):
            if match_key(name) not in map(match_key, known):
                raise InputError(
                    f"{snapshot.files[0].name}: data.{key} names {name!r}, and there is no such column. "
                    f"{suggestion(name, sorted(known))}"
                )
    table = read_table(snapshot.files, data, request, sparse)
    snapshot.require_unchanged()
    table.notes += snapshot.notes + idle_exclusions(data, exclusions_met(table, data))
    table.notes += [f"There is no column {name!r} in {first_few(lacking[name])}." for name in sparse]
    if "" in known and data.features is None:
        table.notes.append("A column with no name is not a feature.")
    return table


def _unused_columns(policy: Policy, snapshot: Snapshot, table: Table) -> pd.DataFrame | None:
    """Read the columns that the policy leaves out, since one of them may name the person."""
    data = policy.data
    if data.id or not (data.drop or data.features):
        return None
    # The required columns find the header, as they did before.
    request = Request(optional=_request(policy).required, others=True, skip=tuple(table.frame))
    try:
        everything = read_table(snapshot.files, data, request, _may_lack(policy))
    except InputError:
        return None  # A column may be dropped just because it cannot be read.
    return everything.frame[[name for name in everything.frame if name not in table]]


def _may_lack(policy: Policy) -> list[str]:
    """Return what a file of refused applicants need not have: an outcome, an account's id and a side."""
    return [*filter(None, (policy.data.label, policy.data.split)), *id_columns(policy.data)]


def _has(header: list[str], name: str) -> bool:
    return match_key(name) in map(match_key, header)


def _feature_names(policy: Policy, table: Table) -> list[str]:
    data = policy.data
    if data.features is None:
        left_out = set(map(match_key, (*_roles(policy), *data.drop)))
        names = [name for name in table.frame if match_key(name) not in left_out]
    else:
        extra = [policy.column_of(name) for name, each in policy.sensitive.items() if each.feature]
        names = list(dict.fromkeys(table[name].name for name in (*data.features, *extra)))
    if not names:
        raise NothingToLearn(
            "no column is left to learn from. Check data.features and data.drop.", keys=("drop",)
        )
    related = [name for each in policy.sensitive.values() for name in each.related]
    for name in (*data.legitimate, *related):
        if match_key(name) not in map(match_key, names):
            raise InputError(f"{name!r} is listed as legitimate or related, so it must be a feature.")
    return names


def _exclusions(policy: Policy, table: Table, days: Array | None) -> dict[str, Array]:
    data = policy.data
    reasons = {"listed in exclude": excluded_rows(table, data)}
    if days is not None and (data.window or data.test == "latest"):
        reasons["no date"] = np.isnan(days)
    if days is not None and data.window:
        reasons["older than the window"] = (
            days < np.fmax.reduce(days) - duration(data.window).total_seconds() / 86400
        )
    return reasons


def prepare(
    policy: Policy, table: Table, unused: pd.DataFrame | None = None, inputs: Sequence[ModelInput] = ()
) -> tuple[Dataset, pd.DataFrame]:
    """As `ingest`, for a table that is already read. `unused` holds any other columns of the same rows."""
    data, read = policy.data, len(table)
    labels = read_labels(table, data)
    days = None if data.time is None else to_days(table[data.time], data.date_format)
    usable, excluded = np.ones(read, bool), {}
    for reason, rows in _exclusions(policy, table, days).items():
        excluded[reason], usable = int((rows & usable).sum()), usable & ~rows
    shares = unlabelled_shares(labels, days, ~excluded_rows(table, data), usable)
    if not usable.all():
        table, labels, days = table.take(usable), labels[usable], None if days is None else days[usable]

    policy = outside_bands(policy, codes := unexplained_codes(take_census(table, policy), policy))
    features, dates, exact = _features(policy, table, inputs)
    table = with_stand_in_ids(policy, table, features, np.isnan(labels))
    keys, units = _keys(policy, table, features), read_units(table, data)
    whole = table if unused is None else Table(table.frame.join(unused), table.origin)
    if people := people_in(whole, policy, labels):
        units = people.codes if units is None else joined_units(units, people.codes)
    drawn_by = splits.id_keys(table[data.cluster]) if data.cluster else people.keys if people else None
    together = keys if drawn_by is None else splits.unit_keys(drawn_by, units)
    memberships, reported = read_memberships(table, policy)
    groups = read_groups(table, policy, memberships, keys, reported)
    targets = pd.DataFrame({"label": labels, "test": False, "fold": splits.folds_of(together), "key": keys})
    if (weights := read_weights(table, data)) is not None:
        targets["weight"] = weights
    context = _context(policy, table, groups, memberships, keys, days).join(exact.add_prefix(EXACT))
    context = context.join(reported.add_prefix(REPORTED))
    if units is not None:
        context["unit"] = units
    declared = cast(DataFacts, {})
    if days is not None:
        declared["timed"] = True
    if data.labels_missing_at_random:
        declared["labels_missing_at_random"] = True
    share = _test_share(policy, Dataset(features, targets, groups, context, declared))
    chosen = choose_sides(policy, table, keys, together, days, np.isnan(labels), share)
    test, keep = chosen.test, chosen.kept
    targets["test"] = test
    if policy.trains:
        groups = _drawn_again(groups, memberships, reported, features, targets, np.flatnonzero(keep & ~test))

    excluded["earlier rows of a tested id"] = int((~keep).sum())
    sides = np.full(read, 2, np.int8)
    sides[usable] = np.where(keep, test, 2)
    tables = [
        part if keep.all() else part[keep].reset_index(drop=True)
        for part in (features, targets, groups, context)
    ]
    sizes = np.bincount(sides, minlength=3).tolist()
    unlabelled = int(np.isnan(labels[keep]).sum())
    if unlabelled:
        table.notes.append(
            f"{count(unlabelled, 'row')} with no label: decided on and counted in selection rates, "
            + (
                "and left out of training."
                if data.labels_missing_at_random
                else "but left out of training and of every figure that needs a label."
            )
        )
    schema = Schema.learn(tables[0], dates, ~test[keep] if policy.trains else slice(None), table)
    if inputs:
        schema = fitted_schema(schema, inputs, tables[0], table.notes)
    facts: DataFacts = {
        "rows": {
            "read": read,
            "excluded": sizes[2],
            "development": sizes[0],
            "test": sizes[1],
            "unlabelled": unlabelled,
        },
        "excluded": {reason: rows for reason, rows in excluded.items() if rows},
        "schema": schema.to_document(),
        "keyed_by": data.id or data.row_id,
        "notes": table.notes
        + [f"{count(n, 'row')} left out: {reason}." for reason, n in excluded.items() if n],
    }
    if policy.draws_a_share:
        facts["test_share"] = share
    if not policy.trains:
        facts["judged_only"] = True
    if chosen.trained is not None:
        facts["trained_rows"] = int(chosen.trained.sum())
    if shares:
        facts["unlabelled"] = shares
    facts.update(declared)
    if people:
        facts["repeated_people"] = people.sentence
    if codes:
        facts["unknown_codes"] = codes
    if policy.kind is DecisionKind.YES_OR_NO and data.label:
        facts["label_values"] = sorted(set(map(tidy, distinct(table[data.label])[1][:MOST_LABEL_VALUES])))
    dataset = Dataset(tables[0], tables[1], tables[2], tables[3], facts)
    return dataset, pd.DataFrame({"side": pd.array(SIDES, dtype="str").take(sides)})


def _drawn_again(
    groups: pd.DataFrame,
    memberships: dict[str, pd.DataFrame],
    reported: pd.DataFrame,
    features: pd.DataFrame,
    targets: pd.DataFrame,
    development: Array,
) -> pd.DataFrame:
    """Draw the development rows' estimated groups by what their own sample shows. No test row takes part."""
    for name, told in reported.iloc[development].items():
        known = pd.concat([features, targets["label"]], axis=1).iloc[development]
        chances = refined(memberships[name].iloc[development], told, known)
        column = groups[name].array.copy()
        column[development] = draw_groups(chances, targets["key"].to_numpy()[development], told)
        groups = groups.assign(**{name: column})
    return groups


def _test_share(policy: Policy, unsplit: Dataset) -> float:
    if (share := policy.data.test_share) != "auto":
        return share
    if not policy.draws_a_share or not len(unsplit):
        return USUAL_TEST_SHARE
    return plan_test_share(unsplit.population(policy), len(unsplit), policy).share


def _features(
    policy: Policy, table: Table, inputs: Sequence[ModelInput]
) -> tuple[pd.DataFrame, dict[str, DateStyle], pd.DataFrame]:
    """Return the features, how their dates are written, and a fitted model's numbers in full."""
    data, names = policy.data, _feature_names(policy, table)
    if inputs:
        typed = type_inputs(table, inputs, data.categorical)
        exact = typed.select_dtypes("number")
        return typed.astype(dict.fromkeys(exact, np.float32)), {}, exact
    # A user's estimator may have settings that go by a column's position.
    in_order = policy.model.estimator is not None
    features, dates = type_features(table, names, data.categorical, data.date_format, in_order=in_order)
    return features, dates, features[[]]


def with_stand_in_ids(policy: Policy, table: Table, features: pd.DataFrame, unlabelled: Array) -> Table:
    """Name by its content each unlabelled row that has no id, as a refused applicant has no account."""
    for name in id_columns(policy.data):
        if name in table and (absent := unlabelled & table[name].isna().to_numpy()).any():
            ids = table[name].astype(object)
            ids[absent] = [f"no id {key}" for key in splits.content_keys(features[absent])]
            table = replace(table, frame=table.frame.assign(**{ids.name: ids.astype("category")}))
    return table


def _keys(policy: Policy, table: Table, features: pd.DataFrame) -> Array:
    data = policy.data
    require_unique_rows(table, data)
    column = data.id or data.row_id
    return splits.id_keys(table[column]) if column else splits.content_keys(features)


def _context(
    policy: Policy,
    table: Table,
    groups: pd.DataFrame,
    memberships: dict[str, pd.DataFrame],
    keys: Array,
    days: Array | None,
) -> pd.DataFrame:
    context = {"time": np.full(len(table), np.nan, np.float32) if days is None else days}
    context |= {STRATUM + name: column for name, column in read_strata(table, policy, groups).items()}
    for name, attribute in policy.sensitive.items():
        if attribute.measured:
            column = table[policy.column_of(name)].reset_index(drop=True)
            context[RAW + column.name] = column if is_numeric(column) else column.astype("category")
    for name, chances in memberships.items():
        context |= {f"{CHANCE}{name}:{group}": column for group, column in chances.items()}
    if policy.data.id and len(people_seen := pd.unique(keys)) < len(keys):
        context["person"] = pd.Index(people_seen).get_indexer(keys)
    if policy.incumbent:
        context["incumbent"] = read_decisions(table, policy.incumbent)
    return pd.DataFrame(context, copy=False)
