"""The gate's one decision: from what a run found and what the ledger remembers, to a status with reasons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fairness_lib.governance.precedents import Precedent, departures
from fairness_lib.governance.quorum import ANYONE, quorum_of
from fairness_lib.policy.metrics import METRICS
from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.audit import UnprovedGroup, exceptions_of
from fairness_lib.records.data import names_with
from fairness_lib.records.evaluation import CROSS_FIT, LiveComparison
from fairness_lib.records.ledger import ApprovalTerms, Outcome
from fairness_lib.records.run import LookPlace, PolicyChange, PolicySource, RunDraft, Status
from fairness_lib.report.formatting import named, sentence, some
from fairness_lib.report.sections.policy_change import in_a_sentence, source_of
from fairness_lib.text import REASON_GIVEN, count

_WAIVABLE = {"never": (), "inconclusive": ("inconclusive",), "any": ("inconclusive", "fail")}
DRIFT = "label_rate_drift"
# Checks whose mere warning leaves the decision to a person.
_DOUBTS = {
    DRIFT: "A check warns that the data has drifted.",
    "copied_rows": "A check warns of copied rows, so the test rows may not be new to the model.",
    "repeated_people": "A check warns that rows may share a person, so the evidence is less than it seems.",
    "approved_only": "A check warns that the data may lack the people who were refused.",
}
# Beyond chance, the share selected may be this far from `selection_rate`.
RATE_TOLERANCE = 0.03
# A group's value of each attribute.
Group = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Veto:
    """A person's no: the rejection of a run, or the rollback of a version."""

    name: str
    by: str
    run: str
    version: int | None
    reason: str


@dataclass(frozen=True)
class Memory:
    """What the ledger knows of a model when a run comes to the gate."""

    live: int | None = None
    keys_pinned: bool = False
    # Earlier runs that did not pass: since the last one that did, or on the same people.
    looks: int = 0
    # The newest that stands, under this name or a former one.
    veto: Veto | None = None
    policy_change: PolicyChange | None = None
    # A run whose policy should have been compared with this one's, and could not be read.
    unread_policy: PolicySource | None = None
    # The groups that a person accepted as exceptions to the live version's pass.
    accepted: frozenset[Group] = frozenset()
    # What the live version and those before it were judged on, back to the last that a person approved.
    precedents: tuple[Precedent, ...] = ()


@dataclass(frozen=True)
class GateDecision:
    status: Status
    reason: str
    # Why the policy alone may not approve the run.
    needs_person: tuple[str, ...] = ()


def decide(run: RunDraft, memory: Memory) -> GateDecision:
    """Return whether a run is published, waits for a person, is refused or has stopped."""
    outcome, terms = outcome_of(run), terms_of(run["policy"])
    if barred := obstacle(outcome, terms, run["hashes"]["bundle"]):
        if outcome["verdict"] is None:
            return GateDecision("stopped", run["reason"] or barred)
        return GateDecision("refused", barred)
    if doubts := tuple(_doubts(run, memory)):
        return GateDecision("awaiting_approval", " ".join(doubts), doubts)
    if terms["approval"] == "auto":
        return GateDecision("published", 'It passed, and the policy says approval = "auto".')
    return GateDecision("awaiting_approval", "It passed, and the policy asks for a person's approval.")


def obstacle(outcome: Outcome, terms: ApprovalTerms, bundle: str | None) -> str | None:
    """Return why nobody may approve a run, if that is so. The ledger asks this again of every entry."""
    verdict, waive = outcome["verdict"], terms["waive"]
    if outcome["failed_checks"] or not bundle or verdict is None:
        return f"A data check failed: {', '.join(outcome['failed_checks']) or 'no model was trained'}."
    if outcome["failed_guards"]:
        return f"A guard failed, which nobody can waive: {', '.join(outcome['failed_guards'])}."
    if verdict != "pass" and verdict not in _WAIVABLE[waive]:
        return f'The verdict is {verdict}, and gate.waive = "{waive}" lets nobody approve that.'
    return None


def outcome_of(run: RunDraft) -> Outcome:
    return {
        "verdict": run["final"]["verdict"] if run["final"] else None,
        "failed_checks": names_with("fail", run["checks"]),
        "failed_guards": names_with("fail", run["guards"]),
    }


def place_of(run: RunDraft) -> LookPlace | None:
    look = run.get("look")
    return {"number": look["number"], "of": look["of"], "extends": look["extends"]} if look else None


