"""Reads a recorded run, with what has become of it since."""

from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.state import find_run
from fairness_lib.records.run import RunRecord, State, Status
from fairness_lib.storage.bundle import bundle_path
from fairness_lib.storage.store import Store

_STATUS: dict[State, Status] = {
    "published": "published",
    "waiting": "awaiting_approval",
    "approved": "awaiting_approval",
    "stopped": "stopped",
}


def run_record(store: Store, run_id: str) -> RunRecord:
    return as_it_stands(store, *find_run(store, run_id))


def as_it_stands(store: Store, model: Model, run: Run) -> RunRecord:
    """Return a run's stored record, with its present state and paths."""
    stored: RunRecord = store.get_json(run.artifacts["document"])
    state, overtaken = run.state(), model.overtaken(run)
    if "quorum" in stored:
        stored["approved_by"] = [each.by or "" for each in model.approvals_of(run)]
    return {
        **with_paths(store, stored, run.artifacts),
        "status": _STATUS.get(state, "refused"),
        "state": state,
        "reason": model.explain(run),
        "version": run.version,
        "notes": [*stored["notes"], *([overtaken] if overtaken else [])],
        "signers": list(model.keys_for(run)),
    }


def with_paths(store: Store, run: RunRecord, artifacts: dict[str, str]) -> RunRecord:
    """Fill in where a run's files are. The stored record has no paths, because a store can be moved."""
    report, splits = (store.path(ref) if ref else None for ref in map(artifacts.get, ("report", "splits")))
    bundle = run["hashes"]["bundle"]
    return {**run, "report": report, "splits": splits, "bundle": bundle and bundle_path(store, bundle)}
