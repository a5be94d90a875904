"""Drafts a policy from a table and a person's answers, and tries the draft on that table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from fairness_lib.checks.profile import label_leaks
from fairness_lib.checks.representation import essential_failures
from fairness_lib.data.columns import read_labels
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.features import type_features
from fairness_lib.data.ingest import prepare
from fairness_lib.data.repeated_people import people_in
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.loading import parse_policy
from fairness_lib.policy.presets import Preset
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.writing import comment, setting
from fairness_lib.tables.headers import Request
from fairness_lib.tables.reading import Table, naming, read_header, read_table
from fairness_lib.tables.sources import SourceFile
from fairness_lib.tables.values import distinct
from fairness_lib.text import match_key, tidy
from fairness_lib.workflows import column_roles
from fairness_lib.workflows.check_policy import rule_needs

# A feature that alone gives the label this well is worth a second look.
_SUSPICIOUS = 0.85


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


@dataclass
class Draft:
    """A starter policy: a person's answers, and what `complete` adds from the table."""

    name: str
    sources: list[str]
    spelling: FileFormat
    label: str
    favourable: list[str]
    better: str | None
    sensitive: list[str]
    preset: Preset
    id: str | None = None
    cuts: dict[str, list[float]] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    also_sensitive: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    too_small: bool = False

    def complete(self, table: Table) -> None:
        """Fills in what the table suggests. Raises where the policy would not run."""
        with naming(table.origin):
            self._sort_columns(table)
            self._find_people(table)
            policy, dataset = self._tried(table)
            if self._drop_leaks(policy, dataset):
                policy, dataset = self._tried(table)
        needs = rule_needs(policy, dataset.population(policy), dataset.audited_rows)
        self.too_small = not all(need["enough"] for need in needs)
        ruled_out = {*self.dropped, self.id, self.label, *self.sensitive}
        for name in column_roles.likely_sensitive(table):
            if name not in ruled_out:
                cuts = column_roles.cut_points(table[name], self.preset.age_bands)
                self.also_sensitive[name] = {"cut_at": cuts} if cuts else {}

    def _sort_columns(self, table: Table) -> None:
        self.label = table[self.label].name
        self.sensitive = list(dict.fromkeys(table[name].name for name in self.sensitive))
        if self.label in self.sensitive:
            raise InputError(f"{self.label!r} cannot be both the label and a sensitive attribute.")
        self.favourable = _with_full_stops(self.favourable, table[self.label])
        self.cuts = {
            name: column_roles.cut_points(table[name], self.preset.age_bands) for name in self.sensitive
        }
        others = [name for name in table.frame if name not in (self.label, *self.sensitive)]
        naming_rows = [name for name in others if column_roles.names_rows(table[name])]
        self.id = column_roles.likely_id(table, naming_rows)
        for name in others:
            if name not in naming_rows:
                try:
                    type_features(table, [name], date_format=self.spelling.date_format)
                except InputError as error:
                    self.dropped[name] = str(error)
            elif name != self.id:
                self.dropped[name] = f"{name!r} looks like an id, a name or free text."

    def _find_people(self, table: Table) -> None:
        """Prefer a column that behaves like a person's id to one that only numbers the rows."""
        if self.id and not table[self.id].is_unique:
            return
        policy = parse_policy(replace(self, id=None).text(), folder=Path())
        people = people_in(table, policy, read_labels(table, policy.data, whole=False))
        if people is None:
            return
        if self.id:
            self.dropped[self.id] = f"{self.id!r} names rows, and several rows seem to be of one person."
        self.id = people.column if people.column and table[people.column].notna().all() else None
        if self.id:
            self.dropped.pop(self.id, None)
        else:
            self.doubts.append(f"{people.sentence} Set id to a column that names the person in every row.")

    def _tried(self, table: Table) -> tuple[Policy, Dataset]:
        policy = parse_policy(self.text(), folder=Path())
        dataset, _ = prepare(policy, table)
        for problem in essential_failures(dataset, policy):
            raise InputError(f"no model could be trained. {problem}")
        return policy, dataset

    def _drop_leaks(self, policy: Policy, dataset: Dataset) -> bool:
        strengths = label_leaks(dataset, policy.kind)
        leaks = strengths[strengths > policy.checks.max_leak]
        leaks = leaks if len(leaks) < dataset.features.shape[1] else leaks[:0]
        for name, strength in strengths[strengths > _SUSPICIOUS].items():
            finding = f"{name!r} alone gives the label ({strength:.0%})"
            if name in leaks:
                self.dropped[name] = f"{finding}, so it is probably known only afterwards."
            else:
                self.doubts.append(f"{finding}. Drop it if it is known only afterwards.")
        return bool(len(leaks))

    def notes(self) -> list[str]:
        """What a person should look at before relying on the policy."""
        notes = [f"Dropped: {why}" for why in self.dropped.values() if why] + self.doubts
        notes += [f"{self.id!r} is taken to be a person's id."] if self.id else []
        notes += [f"{name!r} looks sensitive, and is still a feature." for name in self.also_sensitive]
        notes += [f"{name!r} is cut into groups at {cuts}." for name, cuts in self.cuts.items() if cuts]
        if self.too_small:
            notes.append("The test rows are too few to prove every rule. `fairgate check` says how many do.")
        return notes

    def text(self) -> str:
        lines = [setting("name", self.name), "\n[data]", *self._data(), "\n[sensitive]  # never features"]
        lines += [setting(name, {"cut_at": cuts} if cuts else {}) for name, cuts in self.cuts.items()]
        lines += [
            f"# {setting(name, keys, 'looks sensitive; a feature until it is listed here')}"
            for name, keys in self.also_sensitive.items()
        ]
        for place, name in enumerate(self.sensitive):
            lines += ["", *([] if place else [comment(self.preset.why)]), "[[rule]]"]
            lines += [setting("metric", self.preset.metric), setting("by", [name])]
            lines.append(setting(*self.preset.limit))
        if self.too_small:
            lines += ["\n[gate]", f"# {setting('evidence', 'cross_fit', 'audits every row, for small data')}"]
        return "\n".join(lines) + "\n"

    def _data(self) -> list[str]:
        lines = [setting("source", self.sources, "relative to this file")]
        lines += [setting(*pair) for pair in self.spelling.model_dump(exclude_defaults=True).items()]
        lines.append(setting("label", self.label))
        if self.better:
            lines.append(setting("better", self.better, "the direction that helps a person"))
        if self.favourable:
            lines.append(setting("favourable", self.favourable, "who should get the decision that helps"))
        if self.id:
            lines.append(setting("id", self.id, "rows of one id stay on one side of the split"))
        lines += [comment(why) for why in (*self.dropped.values(), *self.doubts) if why]
        return [*lines, setting("drop", list(self.dropped), "every other column is a feature")]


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
