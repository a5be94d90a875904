"""Finds single entries of a long ledger through its indexes, without reading the others."""

from contextlib import suppress
from typing import Literal, get_args

import sqlalchemy as sql
from sqlalchemy.exc import ProgrammingError

from fairness_lib.storage.entries import Entry, Link, entry_between, hash_of

ENTRIES = sql.table(
    "fairgate_entries", *map(sql.column, ("number", "name_hash", "body_hash", "hash", "body"))
)
IndexedKind = Literal["publish", "rollback", "approvers"]


def _is_kind(kind: str) -> str:
    """A body has one spelling, with sorted keys. A partial index serves only a query that quotes its test."""
    return f"""body LIKE '%,"kind":"{kind}","name":%'"""


def add_indexes(connection: sql.Connection) -> None:
    """Make the indexes if they are absent and this user may. They only save time, so need no migration."""
    if sql.inspect(connection).has_index(ENTRIES.name, f"fairgate_{get_args(IndexedKind)[-1]}"):
        return
    with suppress(ProgrammingError), connection.begin_nested():
        for kind in get_args(IndexedKind):
            index = f"CREATE INDEX IF NOT EXISTS fairgate_{kind} ON {ENTRIES.name} (name_hash, number)"
            connection.execute(sql.text(f"{index} WHERE {_is_kind(kind)}"))


class Search:
    """One model's entries, by their numbers in the ledger."""

    def __init__(self, connection: sql.Connection, name: str) -> None:
        self._connection = connection
        self._numbers = sql.select(ENTRIES.c.number).where(ENTRIES.c.name_hash == hash_of(name))
        # Entries are only appended, so stopping here gives every query the same ledger.
        self.length: int = connection.scalar(sql.select(sql.func.max(ENTRIES.c.number))) or 0

    def every(self, kind: IndexedKind) -> list[int]:
        return list(self._connection.scalars(self._of_kind(kind)))

    def newest(self, kind: IndexedKind) -> int | None:
        return self._connection.scalar(self._of_kind(kind).order_by(ENTRIES.c.number.desc()).limit(1))

    def nth(self, kind: IndexedKind, place: int) -> int | None:
        """Return the entry of this kind at a place that counts from 1."""
        return self._connection.scalar(
            self._of_kind(kind).order_by(ENTRIES.c.number).offset(place - 1).limit(1)
        )

    def about(self, run: str, until: int) -> list[int]:
        """Return the entries on a run, from the one that recorded it."""
        named = ENTRIES.c.body.contains(f'"run":"{run}","signature":', autoescape=True)
        own = self._numbers.where(named, ENTRIES.c.number <= until)
        recorded = own.where(sql.text(_is_kind("run"))).order_by(ENTRIES.c.number.desc()).limit(1)
        first = self._connection.scalar(recorded) or until
        return list(self._connection.scalars(own.where(ENTRIES.c.number >= first)))

    def entry(self, number: int) -> Entry:
        rows = self._connection.execute(
            sql.select(ENTRIES).where(ENTRIES.c.number.between(number - 1, number + 1))
        )
        links = {at: Link(at, *map(str, texts)) for at, *texts in rows}
        return entry_between(links.get(number - 1), links[number], links.get(number + 1))

    def _of_kind(self, kind: IndexedKind) -> "sql.Select[int]":
        return self._numbers.where(sql.text(_is_kind(kind)), ENTRIES.c.number <= self.length)
