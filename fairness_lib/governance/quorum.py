"""How many people must approve a run, and how surely they must be known."""

from collections.abc import Iterable
from typing import get_args

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.policy.training import Strength
from fairness_lib.records.run import Quorum

ANYONE: Quorum = {"approvers": 1, "identity": "self-declared"}
_STRENGTHS: tuple[Strength, ...] = get_args(Strength)


def quorum_of(gate: PolicyRecord) -> Quorum:
    return {
        "approvers": gate.get("min_approvers", ANYONE["approvers"]),
        "identity": gate.get("min_identity", ANYONE["identity"]),
    }


def suffices(found: Strength, wanted: Strength) -> bool:
    return _STRENGTHS.index(found) >= _STRENGTHS.index(wanted)


def strictest(quorums: Iterable[Quorum]) -> Quorum:
    given = [ANYONE, *quorums]
    return {
        "approvers": max(each["approvers"] for each in given),
        "identity": max((each["identity"] for each in given), key=_STRENGTHS.index),
    }


def held_to(own: Quorum, standing: Quorum, *, keys_count: bool) -> Quorum:
    """Return the quorum for a run. A policy that asks for less is approved under the one that it replaces.

    A policy cannot ask for signatures by keys that do not count yet.
    """
    if own["identity"] == "signed" and not keys_count:
        own = {**own, "identity": standing["identity"]}
    return strictest([own, standing])
