"""Runs recorded straight into a store, for tests of what happens after training."""

import json

import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fairness_lib.policy.schema import Policy
from fairness_lib.registry.bundle import write_bundle
from fairness_lib.registry.identity import public_line
from fairness_lib.registry.runs import record_run
from fairness_lib.registry.state import model_of


def policy_with(name="loans", tables=None, **gate):
    rule = {"metric": "demographic_parity", "by": ["sex"], "max_gap": 0.1}
    data = {"source": "loans.csv", "label": "repaid", "favourable": [1]}
    given = {"name": name, "data": data, "sensitive": {"sex": {}}, "rule": [rule], "gate": gate}
    return Policy.model_validate(given | (tables or {}))


def record(store, data=1, verdict="pass", policy=None, rows=None, files=None, **document):
    """Each `data` number stands for another data set, with its own model and test rows."""
    policy = policy or policy_with()
    audit = {"verdict": verdict, "rows": 100, "rules": [], "groups": []} if verdict else None
    parts = {"policy.json": policy.record(), "audit.json": audit}
    files = files or {"model.json": json.dumps({"data": data}).encode()}
    bundle = audit and write_bundle(
        store, files | {name: json.dumps(p).encode() for name, p in parts.items()}
    )
    live = model_of(store, policy.name).live
    given = {"author": "trainer", "final": audit, "champion": live and {"version": live, "worse": False}}
    keys = np.arange(100) + 1000 * data if rows is None else np.array(rows)
    return record_run(
        store,
        policy,
        given | {"hashes": {"data": f"data {data}", "bundle": bundle}} | document,
        draw=lambda drawn: f"<p>{drawn['run']}</p>",
        test_keys=keys if audit else None,
    )


def key_file(path, passphrase=None):
    """Writes a private key as ssh-keygen does, and returns its public line."""
    key, form = Ed25519PrivateKey.generate(), serialization.PrivateFormat.OpenSSH
    locking = serialization.NoEncryption()
    if passphrase:
        locking = form.encryption_builder().kdf_rounds(1).build(passphrase.encode())
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, locking))
    return public_line(key)
