"""Invites people to the console, and shuts them out."""

from datetime import timedelta
from typing import TypedDict

from fairness_lib.errors import InputError
from fairness_lib.governance.approvals import checked_name
from fairness_lib.governance.identity import Person
from fairness_lib.policy.section import duration
from fairness_lib.records.ledger import SignIn
from fairness_lib.storage.store import Store
from fairness_lib.storage.tickets import Holder, Kind, Role, Ticket, Tickets

INVITATION_PATH = "/invitation/"
LONGEST_INVITATION = timedelta(days=7)


class Invitation(TypedDict):
    name: str
    role: Role
    invited_by: str
    url: str
    expires: str


class Admission(TypedDict):
    """A session or an unused invitation, without its secret."""

    name: str
    role: Role
    kind: Kind
    sign_in: SignIn
    expires: str


def invite(store: Store, name: str, role: Role, by: str, base: str, lasts: str) -> Invitation:
    try:
        if (time := duration(lasts)) > LONGEST_INVITATION:
            raise ValueError(lasts)
    except ValueError:
        raise InputError(
            f"an invitation lasts for a time such as '30 minutes', and at most 7 days, not {lasts!r}.",
            keys=["expires"],
        ) from None
    name = checked_name(name, keys=())
    holder = Holder(
        name=name, role=role, sign_in={"method": "invited", "invited_by": by}, address=None, groups=[]
    )
    secret, expires = Tickets(store.ledger).issue("invitation", holder, time)
    url = f"{base}{INVITATION_PATH}{secret}"
    return Invitation(
        name=name, role=role, invited_by=by, url=url, expires=expires.isoformat(timespec="seconds")
    )


def admitted(store: Store) -> list[Admission]:
    return list(map(_admission, Tickets(store.ledger).valid()))


def revoke(store: Store, name: str | None) -> list[Admission]:
    """End the sessions and invitations of everyone who goes by this name, or with None of all."""
    tickets = Tickets(store.ledger)
    theirs = [each for each in tickets.valid() if name is None or person_of(each).is_among([name])]
    tickets.revoke(theirs)
    return list(map(_admission, theirs))


def person_of(ticket: Ticket) -> Person:
    return Person(ticket.holder["name"], ticket.holder["sign_in"])


def _admission(ticket: Ticket) -> Admission:
    holder, expires = ticket.holder, ticket.expires.isoformat(timespec="seconds")
    return Admission(
        name=holder["name"], role=holder["role"], kind=ticket.kind, sign_in=holder["sign_in"], expires=expires
    )
