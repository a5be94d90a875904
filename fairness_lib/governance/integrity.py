"""Checks that a run's stored files are the ones that its ledger entry describes."""

import json
from collections.abc import Mapping

from fairness_lib.errors import Damaged
from fairness_lib.governance.gate import outcome_of, place_of, terms_of
from fairness_lib.governance.lifecycle import Run
from fairness_lib.storage.bundle import Reader, checked_bundle
from fairness_lib.storage.entries import hash_of, sha256
from fairness_lib.storage.store import artifact_name, damaged


def checked_artifact(read: Reader, ref: str) -> bytes:
    content = read(artifact_name(ref))
    if content is None or sha256(content) != ref[:64]:
        raise damaged(artifact_name(ref), content)
    return content


def require_bundle(read: Reader, run: Run) -> None:
    """Check every byte of a run's bundle, and that the ledger tells the truth about its policy and audit."""
    files = checked_bundle(read, run.bundle)
    try:
        policy, audit = json.loads(files["policy.json"]), json.loads(files["audit.json"])
        found = {"name": policy["name"], "verdict": audit["verdict"], "quorum": None, **terms_of(policy)}
    except (KeyError, TypeError, ValueError):
        raise Damaged(f"the bundle of run {run.id} lacks its policy or its audit.") from None
    _require_same(run, found | {"policy": hash_of(policy), "audit": hash_of(audit)}, "bundle")


def require_documents(read: Reader, run: Run) -> None:
    """Check a run's stored record and report against its ledger entry."""
    checked_artifact(read, run.artifacts["report"])
    document = json.loads(checked_artifact(read, run.artifacts["document"]))
    found = {**outcome_of(document), **{key: document[key] for key in ("hashes", "needs_person")}}
    _require_same(run, found | {"look": place_of(document)}, "document")


def require_evidence(read: Reader, run: Run) -> None:
    """Check all that a reviewer was shown, and all that would be published."""
    require_documents(read, run)
    if run.bundle:
        require_bundle(read, run)


def _require_same(run: Run, found: Mapping[str, object], where: str) -> None:
    recorded = {"name": run.name, "look": None, "quorum": None, **run.facts, **run.hashes}
    if differing := [key for key in found if found[key] != recorded[key]]:
        raise Damaged(f"the ledger and the {where} of run {run.id} disagree on: {', '.join(differing)}.")
