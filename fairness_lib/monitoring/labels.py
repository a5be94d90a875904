"""A window's labels: those in its own column, those that came later, and those kept from before."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.columns import read_labels
from fairness_lib.data.features import Schema
from fairness_lib.data.splits import id_keys
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import Table, naming, origin_of, read_table
from fairness_lib.data.tables.source_file import SourceFile
from fairness_lib.data.tables.values import distinct, is_among, spread
from fairness_lib.errors import InputError, listing
from fairness_lib.models.serving.input_format import Stated, spelling_of
from fairness_lib.policy.inputs import Data
from fairness_lib.text import count, tidy


@dataclass(frozen=True)
class LateLabels:
    """The labels that a window does not hold itself.

    `kept` is what an earlier look at the window returned: hashed ids under their column's name, then labels.
    """

    files: Sequence[SourceFile] = ()
    kept: pd.DataFrame | None = None

    def columns(self, data: Data) -> tuple[str, ...]:
        """Return the window's columns by which these labels are matched."""
        earlier = () if self.kept is None else (str(self.kept.columns[0]),)
        return (*earlier, _label_key(data)) if self.files else earlier


def label_column(
    table: Table, data: Data, late: LateLabels, stated: Stated, known: Sequence[str] | None
) -> tuple[pd.Series | None, pd.DataFrame | None]:
    """Return each row's label as it is spelled, and the late ones to keep. The newest word counts."""
    own = table[data.label] if data.label and data.label in table else None
    if data.label is None and late.files:
        raise InputError("to read labels, set data.label in the policy.")
    if data.label is None or not late.columns(data):
        return own, None
    with naming(table.origin):
        keys = {name: _unique_keys(table[name]) for name in late.columns(data)}
    found = pd.Series(None, table.frame.index, dtype="str")
    if late.kept is not None:
        earlier = late.kept.set_index(late.kept.columns[0]).iloc[:, 0]
        found[:] = earlier.reindex(keys[late.columns(data)[0]]).to_numpy()
    key = late.columns(data)[-1]
    if late.files:
        given = _given(late.files, data, keys[key], stated, known, table.notes)
        found = _newest(given.set_axis(found.index), found, data, known)
    elif found.notna().any():
        table.notes.append(f"{count(int(found.notna().sum()), 'label')} kept from an earlier look.")
    kept = pd.DataFrame({key: keys[key], data.label: found.array}).dropna().reset_index(drop=True)
    merged = found if own is None else _newest(found, _spelled(own), data, known)
    return merged.astype("category").rename(data.label), kept if len(kept) else None


def _newest(newer: pd.Series, older: pd.Series, data: Data, known: Sequence[str] | None) -> pd.Series:
    """Return the newer word on each row. One that is no label, such as "pending", replaces none."""
    if known is not None and data.favourable:
        newer = newer.where(is_among(newer, (*known, *data.favourable)) | older.isna())
    return newer.fillna(older)


def as_labels(column: pd.Series, data: Data, known: Sequence[str] | None, notes: list[str]) -> Array:
    """Return the labels as numbers. `known` are the spellings that training saw, if the bundle has them."""
    column = column.mask(is_among(column, data.missing))
    labels = read_labels(Table(column.to_frame(), ""), data, whole=False)
    if not data.favourable:
        return labels
    if known is None:
        if others := _values(column[labels == 0]):
            notes.append(
                f"In {column.name!r}, these count as unfavourable: {others}. "
                "List under data.missing any that means no label."
            )
    elif (new := (labels == 0) & ~is_among(column, known)).any():
        notes.append(
            f"In {column.name!r}, training never saw {_values(column[new])}, so "
            f"{count(int(new.sum()), 'row')} went without a label. It saw {listing(known)}."
        )
        labels = np.where(new, np.nan, labels)
    if np.isfinite(labels).any() and not np.nansum(labels):
        notes.append("No label is favourable. Check that they are spelled as in data.favourable.")
    return labels


def _values(column: pd.Series) -> str:
    return listing(sorted(set(map(tidy, distinct(column)[1]))), 6)


def _spelled(column: pd.Series) -> pd.Series:
    codes, values = distinct(column)
    text = spread(np.array([tidy(value) for value in values], object), codes, None)
    return pd.Series(text, column.index, dtype="str")


def _label_key(data: Data) -> str:
    if not (key := data.row_id or data.id):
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


def _given(
    files: Sequence[SourceFile],
    data: Data,
    keys: Array,
    stated: Stated,
    known: Sequence[str] | None,
    notes: list[str],
) -> pd.Series:
    """Return each key's label in these files, if any. The files may hold labels for other windows too."""
    found = pd.concat([_read(file, data, stated, notes) for file in files], ignore_index=True)
    found = found[found["key"].isin(keys)]
    if known is not None and data.favourable:
        # Last month's "pending" does not dispute this month's outcome.
        real = is_among(found["label"], (*known, *data.favourable))
        found = found[real | ~found["key"].isin(found["key"][real])]
    found = found.drop_duplicates(["key", "meaning"])
    if (disputed := found["key"].duplicated()).any():
        raise InputError(
            f"{origin_of(files)}: {found['id'][disputed].iloc[0]!r} has two different labels. Keep one."
        )
    if found.empty:
        notes.append(f"No id of these rows has a label in {', '.join(file.basename for file in files[:3])}.")
    return found.set_index("key")["label"].reindex(keys)


def _read(file: SourceFile, data: Data, stated: Stated, notes: list[str]) -> pd.DataFrame:
    assert data.label is not None
    request = Request((key := _label_key(data), data.label), verbatim=(key,), decimal=data.decimal)
    shared = {name: value for name, value in stated.items() if name in ("encoding", "missing")}
    table = read_table([file], spelling_of(file, data, shared, request, Schema(()), notes), request)
    with naming(file.name):
        found = {"id": table[key].astype("str"), "key": id_keys(table[key])}
        found |= {"label": _spelled(table[data.label]), "meaning": read_labels(table, data, whole=False)}
    return pd.DataFrame(found).dropna()
