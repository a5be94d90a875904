"""Records a finished run, and decides what may happen to it."""

import secrets
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from fairness_lib.arrays import Array, Document
from fairness_lib.errors import Refusal
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.registry.approvals import checked_name, publish_within, require_artifacts
from fairness_lib.registry.integrity import gate_facts, judged_facts, require_evidence
from fairness_lib.registry.lifecycle import Model, Run, obstacle
from fairness_lib.registry.state import Change, changing, find_run, model_of
from fairness_lib.registry.test_reuse import count_looks, get_keys, put_keys
from fairness_lib.storage.bundle import bundle_path
from fairness_lib.storage.entries import Entry, hash_of, now
from fairness_lib.storage.store import Store
from fairness_lib.text import count

_STATUS = {
    "published": "published",
    "waiting": "awaiting_approval",
    "approved": "awaiting_approval",
    "stopped": "stopped",
}
_AUTOMATIC = 'It passed, and the policy says approval = "auto".'


def record_run(
    store: Store,
    policy: Policy,
    document: Document,
    *,
    draw: Callable[[Document], str],
    test_keys: Array | None = None,
    training_keys: Array | None = None,
    keep: Mapping[str, str] | None = None,
) -> Document:
    """Returns the run's document as it stands, which is an earlier run's if this one repeats it."""
    keys = {"test_keys": test_keys, "training_keys": training_keys}
    kept = {name: put_keys(store, rows) for name, rows in keys.items() if rows is not None} | dict(keep or {})
    document = _with_hashes(policy, document)
    while True:
        model = model_of(store, policy.name)
        if standing := _standing(store, model, document):
            return _repeated(store, model, standing, document)
        # Drawing takes seconds, so it happens outside the lock, and again if the model moved on meanwhile.
        facts = _facts(store, policy, model, document, kept)
        final = _decided(store, policy, model, document, facts)
        report = store.put(draw(final).encode(), ".html")
        # The stored document goes to outside auditors, so it keeps no path of this machine.
        placeless = final | dict.fromkeys(_paths(store, facts))
        facts["artifacts"] = kept | {"document": store.put_json(placeless), "report": report}
        with changing(store, policy.name) as change:
            if _position(change.model) == _position(model):
                run = _append(store, change, final, facts)
                return as_it_stands(store, change.model, run) | {"repeated": False}


def run_document(store: Store, run_id: str) -> Document:
    return as_it_stands(store, *find_run(store, run_id))


def training_keys(store: Store, run: Run) -> Array | None:
    return get_keys(store, run.artifacts["training_keys"]) if "training_keys" in run.artifacts else None


def _with_hashes(policy: Policy, document: Document) -> Document:
    record, final = policy.record(), document.get("final")
    hashes = {
        "data": document["hashes"]["data"],
        "policy": hash_of(record),
        "bundle": document["hashes"].get("bundle"),
        "audit": hash_of(final) if final else None,
    }
    if own := document["hashes"].get("estimator"):
        hashes["estimator"] = own
    author = checked_name(document["author"])
    return {
        "format": 1,
        **document,
        "name": policy.name,
        "author": author,
        "policy": record,
        "hashes": hashes,
    }


def _position(model: Model) -> tuple[object, ...]:
    return len(model.runs), len(model.versions), model.live, model.keys


def _standing(store: Store, model: Model, document: Document) -> Run | None:
    run = next((run for run in reversed(model.runs.values()) if run.repeats(document["hashes"])), None)
    if run is None or run.decision:
        return run
    if run.state() in ("expired", "superseded"):
        return None
    # Checks also read the clock and the live model, and a refused estimator may have been mended.
    same = run.hashes["audit"] == document["hashes"]["audit"] and all(
        run.facts[key] == value for key, value in judged_facts(document).items()
    )
    if run.state() != "waiting" and not same:
        return None
    try:
        require_evidence(store.folder.read, run)
    except Refusal:
        return None
    return run


def _repeated(store: Store, model: Model, run: Run, fresh: Document) -> Document:
    document = as_it_stands(store, model, run)
    notes = [*document["notes"], f"The data and policy are those of run {run.id}, so its result stands."]
    if fresh["hashes"]["audit"] != run.hashes["audit"]:
        notes.append("This run's own result differed. To put it forward, change the policy (model.seed).")
    return document | {"stages": fresh.get("stages", []), "notes": notes, "repeated": True}


def _facts(store: Store, policy: Policy, model: Model, document: Document, kept: dict[str, str]) -> Document:
    facts = judged_facts(document) | gate_facts(document["policy"])
    looks = count_looks(store, model, document["hashes"], kept.get("test_keys"))
    facts |= {"hashes": document["hashes"], "looks": looks, "artifacts": kept, "mlflow": _mlflow(policy)}
    facts["expires"] = (now() + duration(policy.gate.expires_after)).isoformat(timespec="microseconds")
    facts["needs_person"] = [] if obstacle(facts) else _needs_person(policy, model, document, facts)
    return facts


