"""Signs a ledger entry with a passkey, and checks such a signature with no server.

A browser holds the key, so signing takes two rounds. The first drafts the entry. The browser signs its hash
as a WebAuthn challenge, and the second round records the same entry with that answer.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from fairness_lib.errors import NotAllowed
from fairness_lib.policy.keys import PublicPasskey, webauthn_errors
from fairness_lib.storage.entries import Entry, canonical

TIME_TO_SIGN = timedelta(minutes=10)
# The parts of WebAuthn's assertion that the ledger keeps, each in base64url.
_KEPT = ("authenticatorData", "clientDataJSON", "signature")


@dataclass(frozen=True)
class Assertion:
    """A browser's answer as JSON, with the time and the place in the ledger of the draft that it signed."""

    credential: str
    at: str
    previous: str


@dataclass(frozen=True)
class Passkey:
    """A pinned passkey's line, and in the second round its answer."""

    line: str
    assertion: Assertion | None = None


class SignatureNeeded(Exception):
    """The rules allow this entry, once the passkey has signed it. Nothing has been written."""

    def __init__(self, draft: Entry) -> None:
        self.draft = draft


def challenge_of(entry: Entry) -> bytes:
    return hashlib.sha256(entry.statement()).digest()


def signed(draft: Entry, assertion: Assertion | None) -> Entry | None:
    """Return a new draft as the passkey signed it, or None if it must sign now.

    It must sign again if it took too long, or if another entry has taken that place in the ledger.
    """
    if assertion is None or assertion.previous != draft.previous:
        return None
    try:
        if not timedelta() <= draft.time - datetime.fromisoformat(assertion.at) <= TIME_TO_SIGN:
            return None
        response = json.loads(assertion.credential)["response"]
        entry = replace(draft, at=assertion.at, signature=canonical({part: response[part] for part in _KEPT}))
    except (ValueError, KeyError, TypeError, RecursionError):
        entry = draft
    if not signature_holds(entry):
        raise NotAllowed("the signature is not that of the pinned passkey on this decision.")
    return entry


def signature_holds(entry: Entry) -> bool:
    """Return whether the entry's passkey signed it on its own site, with its holder verified."""
    from webauthn import verify_authentication_response
    from webauthn.helpers import base64url_to_bytes, bytes_to_base64url

    try:
        passkey, response = PublicPasskey.from_line(entry.key or ""), json.loads(entry.signature or "")
        origin = json.loads(base64url_to_bytes(response["clientDataJSON"]))["origin"]
        name = bytes_to_base64url(passkey.credential)
        verify_authentication_response(
            credential={"id": name, "rawId": name, "type": "public-key", "response": response},
            expected_challenge=challenge_of(entry),
            expected_rp_id=passkey.site,
            expected_origin=origin,
            credential_public_key=passkey.key,
            # A challenge fits one place in one ledger, so no counter is needed against replays.
            credential_current_sign_count=0,
            require_user_verification=True,
        )
        return urlsplit(origin).hostname == passkey.site
    except webauthn_errors():
        return False
