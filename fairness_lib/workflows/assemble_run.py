"""Puts the stages' results together as the bundle and the run's document. The ledger adds the status."""

import json
from collections.abc import Mapping

from fairness_lib.arrays import Document
from fairness_lib.evaluation.final_audit import CROSS_FIT
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Files

_UNTRAINED: Document = {
    **dict.fromkeys(("baseline", "baseline_test", "final", "objective", "diagnosis", "thresholds")),
    **dict.fromkeys(("chosen", "choice_reason", "champion", "incumbent")),
    **dict.fromkeys(("guards", "candidates", "frontier", "changes", "needs_person"), ()),
}


def failed(checks: list[Document]) -> list[Document]:
    return [check for check in checks if check["status"] == "fail"]


def bundle_files(
    policy: Policy, model: Files, *, audit: Document, profile: Document, versions: Mapping[str, str]
) -> Files:
    papers = {"policy": policy.record(), "audit": audit, "profile": profile, "versions": versions}
    return model | {
        f"{name}.json": json.dumps(paper, indent=1, allow_nan=False).encode()
        for name, paper in papers.items()
    }


def about_the_data(policy: Policy, facts: Document, checks: list[Document]) -> Document:
    """The whole document of a run that stopped, and the first part of any other."""
    reason = " ".join(f"{check['name']}: {check['detail']}" for check in failed(checks))
    return {
        "regression": policy.regression,
        "evidence": policy.gate.evidence,
        "reason": reason and f"A data check failed, so nothing was trained. {reason}",
        "rows": facts["rows"],
        "excluded": facts["excluded"],
        "notes": facts["notes"],
        "checks": checks,
        **{key: [] if empty == () else None for key, empty in _UNTRAINED.items()},
    }


def about_the_model(
    policy: Policy,
    model: Files,
    *,
    assessed: Document,
    diagnosis: Document | None,
    choice: Document,
    evidence: Document,
    champion: Document | None,
) -> Document:
    return evidence | {
        "baseline": assessed["audit"],
        "diagnosis": diagnosis,
        "candidates": choice["candidates"],
        "frontier": choice["frontier"],
        "chosen": choice["chosen"],
        "choice_reason": choice["reason"],
        "thresholds": json.loads(model["thresholds.json"]),
        "champion": champion,
        "needs_person": _needs_person(policy, champion),
    }


def _needs_person(policy: Policy, champion: Document | None) -> list[str]:
    """The ledger adds the reasons that it can see for itself: a waiver, drift, looks, a worse model."""
    reasons = []
    if policy.gate.evidence == "cross_fit":
        reasons.append(CROSS_FIT)
    if champion and champion["difference"] is None:
        reasons.append(f"It could not be compared with version {champion['version']}. {champion['detail']}")
    return reasons
