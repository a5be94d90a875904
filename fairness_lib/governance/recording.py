"""Brings a finished run to the gate, and writes it into the ledger with the gate's decision."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast
from urllib.parse import urlsplit

from fairness_lib.errors import Refusal
from fairness_lib.governance.approvals import publish_within, require_artifacts
from fairness_lib.governance.entry_rules import may_pin
from fairness_lib.governance.gate import decide, outcome_of, place_of, qualified, terms_of
from fairness_lib.governance.integrity import require_evidence
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.looks import require_extendable
from fairness_lib.governance.memory import Recalled, recall
from fairness_lib.governance.quorum import ANYONE, held_to, quorum_of
from fairness_lib.governance.runs import as_it_stands, with_paths
from fairness_lib.governance.state import Change, changing, replay
from fairness_lib.policy.operations import MLflow
from fairness_lib.policy.section import duration
from fairness_lib.records.audit import exceptions_of
from fairness_lib.records.ledger import DecisionDetails, MLflowRecord, RunFacts
from fairness_lib.records.run import Quorum, RunDraft, RunRecord
from fairness_lib.storage.entries import Entry, entries_in, head_of, now
from fairness_lib.storage.store import Store
from fairness_lib.text import count


@dataclass(frozen=True)
class Submission:
    """A finished run. `artifacts` are stored already, and `draw` makes its report."""

    draft: RunDraft
    artifacts: dict[str, str]
    mlflow: MLflow | None
    draw: Callable[[RunRecord], str]


@dataclass(frozen=True)
class Basis:
    """The ledger as a decision saw it: its head, the model's own state, and what was recalled of all."""

    head: str
    position: tuple[object, ...]
    recalled: Recalled


@dataclass(frozen=True)
class Proposal:
    """The gate's decision on a submission, not yet in the ledger. A repeated run has no facts or basis."""

    submission: Submission
    run: RunRecord
    facts: RunFacts | None = None
    basis: Basis | None = None

    @property
    def publishes(self) -> bool:
        return self.run["status"] == "published"


def propose(store: Store, submission: Submission) -> Proposal:
    """Ask the gate and draw the report. That takes seconds, so it holds no lock."""
    draft, links = submission.draft, store.links()
    name = draft["name"]
    model = replay(entries_in(links, name)).get(name, Model(name))
    look = place_of(draft)
    if look and look["extends"]:
        require_extendable(model, model.runs[look["extends"]])
    elif earlier := _run_that_stands(store, model, draft):
        return Proposal(submission, _repeated(store, model, earlier, draft))

    recalled = recall(store, entries_in(links), draft, submission.artifacts)
    expires = (now() + duration(draft["policy"]["gate"]["expires_after"])).isoformat(timespec="microseconds")
    run = _decided(draft, model, recalled, expires)
    report = store.put(submission.draw(with_paths(store, run, submission.artifacts)).encode(), ".html")
    facts: RunFacts = {
        **outcome_of(run),
        **terms_of(run["policy"]),  # type: ignore[typeddict-item]  # The optional "look" is added below.
        "hashes": run["hashes"],
        "looks": run["looks"],
        "artifacts": submission.artifacts | {"document": store.put_json(run), "report": report},
        "mlflow": _without_password(submission.mlflow) if submission.mlflow else None,
        "expires": expires,
        "needs_person": run["needs_person"],
        "cannot_approve": recalled.cannot_approve,
        "kin": recalled.kin,
    }
    if look:
        facts["look"] = look
    if run["verdict"] == "pass" and run["final"] and exceptions_of(run["final"]):
        facts["exceptions"] = True
    if run["policy_change"]:
        facts["policy_changed"] = True
    if "quorum" in run:
        facts["held_to"] = run["quorum"]
    if _only_proposes_keys(draft, model):
        facts["keys_proposed"] = True
    return Proposal(submission, run, facts, Basis(head_of(links), _position(model), recalled))


def commit(store: Store, proposal: Proposal) -> RunRecord:
    """Record a run, publish it if the gate said so, and return it as it stands.

    Both happen in one transaction. If what the decision rested on has moved on, the gate is asked again.
    """
    while proposal.facts and proposal.basis:
        with changing(store, proposal.run["name"]) as change:
            if _still_holds(store, change, proposal.submission, proposal.basis):
                run = _append(store, change, proposal.run, proposal.facts)
                return {**as_it_stands(store, change.model, run), "repeated": False}
        proposal = propose(store, proposal.submission)
    return proposal.run


def _still_holds(store: Store, change: Change, submission: Submission, basis: Basis) -> bool:
    """Return whether the ledger, now locked, says what it said. Any model's entry may change that."""
    if head_of(change.links) == basis.head:
        return True
    return _position(change.model) == basis.position and basis.recalled == recall(
        store, entries_in(change.links), submission.draft, submission.artifacts
    )


def _position(model: Model) -> tuple[object, ...]:
    return len(model.runs), len(model.versions), len(model.vetoes), model.live, model.keys


