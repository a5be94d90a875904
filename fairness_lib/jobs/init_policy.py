"""Completes a starter policy from a table, and tries it on that table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairness_lib.audit.comparisons import coverages
from fairness_lib.data.checks.forecast import RowForecast
from fairness_lib.data.checks.leaks import LeakFinder, Levels, trait_of
from fairness_lib.data.checks.representation import essential_failures
from fairness_lib.data.columns import other_labels, read_labels
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.event_dates import NO_TIME, event_dates
from fairness_lib.data.features import type_features
from fairness_lib.data.ingest import NothingToLearn, prepare
from fairness_lib.data.repeated_people import people_in
from fairness_lib.data.tables.dates import looks_like_dates
from fairness_lib.data.tables.grouping import to_groups
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import Table, naming, read_header, read_table
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.values import distinct
from fairness_lib.errors import InputError, listing
from fairness_lib.jobs import column_roles
from fairness_lib.jobs.policy_draft import Draft
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.loading import parse_policy
from fairness_lib.policy.schema import Policy
from fairness_lib.report.wording.table import say
from fairness_lib.text import UNKNOWN, match_key, tidy

# A feature that alone gives the label this well is worth a second look.
_SUSPICIOUS = 0.85
# This is enough where its name, too, says that it comes after the decision.
_SUSPICIOUS_AFTERMATH = 0.65
_COMMON_OUTCOME = 0.05
# The groups that lending examiners compare others with, best match first.
_CONTROL_GROUPS = (
    r"(non|not)[- ]hispanic,? white|white,? (non|not)[- ]hispanic",
    r"white|caucasian",
    r"(non|not)[- ]hispanic( or latino)?",
    r"male|men|man|m",
)


def survey(
    files: Sequence[SourceFile], spelling: FileFormat, named: Sequence[str], dropped: Sequence[str]
) -> tuple[Table, FileFormat]:
    """Read every column not dropped. Return the table, and the format with any missing marks found in it."""
    request = Request(required=tuple(named), others=True, skip=tuple(dropped))
    for file in files[:1] if dropped else ():
        Request(required=tuple(dropped)).select(read_header(file, spelling, request), file.name)
    table = read_table(files, spelling, request)
    if marks := column_roles.missing_marks(table):
        spelling = spelling.model_copy(update={"missing": (*spelling.missing, *marks)})
        table = read_table(files, spelling, request)
    return table, spelling


def complete(draft: Draft, table: Table) -> None:
    """Fill in what the table suggests. Raise where the policy would not run."""
    with naming(table.origin):
        _read_answers(draft, table)
        _drop_protected(draft, table)
        _drop_unusable(draft, table)
        _find_people(draft, table)
        policy, dataset = _tried(draft, table)
        finder = LeakFinder(dataset)
        _drop_twins(draft, table, policy, finder)
        leaks = _drop_leaks(draft, policy, finder)
        _drop_details(draft, table, finder, leaks)
        _find_time(draft, table, dataset)
        _judge_small_groups(draft, dataset)
        policy, dataset = _tried(draft, table)
    if draft.preset.offers_impact_ratio:
        draft.references = dict(_references(dataset))
    _doubt_the_data(draft, table, dataset)
    _doubt_the_rules(draft, policy, dataset)


def _read_answers(draft: Draft, table: Table) -> None:
    draft.label = table[draft.label].name
    draft.favourable = _with_full_stops(draft.favourable, table[draft.label])
    draft.sensitive = {
        table[name].name: column_roles.attribute_for(table[name], draft.preset.age_bands)
        for name in draft.sensitive
    }
    if draft.label in draft.sensitive:
        raise InputError(f"{draft.label!r} cannot be both the label and a sensitive attribute.")


def _undecided(draft: Draft, table: Table) -> list[str]:
    return [name for name in table.frame if name not in (draft.label, *draft.sensitive, *draft.dropped)]


def _drop_protected(draft: Draft, table: Table) -> None:
    traits: dict[str, list[str]] = {}
    for name in _undecided(draft, table):
        if trait := trait_of(table[name]):
            traits.setdefault(trait, []).append(name)
    for trait, names in traits.items():
        why = f"{listing(names, 40)} {'looks' if len(names) == 1 else 'look'} sensitive ({trait})."
        draft.dropped |= dict.fromkeys(names, why)
    covered = {trait_of(table[name]) for name in draft.sensitive}
    draft.unprotected = [trait for trait in traits if trait not in covered]
    for name in column_roles.likely_sensitive(table):
        if name in draft.dropped and trait_of(table[name]) not in covered:
            draft.also_sensitive[name] = column_roles.attribute_for(table[name], draft.preset.age_bands)


def _drop_unusable(draft: Draft, table: Table) -> None:
    others = _undecided(draft, table)
    naming_rows = [name for name in others if column_roles.names_rows(table[name])]
    draft.id = column_roles.likely_id(table, naming_rows)
    for name in others:
        if name not in naming_rows:
            try:
                type_features(table, [name], date_format=draft.spelling.date_format)
            except InputError as error:
                draft.dropped[name] = str(error)
        elif name != draft.id:
            draft.dropped[name] = f"{name!r} looks like an id, a name or free text."


def _find_people(draft: Draft, table: Table) -> None:
    """Prefer a column that behaves like a person's id to one that only numbers the rows."""
    if draft.id and not table[draft.id].is_unique:
        return
    policy = parse_policy(replace(draft, id=None).text(), folder=Path())
    people = people_in(table, policy, read_labels(table, policy.data, whole=False))
    if people is None:
        return
    if draft.id:
        draft.dropped[draft.id] = f"{draft.id!r} names rows, and several rows seem to be of one person."
    draft.id = people.column if people.column and table[people.column].notna().all() else None
    if draft.id:
        draft.dropped.pop(draft.id, None)
    else:
        draft.doubts.append(f"{people.sentence} Set id to a column that names the person in every row.")


