"""Deciding on a run, and all that follows. The flow, the command line and the console all call this."""

from dataclasses import dataclass

from fairness_lib.errors import Stale
from fairness_lib.governance import approvals, mlflow_sync, recording
from fairness_lib.governance.identity import Signer
from fairness_lib.governance.state import find_run, model_of
from fairness_lib.policy.operations import MLflow
from fairness_lib.records.ledger import SignIn
from fairness_lib.records.run import RunRecord, State
from fairness_lib.storage.store import Store


@dataclass(frozen=True)
class ReviewOutcome:
    """Where a run stands after a decision. The decision holds, whatever the warning says."""

    run: str
    name: str
    state: State
    reason: str
    version: int | None
    live: int | None
    warning: str | None


def submit(store: Store, proposal: recording.Proposal) -> tuple[RunRecord, str | None]:
    """Record a run with the gate's decision, which may publish it. Return the run, and any warning."""
    run = recording.commit(store, proposal)
    return run, _follow_up(store, run["name"], run["version"], proposal.submission.mlflow)


def approve(
    store: Store,
    run: str,
    by: str,
    reason: str,
    *,
    waive: bool = False,
    key: Signer | None = None,
    sign_in: SignIn | None = None,
    seen: str | None = None,
) -> ReviewOutcome:
    """Approve a run. `seen` is the `fingerprint` of what the person was shown."""
    approvals.approve(store, run, by, reason, waive=waive, key=key, sign_in=sign_in, seen=seen)
    return _outcome(store, run)


def reject(
    store: Store,
    run: str,
    by: str,
    reason: str,
    *,
    key: Signer | None = None,
    sign_in: SignIn | None = None,
    seen: str | None = None,
) -> ReviewOutcome:
    approvals.reject(store, run, by, reason, key=key, sign_in=sign_in, seen=seen)
    return _outcome(store, run)


def rollback(
    store: Store,
    name: str,
    by: str,
    reason: str,
    *,
    to: int | None = None,
    key: Signer | None = None,
    sign_in: SignIn | None = None,
    seen: str | None = None,
) -> ReviewOutcome:
    """Make an earlier version live again. The outcome is that of the run which made it."""
    version = approvals.rollback(store, name, by, reason, to=to, key=key, sign_in=sign_in, seen=seen)
    return _outcome(store, approvals.published(store, name, version)[1].id)


def pin_approved_keys(
    store: Store, name: str, by: str, reason: str, *, key: Signer | None, sign_in: SignIn | None, seen: str
) -> ReviewOutcome:
    """Pin the keys that the newest version's policy lists. The outcome is that of its run."""
    model = model_of(store, name)
    if (keys := model.keys_to_pin) is None or model.newest_run is None:
        raise Stale("the approvers have been set since this was shown.")
    approvals.set_approvers(store, name, keys, by, reason, key=key, sign_in=sign_in, seen=seen)
    return _outcome(store, model.newest_run.id)


def _outcome(store: Store, run_id: str) -> ReviewOutcome:
    model, run = find_run(store, run_id)
    warning = _follow_up(store, run.name, run.version)
    return ReviewOutcome(run.id, run.name, run.state(), model.explain(run), run.version, model.live, warning)


def _follow_up(store: Store, name: str, version: int | None, mlflow: MLflow | None = None) -> str | None:
    """Do what follows a publication. The ledger has it already, so a failure only gives a warning."""
    return None if version is None else mlflow_sync.sync(store, name, mlflow)
