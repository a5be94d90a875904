"""Approvers' public keys, as a policy lists them."""

from typing import Any


def named_keys(given: Any) -> dict[str, str]:
    """Return each approver's key by name, from a table or from .pub lines whose comments are the names."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if not isinstance(given, list | dict):
        raise ValueError('write approvers = { name = "ssh-ed25519 AAAA..." }')
    listed = given.items() if isinstance(given, dict) else [(" ".join(str(k).split()[2:]), k) for k in given]
    keys: dict[str, str] = {}
    for name, line in listed:
        try:
            key = serialization.load_ssh_public_key(str(line).strip().encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey) or not name.strip():
            raise ValueError("each approver needs a name and the one line of an Ed25519 .pub file")
        text = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
        if name in keys or text in keys.values():
            raise ValueError(f"{name!r} repeats a name or a key; one person has one of each")
        keys[name] = text
    return keys
