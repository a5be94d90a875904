"""A published model, ready to decide on new rows."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from fairness_lib.data.columns import id_columns
from fairness_lib.errors import InputError
from fairness_lib.models.decider import Decider
from fairness_lib.policy.inputs import Data
from fairness_lib.policy.record import PolicyRecord
from fairness_lib.records.audit import FinalAudit
from fairness_lib.records.output import Files
from fairness_lib.serving.input_format import Stated, spelling_of, spelling_of_frame
from fairness_lib.tables.headers import Request
from fairness_lib.tables.reading import Table, naming, stream_table, table_from_frame
from fairness_lib.tables.sources import SourceFile
from fairness_lib.text import count, match_key


class PublishedModel:
    """One version of a model. `predict`, `name` and `version` are public; the rest serves the commands."""

    def __init__(self, files: Files, name: str, version: int) -> None:
        self.name, self.version = name, version
        self.decider = Decider.load(files)
        self.policy: PolicyRecord = json.loads(files["policy.json"])
        self.audit: FinalAudit = json.loads(files["audit.json"])
        self.data = Data.model_validate(self.policy["data"])
        self.ids = id_columns(self.data)

    def __repr__(self) -> str:
        return f"PublishedModel({self.name!r}, version={self.version})"

    def predict(self, frame: pd.DataFrame, *, reasons: bool = False) -> pd.DataFrame:
        """Decide on new rows.

        Parameters
        ----------
        frame : DataFrame
            The columns that the model reads, in any order. Others are ignored.
        reasons : bool, default False
            Add the features that most lowered each unfavourable score.

        Returns
        -------
        DataFrame
            One row for each of the frame's, under its index, with the columns of `fairgate predict`: any ids,
            `score` and `favourable` (or `prediction`, for a numeric label), and `version`.
            docs/predicting.md describes them all.

        Raises
        ------
        InputError
            If a column is missing, or holds a value that cannot be read.

        Examples
        --------
        With a model named "loans" published in the default store:

        >>> from fairness_lib import load_model
        >>> from fairness_lib.data.simulation import loans
        >>> answers = load_model("loans").predict(loans(rows=3, seed=1))
        >>> answers[["score", "favourable", "version"]].shape
        (3, 3)
        """
        spelling = spelling_of_frame(frame, self.data)
        table = table_from_frame(frame, spelling, self.request())
        places = Request(optional=self.ids).select(list(map(str, frame.columns)), table.origin)
        ids = {name: frame.iloc[:, found[0]].array for name, found in places.items()}
        answers = self._answers(table, ids, spelling.date_format, reasons)
        answers.index = frame.index
        return answers

    def predict_files(
        self, files: Sequence[SourceFile], stated: Stated, notes: list[str], *, reasons: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Yield the decisions on these files, piece by piece. `notes` is complete after the last."""
        request, present = self.request(optional=self.ids), None
        unknown: Counter[str] = Counter()
        for file in files:
            spelling = spelling_of(file, self.data, stated, request, self.decider.schema, notes)
            for table in stream_table(file, spelling, request, notes):
                ids = {name: table[name].array for name in self.ids if name in table}
                if present is not None and present != list(ids):
                    raise InputError(f"{file.name}: its id columns differ from those of {files[0].name}.")
                present = list(ids)
                yield self._answers(table, ids, spelling.date_format, reasons)
                unknown.update(self.decider.schema.unknown_values(table))
        notes += [
            f"Column {name!r} has a value that the model does not know in {count(rows, 'row')}. "
            "Such a value is read as a rare one."
            for name, rows in (+unknown).items()
        ]
        absent = [name for name in self.ids if name not in (present or ())]
        notes += [f"There is no id column {name!r}, so match the output by position." for name in absent]

    def request(
        self, required: tuple[str, ...] = (), optional: tuple[str, ...] = (), ids: tuple[str, ...] = ()
    ) -> Request:
        """Return the request for the columns that the model reads, and for these others."""
        verbatim = (*self.decider.verbatim, *self.ids, *ids)
        return Request(tuple(dict.fromkeys((*self.decider.columns, *required))), optional, verbatim=verbatim)

    def _answers(
        self, table: Table, ids: dict[str, ExtensionArray], date_format: str | None, reasons: bool
    ) -> pd.DataFrame:
        with naming(table.origin):
            columns = {name: each.array for name, each in self.decider.decide(table, date_format).items()}
            if "fallback" in columns:
                columns["fallback"] = np.asarray(columns["fallback"], np.int8)
            columns["version"] = np.full(len(table), self.version)
            if reasons:
                columns |= {
                    name: each.array for name, each in self.decider.reasons(table, date_format).items()
                }
        own = {match_key(name): name for name in self.ids}
        named = {own[match_key(name)]: values for name, values in ids.items()}
        ordered = {
            f"id_{name}" if name in columns else name: named[name] for name in self.ids if name in named
        }
        return pd.DataFrame(ordered | columns)
