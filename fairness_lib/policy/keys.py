"""Approvers' public keys, as a policy lists them: OpenSSH Ed25519 keys, and passkeys."""

from dataclasses import dataclass
from typing import Any, Self

_PASSKEY = "passkey"
# A line of each kind has this many words before its comment.
_SSH_WORDS, _PASSKEY_WORDS = 2, 4


@dataclass(frozen=True)
class PublicPasskey:
    """A passkey's public part. It works only on the site with this host name."""

    site: str
    credential: bytes
    # In COSE's encoding, as WebAuthn gives it.
    key: bytes

    @classmethod
    def from_line(cls, line: str) -> Self:
        from webauthn.helpers import base64url_to_bytes

        _, site, credential, key = line.split()[:_PASSKEY_WORDS]
        return cls(site, base64url_to_bytes(credential), base64url_to_bytes(key))

    @property
    def line(self) -> str:
        from webauthn.helpers import bytes_to_base64url

        return " ".join([_PASSKEY, self.site, *map(bytes_to_base64url, (self.credential, self.key))])


def webauthn_errors() -> tuple[type[Exception], ...]:
    """Return what webauthn raises on a malformed key or answer. It checks few shapes before it uses them."""
    from webauthn.helpers.exceptions import WebAuthnException

    return WebAuthnException, ValueError, LookupError, TypeError, AttributeError


def is_passkey(line: str | None) -> bool:
    return (line or "").split()[:1] == [_PASSKEY]


def named_keys(given: Any) -> dict[str, str]:
    """Return each approver's key by name, from a table or from lines whose comments are the names."""
    if not isinstance(given, list | dict):
        raise ValueError('write approvers = { name = "ssh-ed25519 AAAA..." }')
    listed = given.items() if isinstance(given, dict) else [(_comment(str(line)), line) for line in given]
    keys: dict[str, str] = {}
    for name, line in listed:
        text = _passkey_line(str(line)) if is_passkey(str(line)) else _ssh_line(str(line))
        if text is None or not name.strip():
            raise ValueError(
                "each approver needs a name and the one line of an Ed25519 .pub file, "
                "or the whole line that the console gave for a passkey"
            )
        if name in keys or text in keys.values():
            raise ValueError(f"{name!r} repeats a name or a key; one person has one of each")
        keys[name] = text
    return keys


def _comment(line: str) -> str:
    return " ".join(line.split()[_PASSKEY_WORDS if is_passkey(line) else _SSH_WORDS :])


def _ssh_line(line: str) -> str | None:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = serialization.load_ssh_public_key(line.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        return None
    if not isinstance(key, Ed25519PublicKey):
        return None
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def _passkey_line(line: str) -> str | None:
    from webauthn.helpers import decode_credential_public_key, decoded_public_key_to_cryptography

    try:
        passkey = PublicPasskey.from_line(line)
        decoded_public_key_to_cryptography(decode_credential_public_key(passkey.key))
    except webauthn_errors():
        return None
    return passkey.line
