"""Who someone is: a name that they declare, or an Ed25519 key that signs."""

import base64
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fairness_lib.errors import InputError
from fairness_lib.storage.entries import Entry

Key = Ed25519PrivateKey
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")


def person(name: str) -> str:
    """Return a name without case, accents, spacing, punctuation or a mail domain, for comparing."""
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", name).casefold()).strip().lstrip("@")
    return "".join(letter for letter in text.partition("@")[0] if unicodedata.category(letter)[0] in "LMN")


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


def public_line(key: Key) -> str:
    encoding, form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_key().public_bytes(encoding, form).decode()


def signed(entry: Entry, key: Key) -> Entry:
    entry = replace(entry, key=public_line(key))
    return replace(entry, signature=base64.b64encode(key.sign(entry.statement())).decode())


def signature_holds(entry: Entry) -> bool:
    try:
        key = serialization.load_ssh_public_key((entry.key or "").encode())
        if not isinstance(key, Ed25519PublicKey):
            return False
        key.verify(base64.b64decode(entry.signature or ""), entry.statement())
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True