def _tried(draft: Draft, table: Table) -> tuple[Policy, Dataset]:
    policy = parse_policy(draft.text(), folder=Path())
    try:
        dataset, _ = prepare(policy, table)
    except NothingToLearn:
        remedy = "Add a column that may be used, or write the policy by hand."
        raise InputError(
            " ".join(["no column is left to learn from.", *draft.drop_notes(), remedy])
        ) from None
    for problem in essential_failures(dataset, policy):
        raise InputError(f"no model could be trained. {say(problem)}")
    return policy, dataset


def _drop_twins(draft: Draft, table: Table, policy: Policy, finder: LeakFinder) -> None:
    """Drop each feature that gives away a sensitive attribute, or a protected column that was dropped."""
    found = finder.of_groups(policy)
    for name in draft.dropped:
        if name in table and trait_of(column := table[name]) and column.notna().mean() > 0.5:
            try:
                if looks_like_dates(column):
                    column = type_features(table, [name], date_format=draft.spelling.date_format)[0][name]
                attribute = column_roles.attribute_for(column, draft.preset.age_bands)
                groups = pd.Series(to_groups(column, attribute))
            except InputError:
                continue  # What cannot be read as groups has no twin to find.
            found[name] = finder.of_column(groups, column if attribute.cut_at else None)
    limit = policy.checks.max_leak
    for name, twins in found.items():
        for twin in twins:
            if twin.exceeds(limit):
                why = f"{twin.feature!r} all but equals {name!r} ({say(twin.evidence(limit))})."
                draft.dropped.setdefault(twin.feature, why)


def _drop_leaks(draft: Draft, policy: Policy, finder: LeakFinder) -> list[str]:
    """Drop each feature that gives the label away, and return those that all but equal it."""
    limit = policy.checks.max_leak
    measured = [leak for leak in finder.of_label(policy) if leak.feature not in draft.dropped]
    leaks = [
        leak
        for leak in measured
        if leak.exceeds(limit)
        or (leak.strength > _SUSPICIOUS_AFTERMATH and column_roles.sounds_like_aftermath(leak.feature))
    ]
    for leak in measured:
        finding = f"{leak.feature!r} alone gives the label ({say(leak.evidence(limit))})"
        # The last feature is kept, with a doubt, unless the checks would stop a run for it.
        if leak in leaks and (len(leaks) < len(measured) or leak.is_exact):
            draft.dropped[leak.feature] = f"{finding}, so it is probably known only afterwards."
        elif leak in leaks or leak.strength > _SUSPICIOUS:
            draft.doubts.append(f"{finding}. Drop it if it is known only afterwards.")
    return [leak.feature for leak in leaks if leak.strength > limit]


