"""The labels of new rows: those in their own column, those that came later, and those kept from before."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.columns import read_labels
from fairness_lib.data.features import Schema
from fairness_lib.data.identity import id_keys
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import Table, naming, origin_of
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.values import distinct, is_among, spread
from fairness_lib.errors import InputError, listing
from fairness_lib.models.serving.new_rows import NewFile, Stated
from fairness_lib.policy.inputs import Data
from fairness_lib.text import count, tidy


@dataclass(frozen=True)
class LabelReader:
    """Reads the labels of new rows. `known` are the spellings that training saw, if they were recorded.

    `files` hold labels that came later. `kept` is what `read` returned for the same rows before: hashed ids
    under their column's name, then labels.
    """

    data: Data
    known: Sequence[str] | None
    files: Sequence[SourceFile] = ()
    kept: pd.DataFrame | None = None
    stated: Stated = field(default_factory=dict)

    @property
    def ids(self) -> tuple[str, ...]:
        """The columns by which late labels are matched to rows: that of the kept ones, then the files'."""
        earlier = () if self.kept is None else (str(self.kept.columns[0]),)
        if not self.files:
            return earlier
        if not (name := self.data.row_id or self.data.id):
            raise InputError("labels that come later are matched by id. Set data.row_id in the policy.")
        return (*earlier, name)

    def read(self, table: Table) -> tuple[Array | None, pd.DataFrame | None]:
        """Return each row's label as a number, and the late ones to keep. The newest word counts."""
        if (label := self.data.label) is None:
            if self.files:
                raise InputError("to read labels, set data.label in the policy.")
            return None, None
        column, kept = table[label] if label in table else None, pd.DataFrame()  # noqa: SIM401
        if self.ids:
            with naming(table.origin):
                keys = [_unique_keys(table[name]) for name in self.ids]
            late = self._late(table, label, keys)
            kept = pd.DataFrame({self.ids[-1]: keys[-1], label: late.array}).dropna().reset_index(drop=True)
            newest = late if column is None else self._newest(late, _spelled(column))
            column = newest.astype("category").rename(label)
        with naming(table.origin):
            return None if column is None else self.numbers(column, table.notes), kept if len(kept) else None

    def numbers(self, column: pd.Series, notes: list[str]) -> Array:
        """Return a column's labels as numbers. A spelling that training never saw is no label."""
        column = column.mask(is_among(column, self.data.missing))
        labels = read_labels(Table(column.to_frame(), ""), self.data, whole=False)
        if not self.data.favourable:
            return labels
        if self.known is None:
            if others := _values(column[labels == 0]):
                notes.append(
                    f"In {column.name!r}, these count as unfavourable: {others}. "
                    "List under data.missing any that means no label."
                )
        elif (new := (labels == 0) & ~self._is_label(column)).any():
            notes.append(
                f"In {column.name!r}, training never saw {_values(column[new])}, so "
                f"{count(int(new.sum()), 'row')} went without a label. It saw {listing(self.known)}."
            )
            labels = np.where(new, np.nan, labels)
        if np.isfinite(labels).any() and not np.nansum(labels):
            notes.append("No label is favourable. Check that they are spelled as in data.favourable.")
        return labels

    def _is_label(self, words: pd.Series) -> Array:
        """Return a mask of the words that are labels, as "pending" is not, so far as that can be told."""
        if self.known is None or not self.data.favourable:
            return np.ones(len(words), bool)
        return is_among(words, (*self.known, *self.data.favourable))

    def _newest(self, newer: pd.Series, older: pd.Series) -> pd.Series:
        """Return the newer word on each row. One that is no label replaces none."""
        return newer.where(self._is_label(newer) | older.isna()).fillna(older)

    def _late(self, table: Table, label: str, keys: list[Array]) -> pd.Series:
        """Return the word on each row that was kept, or is in the files. Those may hold other rows too."""
        late = pd.Series(None, table.frame.index, dtype="str")
        if self.kept is not None:
            late[:] = self.kept.set_index(self.ids[0]).iloc[:, 0].reindex(keys[0]).to_numpy()
        if not self.files:
            if kept := int(late.notna().sum()):
                table.notes.append(f"{count(kept, 'label')} kept from an earlier look.")
            return late
        given = pd.concat([self._read(file, label, table.notes) for file in self.files], ignore_index=True)
        given = given[given["key"].isin(keys[-1])]
        # Last month's "pending" does not dispute this month's outcome.
        real = self._is_label(given["label"])
        given = given[real | ~given["key"].isin(given["key"][real])].drop_duplicates(["key", "meaning"])
        if len(disputed := given["id"][given["key"].duplicated()]):
            origin = origin_of(self.files)
            raise InputError(f"{origin}: {disputed.iloc[0]!r} has two different labels. Keep one.")
        if given.empty:
            names = ", ".join(file.basename for file in self.files[:3])
            table.notes.append(f"No id of these rows has a label in {names}.")
        return self._newest(given.set_index("key")["label"].reindex(keys[-1]).set_axis(late.index), late)

    def _read(self, file: SourceFile, label: str, notes: list[str]) -> pd.DataFrame:
        request = Request((name := self.ids[-1], label), verbatim=(name,), decimal=self.data.decimal)
        shared = {key: value for key, value in self.stated.items() if key in ("encoding", "missing")}
        table = NewFile(file, Schema(()), self.data, shared, request, notes).whole()
        with naming(file.name):
            found = {"id": table[name].astype("str"), "key": id_keys(table[name])}
            found |= {"label": _spelled(table[label]), "meaning": read_labels(table, self.data, whole=False)}
        return pd.DataFrame(found).dropna()


def _values(column: pd.Series) -> str:
    return listing(sorted(set(map(tidy, distinct(column)[1]))), 6)


def _spelled(column: pd.Series) -> pd.Series:
    codes, values = distinct(column)
    text = spread(np.array([tidy(value) for value in values], object), codes, None)
    return pd.Series(text, column.index, dtype="str")


def _unique_keys(ids: pd.Series) -> Array:
    keys = id_keys(ids)
    if (repeated := pd.Index(keys).duplicated()).any():
        raise InputError(
            f"{ids.iloc[repeated.argmax()]!r} occurs twice in {ids.name!r}, so a label cannot be matched "
            "to its row. Set data.row_id to a column that names each row."
        )
    return keys
