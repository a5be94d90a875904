"""Runs recorded straight into a store, for tests of what happens after training."""

import contextlib
import json
import random

import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.errors import Refusal
from fairness_lib.governance import approvals
from fairness_lib.governance.approvals import Act
from fairness_lib.governance.identity import public_line
from fairness_lib.governance.memory import put_keys
from fairness_lib.governance.recording import Submission, commit, propose
from fairness_lib.governance.state import changing, find_run, model_of
from fairness_lib.jobs.run import Origin, about_the_data
from fairness_lib.policy.schema import Policy
from fairness_lib.report.wording import worded
from fairness_lib.storage.entries import hash_of, head_of
from fairness_lib.storage.store import Store, write_bundle
from support.commands import fairgate


def policy_with(name="loans", tables=None, **keys):
    rule = {"metric": "demographic_parity", "by": ["sex"], "max_gap": 0.1}
    data = {"source": "loans.csv", "label": "repaid", "favourable": [1]}
    given = {"name": name, "data": data, "sensitive": {"sex": {}}, "rule": [rule], "gate": keys}
    return Policy.model_validate(given | (tables or {}))


def record(
    store,
    data=1,
    verdict="pass",
    policy=None,
    rows=None,
    files=None,
    draw=None,
    rules=(),
    audited=(),
    **found,
):
    """Each `data` number stands for another data set, with its own model and test rows."""
    audit = (
        {"verdict": verdict, "rows": 100, "rules": list(rules), "groups": [], **dict(audited)}
        if verdict
        else None
    )
    files = files or {"model.json": json.dumps({"data": data}).encode()}
    keys = np.arange(100) + 1000 * data if rows is None else np.array(rows)
    return record_model(store, policy or policy_with(), f"data {data}", audit, files, keys, draw, **found)


def record_model(store, policy, data_hash, audit, files, test_keys, draw=None, exposure=None, **found):
    """Brings a whole run record to the gate. Unless `found` says otherwise, it equals the live model."""
    facts = {"rows": {"read": 100, "excluded": 0, "development": 0, "test": 100}, "excluded": {}, "notes": []}
    origin = Origin("trainer", "2026-03-01T10:30:00+00:00", Snapshot([], [], []))
    draft = about_the_data(policy, origin, facts, {"checks": [], "profile": None})
    papers = {"policy.json": policy.record(), "audit.json": audit}
    bundle = audit and write_bundle(
        store, files | {name: json.dumps(p).encode() for name, p in papers.items()}
    )
    live = model_of(store, policy.name).current
    champion = live and {"version": live, "worse": False, "difference": 0, "detail": "They are equal."}
    draft |= {"final": audit, "champion": champion} | found
    draft["hashes"] |= {"data": data_hash, "bundle": bundle, "audit": audit and hash_of(draft["final"])}
    artifacts = {"test_keys" if audit else "row_keys": put_keys(store, test_keys)}
    artifacts |= {} if exposure is None else {"exposure": store.put_table(exposure)}
    draw = draw or (lambda run: f"<p>{run['run']}</p>")
    return commit(store, propose(store, Submission(draft, artifacts, policy.mlflow, draw, worded)))


def key_file(path, passphrase=None):
    """Writes a private key as ssh-keygen does, and returns its public line."""
    key, form = Ed25519PrivateKey.generate(), serialization.PrivateFormat.OpenSSH
    locking = serialization.NoEncryption()
    if passphrase:
        locking = form.encryption_builder().kdf_rounds(1).build(passphrase.encode())
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, locking))
    return public_line(key)


class Desk:
    """A store, and the commands as a reviewer gives them."""

    def __init__(self, folder):
        self.folder, self.store = folder, Store.open(folder, create=True)

    def record(self, *arguments, **options):
        return record(self.store, *arguments, **options)

    def command(self, *arguments):
        return fairgate(*arguments, "--store", self.folder)

    def decide(self, *arguments, by="reviewer"):
        return self.command(*arguments, "--by", by, "--reason", "Read the report.")

    @property
    def live(self):
        return model_of(self.store, "loans").live

    @property
    def kinds(self):
        return [entry.kind for entry in model_of(self.store, "loans").entries]

    @property
    def head(self):
        return head_of(self.store.links())


def record_automatically(files, folder):
    record(Store.open(folder, create=True), files=files, policy=policy_with(approval="auto"))


def contend(location, ledger, worker, models, start, results):
    """One of several processes that decide at once. Reports each decision that was acknowledged."""
    start.wait()
    store, chance, acknowledged = Store.open(location, ledger), random.Random(worker), []
    for turn in range(8):
        data, reason = 100 * worker + turn, f"turn {turn}"
        if chance.random() < 0.5:
            record(store, data, files=models[data % 2])
        run, kind = model_of(store, "loans").candidate.id, chance.choice(["approve", "reject", "rollback"])
        with contextlib.suppress(Refusal):
            version = getattr(approvals, kind)(
                store, "loans" if kind == "rollback" else run, Act(f"w{worker}", reason)
            )
            acknowledged.append((kind, run, version, f"w{worker}", reason))
    results.put(acknowledged)


def publish_run(store, run_id):
    """Publishes with no new approval, as a front end with a fault might."""
    _, found = find_run(store, run_id)
    with changing(store, found.name) as change:
        return approvals.publish_within(store, change, change.model.runs[found.id])
