"""Checks that a run's stored files are the ones that its ledger entry describes."""

import json

from fairness_lib.arrays import Document
from fairness_lib.errors import Refusal
from fairness_lib.registry.lifecycle import Run
from fairness_lib.storage.bundle import Reader, checked_bundle
from fairness_lib.storage.entries import hash_of, sha256
from fairness_lib.storage.store import artifact_name, damaged


def gate_facts(policy: Document) -> Document:
    return {key: policy["gate"][key] for key in ("approval", "waive", "approvers")}


def judged_facts(document: Document) -> Document:
    def failed(part: str) -> list[str]:
        return [each["name"] for each in document.get(part) or () if each["status"] == "fail"]

    final = document.get("final")
    return {
        "verdict": final["verdict"] if final else None,
        "failed_checks": failed("checks"),
        "failed_guards": failed("guards"),
    }


def checked_artifact(read: Reader, ref: str) -> bytes:
    content = read(artifact_name(ref))
    if content is None or sha256(content) != ref[:64]:
        raise damaged(artifact_name(ref), content)
    return content


def require_bundle(read: Reader, run: Run) -> None:
    """Every byte of the bundle, and that the entry tells the truth about the policy and audit in it."""
    files = checked_bundle(read, run.bundle)
    try:
        policy, audit = json.loads(files["policy.json"]), json.loads(files["audit.json"])
        found = {"name": policy["name"], "verdict": audit["verdict"], **gate_facts(policy)}
    except (KeyError, TypeError, ValueError):
        raise Refusal(f"the bundle of run {run.id} lacks its policy or its audit.") from None
    _require_same(run, found | {"policy": hash_of(policy), "audit": hash_of(audit)}, "bundle")


def require_documents(read: Reader, run: Run) -> None:
    checked_artifact(read, run.artifacts["report"])
    document = json.loads(checked_artifact(read, run.artifacts["document"]))
    found = judged_facts(document) | {key: document[key] for key in ("hashes", "needs_person")}
    _require_same(run, found, "document")


def require_evidence(read: Reader, run: Run) -> None:
    """All that a reviewer was shown, and all that would be published."""
    require_documents(read, run)
    if run.bundle:
        require_bundle(read, run)


def _require_same(run: Run, found: Document, where: str) -> None:
    recorded = {"name": run.name, **run.facts, **run.hashes}
    if differing := [key for key in found if found[key] != recorded[key]]:
        raise Refusal(f"the ledger and the {where} of run {run.id} disagree on: {', '.join(differing)}.")