def terms_of(policy: PolicyRecord) -> ApprovalTerms:
    gate = policy["gate"]
    terms = ApprovalTerms(approval=gate["approval"], waive=gate["waive"], approvers=gate["approvers"])
    return terms if (quorum := quorum_of(gate)) == ANYONE else {**terms, "quorum": quorum}


def group_of(exception: UnprovedGroup) -> Group:
    return frozenset(zip(exception["by"], exception["group"], strict=True))


def qualified(run: RunDraft, memory: Memory) -> LiveComparison | None:
    """Return the comparison with the live version, with any change of policy beside it.

    A looser limit buys accuracy, so "clearly better" alone would mislead.
    """
    champion, change = run["champion"], memory.policy_change
    if not champion or not change or champion["difference"] is None:
        return champion
    caveat = f"That says nothing of fairness. {in_a_sentence(change, run['name'])}"
    return {**champion, "detail": f"{champion['detail']} {caveat}"}


def _remembered(name: str, memory: Memory) -> Iterator[str]:
    if memory.policy_change:
        yield in_a_sentence(memory.policy_change, name)
    if memory.unread_policy:
        yield f"The policy of {source_of(memory.unread_policy, name)} cannot be read, so it may have changed."
    if veto := memory.veto:
        what = source_of({"name": veto.name, "run": veto.run, "version": veto.version}, name)
        did = "rolled back" if veto.version else "rejected"
        yield f"{veto.by} {did} {what}, so a person must approve. {REASON_GIVEN}: {sentence(veto.reason)}"
    if memory.looks:
        yield (
            f"{count(memory.looks, 'earlier run')} did not pass, lately or on mostly the same people. "
            "Each try gives chance another go."
        )


def _unaccepted(run: RunDraft, memory: Memory) -> list[str]:
    """Name the groups that a pass leaves out, but for those accepted before and not seen beyond a limit."""
    groups = exceptions_of(run["final"]) if run["final"] else []
    doubted = [each for each in groups if each["observed_breach"] or group_of(each) not in memory.accepted]
    return list(dict.fromkeys(named(each["by"], each["group"]) for each in doubted))


def _missed_rate(run: RunDraft) -> Iterator[str]:
    """Say so if the share selected is far from the policy's, as tied scores can make it."""
    wanted, final = run["policy"]["model"]["selection_rate"], run["final"]
    if wanted is None or not final or (found := final["selection_rate"]) is None:
        return
    if abs(found - wanted) > RATE_TOLERANCE + 3 * math.sqrt(wanted * (1 - wanted) / final["rows"]):
        yield (
            f"It selects {found:.1%} of the audited rows, where the policy asks for {wanted:.1%}, so the "
            "verdict is not about that rate. Many equal scores, or a changed population, can cause this."
        )


def _doubts(run: RunDraft, memory: Memory) -> Iterator[str]:
    """Yield each reason why a person must decide, whatever `approval` says."""
    gate, champion = run["policy"]["gate"], run["champion"]
    if (verdict := outcome_of(run)["verdict"]) != "pass":
        yield f"The verdict is {verdict}, so publishing takes a waiver."
    elif groups := _unaccepted(run, memory):
        yield f"It is a pass, except for {some(groups)}: too few to judge, and not proved within the limit."
    yield from _remembered(run["name"], memory)
    undeclared = (fitted := run.get("fitted")) and fitted["trained_rows"] is None
    if undeclared and any(METRICS[rule["metric"]].needs_labels for rule in run["policy"]["rule"]):
        yield (
            "The policy does not say which rows trained the fitted model, and a rule on its errors is too "
            "easily met on those."
        )
    yield from _missed_rate(run)
    if gate["confidence"] is None:
        yield 'With confidence = "none", the verdict makes no allowance for chance.'
    warned = names_with("warn", run["checks"])
    yield from (doubt for check, doubt in _DOUBTS.items() if check in warned)
    yield from departures(run, memory.precedents)
    if champion and champion["worse"]:
        yield f"It is clearly worse than the live version {champion['version']}."
    if memory.live is not None and (not champion or champion["version"] != memory.live):
        yield f"It was not compared with the live version {memory.live}."
    if memory.keys_pinned and gate["approval"] == "auto":
        yield "Approvers' keys are pinned for this model, so one of them must sign."
    if gate["evidence"] == "cross_fit":
        yield CROSS_FIT
    if champion and champion["difference"] is None:
        yield f"It could not be compared with version {champion['version']}. {champion['detail']}"