def _needs_person(policy: Policy, model: Model, document: Document, facts: Document) -> list[str]:
    reasons = []
    if facts["verdict"] != "pass":
        reasons.append(f"The verdict is {facts['verdict']}, so publishing takes a waiver.")
    if facts["looks"]:
        reasons.append(f"{count(facts['looks'], 'earlier run')} did not pass on mostly the same test rows.")
    if policy.gate.confidence is None:
        reasons.append('With confidence = "none", the verdict makes no allowance for chance.')
    warned = {check["name"] for check in document.get("checks") or () if check["status"] == "warn"}
    if any("drift" in name for name in warned):
        reasons.append("A check warns that the data has drifted.")
    if "copied_rows" in warned:
        reasons.append("A check warns of copied rows, so the test rows may not be new to the model.")
    champion = document.get("champion")
    if champion and champion["worse"]:
        reasons.append(f"It is clearly worse than the live version {champion['version']}.")
    if model.live is not None and (not champion or champion["version"] != model.live):
        reasons.append(f"It was not compared with the live version {model.live}.")
    if model.keys and policy.gate.approval == "auto":
        reasons.append("Approvers' keys are pinned for this model, so one of them must sign.")
    return list(dict.fromkeys([*reasons, *(document.get("needs_person") or ())]))


def _decided(store: Store, policy: Policy, model: Model, document: Document, facts: Document) -> Document:
    version = None
    if barred := obstacle(facts):
        status = "stopped" if facts["verdict"] is None else "refused"
        reason = (document.get("reason") if status == "stopped" else None) or barred
    elif policy.gate.approval == "auto" and not facts["needs_person"]:
        status, reason, version = "published", _AUTOMATIC, len(model.versions) + 1
    else:
        status = "awaiting_approval"
        reason = " ".join(facts["needs_person"]) or "It passed, and the policy asks for a person's approval."
    notes = list(document.get("notes") or ())
    if model.keys and model.keys != policy.gate.approvers:
        notes.append(
            f"The policy's approvers differ from the pinned ones ({', '.join(model.keys)}), which count. "
            "One of those can change the list with `fairgate approvers`."
        )
    waits = status == "awaiting_approval"
    return document | {
        "run": secrets.token_hex(6),
        "status": status,
        "reason": reason,
        "version": version,
        "needs_waiver": waits and facts["verdict"] != "pass",
        "expires": facts["expires"] if waits else None,
        "notes": notes,
        "signers": list(model.keys or policy.gate.approvers),
        **{key: facts[key] for key in ("verdict", "looks", "needs_person")},
        **_paths(store, facts),
    }


def _append(store: Store, change: Change, document: Document, facts: Document) -> Run:
    name, author = document["name"], document["author"]
    require_artifacts(store, facts["artifacts"])
    if facts["approvers"] and not change.model.keys:
        change.add(
            Entry("approvers", name, author, "Listed in the policy.", details={"keys": facts["approvers"]})
        )
    change.add(Entry("run", name, author, document["reason"], document["run"], details=facts))
    run = change.model.runs[document["run"]]
    require_evidence(store.folder.read, run)
    if document["status"] == "published":
        details = {"hashes": run.hashes, "automatic": True}
        change.add(Entry("approve", name, "policy", _AUTOMATIC, run.id, details=details))
        publish_within(store, change, run)
    return run


def as_it_stands(store: Store, model: Model, run: Run) -> Document:
    state = run.state()
    return store.get_json(run.artifacts["document"]) | {
        "status": _STATUS.get(state, "refused"),
        "state": state,
        "reason": model.explain(run),
        "version": run.version,
        "signers": list(model.keys_for(run)),
        **_paths(store, run.facts),
    }


def _paths(store: Store, facts: Document) -> Document:
    """Worked out on each reading, because a store can be moved."""
    artifacts, bundle = facts["artifacts"], facts["hashes"]["bundle"]
    paths = {
        name: store.path(artifacts[name]) if name in artifacts else None for name in ("report", "splits")
    }
    return paths | {"bundle": bundle and bundle_path(store, bundle)}


def _mlflow(policy: Policy) -> Document | None:
    if policy.mlflow is None:
        return None
    settings = policy.mlflow.model_dump()
    if (uri := policy.mlflow.tracking_uri) and "://" in uri:
        settings["tracking_uri"] = uri.partition("?")[0].replace(
            netloc := urlsplit(uri).netloc, netloc.rpartition("@")[2], 1
        )
    return settings
