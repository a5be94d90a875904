"""Secrets that let a person into the console for a while: invitations and sessions.

They lie beside the ledger, so that every machine sees them and an invitation is used only once. They are no
evidence: dropping the table only signs everyone out. It holds hashes, so a copy of it lets nobody in.
"""

import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, TypedDict

import sqlalchemy as sql

from fairness_lib.records.ledger import SignIn
from fairness_lib.storage.entries import now, sha256
from fairness_lib.storage.ledger import Ledger

Kind = Literal["invitation", "session"]
Role = Literal["reviewer", "viewer"]

_TICKETS = sql.Table(
    "fairgate_tickets",
    sql.MetaData(),
    sql.Column("hash", sql.String(64), primary_key=True),
    sql.Column("kind", sql.String(16), nullable=False),
    sql.Column("expires", sql.Double, nullable=False),
    sql.Column("holder", sql.Text, nullable=False),
)


class Holder(TypedDict):
    name: str
    role: Role
    sign_in: SignIn
    # What an OpenID provider vouched for. The role is worked out from these at each visit.
    address: str | None
    groups: list[str]


@dataclass(frozen=True)
class Ticket:
    hash: str
    kind: Kind
    expires: datetime
    holder: Holder


class Tickets:
    def __init__(self, ledger: Ledger) -> None:
        """Make the table, if this is its first use."""
        self._ledger = ledger
        with ledger.connected(lock=False) as connection:
            exists = sql.inspect(connection).has_table(_TICKETS.name)
        if not exists:
            with ledger.connected(lock=True, create=True) as connection:
                _TICKETS.create(connection, checkfirst=True)

    def issue(self, kind: Kind, holder: Holder, lasts: timedelta) -> tuple[str, datetime]:
        """Return a new ticket's secret, and when it expires."""
        with self._ledger.connected(lock=True) as connection:
            return _issue(connection, kind, holder, lasts)

    def find(self, kind: Kind, secret: str) -> Ticket | None:
        with self._ledger.connected(lock=False) as connection:
            return _find(connection, kind, secret)

    def redeem(self, invitation: str, lasts: timedelta) -> str | None:
        """Trade an invitation for a session's secret. Of all who try one invitation, one succeeds."""
        with self._ledger.connected(lock=True) as connection:
            if (found := _find(connection, "invitation", invitation)) is None:
                return None
            connection.execute(sql.delete(_TICKETS).where(_TICKETS.c.hash == found.hash))
            return _issue(connection, "session", found.holder, lasts)[0]

    def valid(self) -> list[Ticket]:
        with self._ledger.connected(lock=False) as connection:
            return _valid(connection)

    def revoke(self, tickets: list[Ticket]) -> None:
        with self._ledger.connected(lock=True) as connection:
            connection.execute(sql.delete(_TICKETS).where(_TICKETS.c.hash.in_(each.hash for each in tickets)))


def _hashed(secret: str) -> str:
    return sha256(secret.encode(errors="replace"))


def _issue(connection: sql.Connection, kind: Kind, holder: Holder, lasts: timedelta) -> tuple[str, datetime]:
    secret, expires = secrets.token_hex(24), now() + lasts
    connection.execute(sql.delete(_TICKETS).where(_TICKETS.c.expires <= now().timestamp()))
    connection.execute(
        sql.insert(_TICKETS).values(
            hash=_hashed(secret), kind=kind, expires=expires.timestamp(), holder=json.dumps(holder)
        )
    )
    return secret, expires


def _find(connection: sql.Connection, kind: Kind, secret: str) -> Ticket | None:
    return next(iter(_valid(connection, _TICKETS.c.kind == kind, _TICKETS.c.hash == _hashed(secret))), None)


def _valid(connection: sql.Connection, *tests: sql.ColumnElement[bool]) -> list[Ticket]:
    wanted = sql.select(_TICKETS).where(_TICKETS.c.expires > now().timestamp(), *tests)
    return [
        Ticket(row.hash, row.kind, datetime.fromtimestamp(row.expires, UTC), json.loads(row.holder))
        for row in connection.execute(wanted.order_by(_TICKETS.c.expires))
    ]