def _drop_details(draft: Draft, table: Table, finder: LeakFinder, leaks: list[str]) -> None:
    """Drop what is recorded only for one kind of outcome, such as a reason for "denied" but not "withdrawn".

    The kinds are the label's own values, and those of a leak that has two: an offence's date goes with
    having offended, even where the label counts only the first two years.
    """
    labels = table[draft.label]
    shares = labels.value_counts(normalize=True)
    kinds = {
        f"{tidy(value)!r} in {draft.label!r}": np.where(labels.isna(), np.nan, labels == value)
        for value in shares.index[shares >= _COMMON_OUTCOME]
        if draft.favourable and len(shares) > 2
    }
    for name in leaks:
        if (sides := pd.factorize(Levels(table[name]).coarse)[0]).max() == 1:
            kinds[repr(name)] = sides.astype(float)
    for kind, flags in kinds.items():
        details = [name for name in finder.settling(flags) if name not in draft.dropped]
        if len(details) < len(set(finder.features) - draft.dropped.keys()):
            why = f"gives away {kind}, so it is probably known only afterwards."
            draft.dropped |= {name: f"{name!r} {why}" for name in details}


def _find_time(draft: Draft, table: Table, dataset: Dataset) -> None:
    """Take a date as the rows' time, and drop its copies, unless no other feature would be left."""
    left = [feature for feature in dataset.schema.features if feature.name not in draft.dropped]
    dates = [feature.name for feature in left if feature.kind == "date"]
    events = event_dates({name: dataset.features[name].to_numpy(float) for name in dates})
    if time := column_roles.likely_time(table, events):
        same = [name for name in dates if dataset.features[name].equals(dataset.features[time])]
        if len(same) < len(left):
            draft.time = time
            draft.dropped |= {name: f"{name!r} repeats {time!r}." for name in same if name != time}
    if events and not draft.time:
        draft.doubts.append(f"There are dates in {listing(events)}. {NO_TIME}")


def _judge_small_groups(draft: Draft, dataset: Dataset) -> None:
    """Name the second group of an attribute whose rule would otherwise have nothing to compare."""
    for name, groups in dataset.groups.items():
        if len(large := column_roles.large_groups(groups)) < 2:
            largest = groups.value_counts().drop(UNKNOWN, errors="ignore").index[:2]
            draft.must_judge[str(name)] = [group for group in largest if group not in large]


def _references(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield each attribute with its usual control group, or else with its largest group."""
    for name, groups in dataset.groups.items():
        large = column_roles.large_groups(groups)
        usual = [
            group for word in _CONTROL_GROUPS for group in large if re.fullmatch(word, group, re.IGNORECASE)
        ]
        if large:
            yield str(name), (usual or large)[0]


def _doubt_the_data(draft: Draft, table: Table, dataset: Dataset) -> None:
    features = dataset.schema.names
    draft.doubts.append(
        "Every feature is known when the decision is made, and may lawfully be used: "
        f"{listing(features, 30)}."
    )
    if late := [name for name in features if column_roles.sounds_like_aftermath(name)]:
        draft.doubts.append(f"By the name, {listing(late)} may be known only afterwards.")
    if draft.favourable:
        draft.doubts += other_labels(table[draft.label][(dataset.targets["label"] == 0).to_numpy()])
    if draft.preset.refused and dataset.labelled.all():
        draft.doubts.append(f"Every row has an outcome. {draft.preset.refused}")
    for name, attribute in draft.sensitive.items():
        groups = [group for group in dataset.groups[name].cat.categories if group != UNKNOWN]
        if len(groups) > 2 and not attribute.cut_at and all(group.isdigit() for group in groups):
            draft.doubts.append(f'{name!r} holds codes. List under its missing any that means "unknown".')


def _doubt_the_rules(draft: Draft, policy: Policy, dataset: Dataset) -> None:
    forecast = RowForecast(dataset, policy)
    draft.too_small = any(need["rows_needed"] and not need["enough"] for need in forecast.records())
    for rule in policy.rule:
        tally = forecast.population[rule.by, ()]
        for _, _, coverage in coverages(rule, tally, tally, policy.gate.standard()):
            if doubts := [say(each, "signer") for each in coverage.doubts]:
                draft.doubts.append(
                    f"The rule by {rule.by[0]!r} can fail, but not pass. {' '.join(doubts)} "
                    "Record the group for more people, join small groups, or waive the rule at approval."
                )


def name_from(source: str) -> str:
    stem = source.split("?")[0].rstrip("/").rpartition("/")[2].partition(".")[0]
    return "-".join(re.findall(r"[A-Za-z0-9]+", stem))[:60] or "model"


def _with_full_stops(favourable: list[str], labels: pd.Series) -> list[str]:
    """Add the spellings of favourable values that differ only by a full stop, such as `yes.` for `yes`."""
    listed = set(map(match_key, favourable))
    stems = {key.rstrip(".") for key in listed}
    present = {match_key(value): tidy(value) for value in distinct(labels)[1][:1000]} if listed else {}
    return favourable + [
        text for key, text in present.items() if key not in listed and key.rstrip(".") in stems
    ]
