"""Asks a function for its answers, measures whether it repeats them, and holds it to those approved."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.features import ANSWER, Schema
from fairness_lib.data.tables.headers import GIVEN
from fairness_lib.data.tables.reading import Table
from fairness_lib.errors import FunctionChanged, InputError, NotAllowed, listing
from fairness_lib.models.function import progress
from fairness_lib.models.function.cells import cells_of, made_up
from fairness_lib.models.function.process import Process, failure
from fairness_lib.policy.training import Model
from fairness_lib.records.data import CellKind, FunctionPaper, Repeats
from fairness_lib.records.output import Files
from fairness_lib.storage.entries import hash_of, sha256
from fairness_lib.storage.folder import Folder
from fairness_lib.text import match_key

PAPER = "function.json"
# Rows go in about this many batches, of a size within these limits.
_BATCHES, _FEWEST, _MOST = 100, 32, 5000
# The rows that are asked again, and how many of them alone.
_REPEATED, _ALONE = 200, 3
# Scores may differ by this share of their spread, as 32-bit sums do from batch to batch.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Function:
    """The team's function, with what each column that it is given holds."""

    process: Process
    kinds: dict[str, CellKind]
    # Once it is approved, what it is held to.
    paper: FunctionPaper | None = None

    @classmethod
    def approved(cls, bundle: Files, store: str | None, folder: Path | None = None) -> Self | None:
        """Return any function that a bundle decides by. Refuse one whose files, or else answers, differ.

        Its files are looked for in `folder`, or else in FAIRGATE_CODE, or else where they were audited.
        """
        if PAPER not in bundle:
            return None
        paper: FunctionPaper = json.loads(bundle[PAPER])
        model = Model.model_validate(json.loads(bundle["policy.json"])["model"])
        folder = Path(folder or os.environ.get("FAIRGATE_CODE") or paper["folder"])
        places = (Path(folder, path).resolve() for path in ("", *paper["hashes"], model.python or ""))
        if store and any(place.is_relative_to(Path(store).resolve()) for place in places):
            raise NotAllowed("no code is run from a store. Name a folder outside it in FAIRGATE_CODE.")
        function = cls(Process(model, folder, paper["hashes"]), paper["columns"], paper)
        function.process.require_unchanged()
        if (then := paper["answers"]) is not None:
            now = function.ask(pd.DataFrame(paper["probes"], dtype=object).fillna(np.nan))
            if changed := function._differing(now, np.array(then)):
                raise FunctionChanged(
                    f"{model.function} is not the function that was audited: it answers {changed} of "
                    f"{len(then)} made-up rows otherwise. Its libraries, or something else that it uses, "
                    "changed. Restore that, or run the policy again."
                )
        return function

    def answered(self, table: Table) -> Table:
        """Return a table that was read for an approved function, with its answers."""
        assert self.paper is not None
        given = self.ask(cells_of(table, self.kinds))
        kept = [name for name in table.frame if not name.startswith(GIVEN)]
        return replace(table, frame=table.frame[kept].assign(**{self.paper["answer"]: given}))

    def examine(
        self, table: Table, schema: Schema, keep_in: Folder | None
    ) -> tuple[Array, Repeats, FunctionPaper]:
        """Return the answers to these rows, how well they repeat, and what an approval would be bound to.

        A store's folder keeps the answers until all are in, and no longer: they could go stale unseen.
        """
        cells = cells_of(table, self.kinds)
        probes = made_up(cells, schema)
        try:
            expected, again = self.ask(probes), self.ask(probes)
        except InputError as error:
            raise InputError(f"{error}\nIt was given made-up rows of each column's usual values.") from None
        model, steady = self.process.model, not self._differing(expected, again)
        terms = [model.function, model.python, model.levels, model.high_score]
        identity = hash_of([terms, self.process.hashes, steady and expected.tolist()])
        kept = _Kept(keep_in, identity, self.process) if keep_in else None
        given = self.ask(cells, kept)

        sample = np.random.default_rng(0).permutation(len(cells))[:_REPEATED]
        parts = np.split(sample, range(1, _ALONE + 1))
        first = np.concatenate([self.ask(cells.iloc[part]) for part in parts])
        self.process.stop()  # A seed may be drawn once, at import.
        second = np.concatenate([self.ask(cells.iloc[part]) for part in parts])
        differing = self._differing(first, second)
        if kept and kept.used and not differing and self._differing(first, given[sample]):
            # Something that no hash covers has changed since they were kept.
            kept.clear()
            given = self.ask(cells, kept)
        if kept:
            kept.clear()
        repeats = Repeats(rows=len(sample), again=differing, regrouped=self._differing(first, given[sample]))
        hashes = dict(sorted(self.process.hashes.items()))
        paper = FunctionPaper(
            folder=str(self.process.folder),
            hashes=hashes,
            columns=self.kinds,
            answer=ANSWER + hash_of([terms, hashes])[:12],
            probes=cast(dict[str, list[Any]], probes.where(probes.notna(), None).to_dict("list")),
            answers=expected.tolist() if steady and not differing else None,
        )
        return given, repeats, paper

    def ask(self, cells: pd.DataFrame, kept: "_Kept | None" = None) -> Array:
        """Return a number for each row: its score, or the place of its decision from the worst."""
        size, found = min(max(len(cells) // _BATCHES, _FEWEST), _MOST), [np.empty(0)]
        for start in range(0, len(cells), size):
            found.append(self._batch(cells.iloc[start : start + size], kept))
            if len(cells) > _REPEATED:
                progress.get()(start, min(start + size, len(cells)), len(cells))
        return np.concatenate(found)

    def _batch(self, cells: pd.DataFrame, kept: "_Kept | None" = None) -> Array:
        batch = json.dumps({"cells": cells.to_dict("list"), "kinds": self.kinds}).encode()
        if kept and (found := kept.find(batch)) is not None:
            return found
        numbers = _as_numbers(self.process.call(batch), len(cells), self.process.model)
        if kept:
            kept.add(batch, numbers)
        return numbers

    def _differing(self, one: Array, other: Array) -> int:
        allowed = _ROUNDING * one.std() if self.process.model.high_score and len(one) else 0
        return int((abs(one - other) > allowed).sum())


@dataclass
class _Kept:
    """Answers in a store's cache, under the function's identity and the batch, with its files' hashes."""

    folder: Folder
    identity: str
    process: Process
    used: bool = False
    names: set[str] = field(default_factory=set)

    def find(self, batch: bytes) -> Array | None:
        with suppress(ValueError):
            hashes, numbers = json.loads(self.folder.read(self._name(batch)) or b"")
            if not self.process.changed(hashes):
                self.process.hashes, self.used = hashes | self.process.hashes, True
                return np.array(numbers)
        return None

    def add(self, batch: bytes, numbers: Array) -> None:
        self.folder.write(self._name(batch), json.dumps([self.process.hashes, numbers.tolist()]).encode())

    def clear(self) -> None:
        for name in self.names:
            self.folder.remove(name)

    def _name(self, batch: bytes) -> str:
        self.names.add(name := f"cache/{sha256(self.identity.encode() + batch)}.answers")
        return name


def _as_numbers(given: list[Any], rows: int, model: Model) -> Array:
    """Read answers as the policy describes them. None is guessed at, and no row is passed over."""
    if len(given) != rows:
        raise failure(model, f"gave {len(given):,} answers to {rows:,} rows.")
    if blank := sum(each is None or each == "" for each in given):
        raise failure(model, f"left {blank:,} of {rows:,} rows without an answer. Every row needs one.")
    if model.high_score:
        wanted = "With model.high_score, it must give finite numbers."
        numbers = [each if type(each) in (int, float) else np.nan for each in given]
    elif model.levels:
        wanted = f"model.levels lists {listing(model.levels)}. Scores need high_score, and a cutoff."
        places = {match_key(name): place for place, name in enumerate(model.levels)}
        numbers = [places.get(match_key(each), np.nan) for each in given]
    else:
        wanted = "Give true for favourable, or else false. Names need model.levels, and numbers high_score."
        numbers = [each if type(each) is bool else np.nan for each in given]
    if (odd := ~np.isfinite(found := np.array(numbers, float))).any():
        raise failure(model, f"answered {listing([given[odd.argmax()]])}. {wanted}")
    return found