def _run_that_stands(store: Store, model: Model, draft: RunDraft) -> Run | None:
    """Return the earlier run that this one only repeats, if its result still holds."""
    run = model.last_like(draft["hashes"])
    if run is None or run.decision:
        return run
    if run.extended_by:
        # A new first look at the same rows would forget what the later ones showed.
        run = model.last_look(run)
        return None if run.state() in ("expired", "superseded") or model.overtaken(run) else run
    if run.state() in ("expired", "superseded") or model.overtaken(run):
        return None
    # Checks also read the clock and the live model, and a refused estimator may have been mended.
    same = run.hashes["audit"] == draft["hashes"]["audit"] and all(
        run.facts.get(key) == value for key, value in outcome_of(draft).items()
    )
    if run.state() != "waiting" and not same:
        return None
    try:
        require_evidence(store.folder.read, run)
    except Refusal:
        return None
    return run


def _repeated(store: Store, model: Model, run: Run, fresh: RunDraft) -> RunRecord:
    record = as_it_stands(store, model, run)
    same = f"the first look of run {run.id}" if run.extends else f"run {run.id}"
    notes = [*record["notes"], f"The data and policy are those of {same}, so its result stands."]
    if not run.extends and fresh["hashes"]["audit"] != run.hashes["audit"]:
        notes.append("This run's own result differed. To put it forward, change the policy (model.seed).")
    return {**record, "stages": fresh["stages"], "notes": notes, "repeated": True}


def _decided(draft: RunDraft, model: Model, recalled: Recalled, expires: str) -> RunRecord:
    memory = recalled.memory
    decision = decide(draft, memory)
    approvers, notes = draft["policy"]["gate"]["approvers"], list(draft["notes"])
    if model.keys and model.keys != approvers:
        notes.append(
            f"The policy's approvers differ from the pinned ones ({', '.join(model.keys)}), which count. "
            "One of those can change the list with `fairgate approvers`."
        )
    if proposed := _only_proposes_keys(draft, model):
        notes.append("The approvers' keys in this policy will be pinned if it is approved.")
    waits, verdict = decision.status == "awaiting_approval", outcome_of(draft)["verdict"]
    record: RunRecord = {
        **cast(RunRecord, draft),
        "run": secrets.token_hex(6),
        "status": decision.status,
        "reason": f"{_which_look(draft)}{decision.reason}",
        "version": len(model.versions) + 1 if decision.status == "published" else None,
        "needs_waiver": waits and verdict != "pass",
        "expires": expires if waits else None,
        "notes": notes,
        "signers": [] if proposed else list(model.keys or approvers),
        "verdict": verdict,
        "looks": memory.looks,
        "policy_change": memory.policy_change,
        "cannot_approve": recalled.cannot_approve,
        "champion": qualified(draft, memory),
        "needs_person": list(decision.needs_person),
        "report": None,
        "splits": None,
        "bundle": None,
    }
    return record if (quorum := _quorum(draft, model)) == ANYONE else {**record, "quorum": quorum}


def _only_proposes_keys(draft: RunDraft, model: Model) -> bool:
    keys = draft["policy"]["gate"]["approvers"]
    return bool(keys) and not model.keys and not may_pin(model, keys)


def _quorum(draft: RunDraft, model: Model) -> Quorum:
    own = quorum_of(draft["policy"]["gate"])
    return held_to(own, model.quorum, keys_count=not _only_proposes_keys(draft, model))


def _which_look(draft: RunDraft) -> str:
    if (look := draft.get("look")) is None:
        return ""
    added = f", which adds {count(look['steps'][-1]['rows'], 'row')} to run {look['extends']}"
    return f"Look {look['number']} of {look['of']}{added if look['extends'] else ''}. "


def _append(store: Store, change: Change, record: RunRecord, facts: RunFacts) -> Run:
    name, author = record["name"], record["author"]
    require_artifacts(store, facts["artifacts"])
    if facts["approvers"] and not change.model.keys and "keys_proposed" not in facts:
        change.add(
            Entry("approvers", name, author, "Listed in the policy.", details={"keys": facts["approvers"]})
        )
    format_ = 2 if "held_to" in facts else 1
    change.add(Entry("run", name, author, record["reason"], record["run"], details=facts, format=format_))
    run = change.model.runs[record["run"]]
    require_evidence(store.folder.read, run)
    if record["status"] == "published":
        details: DecisionDetails = {"hashes": run.hashes, "automatic": True}
        change.add(Entry("approve", name, "policy", record["reason"], run.id, details=details))
        publish_within(store, change, run)
    return run


def _without_password(settings: MLflow) -> MLflowRecord:
    if (uri := settings.tracking_uri) and "://" in uri:
        uri = uri.partition("?")[0].replace(netloc := urlsplit(uri).netloc, netloc.rpartition("@")[2], 1)
    return {"tracking_uri": uri, "model": settings.model, "alias": settings.alias}
