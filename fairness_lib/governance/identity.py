"""Who someone is: a name that they declare, a sign-in to the console, or a key that signs."""

import base64
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self, cast

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fairness_lib.errors import InputError
from fairness_lib.governance import passkeys
from fairness_lib.policy.keys import is_passkey
from fairness_lib.policy.training import Strength
from fairness_lib.records.ledger import SignIn
from fairness_lib.storage.entries import Entry

Key = Ed25519PrivateKey
Signer = Key | passkeys.Passkey
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")


@lru_cache(maxsize=4096)
def person(name: str) -> str:
    """Return a name without case, accents, spacing, punctuation or a mail domain, for comparing."""
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", name).casefold()).strip().lstrip("@")
    return "".join(letter for letter in text.partition("@")[0] if unicodedata.category(letter)[0] in "LMN")


@dataclass(frozen=True)
class Person:
    """Someone who decides. With no sign-in, the name is only their word."""

    name: str
    sign_in: SignIn | None = None

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(entry.by or "", cast(SignIn | None, entry.details.get("sign_in")))

    @property
    def strength(self) -> Strength:
        """How surely they are known, leaving any signature aside."""
        return self.sign_in["method"] if self.sign_in else "self-declared"

    @property
    def names(self) -> list[str]:
        others = self.sign_in["names"] if self.sign_in and self.sign_in["method"] == "oidc" else []
        return [self.name, *others]

    def is_among(self, names: Iterable[str]) -> bool:
        return not set(map(person, self.names)).isdisjoint(map(person, names))

    def same_as(self, other: "Person") -> bool:
        """Return whether two may be one person. Only their common provider can tell namesakes apart."""
        ours, theirs = self.sign_in, other.sign_in
        if ours and theirs and ours["method"] == "oidc" and theirs["method"] == "oidc":
            if (ours["issuer"], ours["subject"]) == (theirs["issuer"], theirs["subject"]):
                return True
            if ours["issuer"] == theirs["issuer"]:
                return person(self.name) == person(other.name)
        return self.is_among(other.names)


def read_key(path: Path, passphrase: Callable[[], str]) -> Key:
    """Read an OpenSSH private key. The passphrase is asked for only if the key has one."""
    try:
        content = path.expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"the key {path} cannot be read: {error.strerror}.", keys=["key"]) from None
    try:
        key = serialization.load_ssh_private_key(content, None)
    except TypeError:
        secret = passphrase().encode(errors="surrogateescape")
        try:
            key = serialization.load_ssh_private_key(content, secret)
        except (TypeError, ValueError):
            raise InputError(f"{path}: the passphrase is wrong.") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Key):
        raise InputError(
            f"{path}: not an OpenSSH Ed25519 private key. Give the file without .pub, "
            "as made by `ssh-keygen -t ed25519`.",
            keys=["key"],
        )
    return key


def public_line(key: Signer) -> str:
    if isinstance(key, passkeys.Passkey):
        return key.line
    encoding, form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_key().public_bytes(encoding, form).decode()


def signed(entry: Entry, key: Key) -> Entry:
    entry = replace(entry, key=public_line(key))
    return replace(entry, signature=base64.b64encode(key.sign(entry.statement())).decode())


def signature_holds(entry: Entry) -> bool:
    if is_passkey(entry.key):
        return passkeys.signature_holds(entry)
    try:
        key = serialization.load_ssh_public_key((entry.key or "").encode())
        if not isinstance(key, Ed25519PublicKey):
            return False
        key.verify(base64.b64decode(entry.signature or ""), entry.statement())
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True
