"""Approving, rejecting, publishing and going back. Each is one transaction on the ledger."""

import getpass

from fairness_lib.errors import Damaged, InputError, NotAllowed, suggestion
from fairness_lib.records.ledger import DecisionDetails, WaitDetails, WindowDetails, WindowSummary
from fairness_lib.registry.entry_rules import (
    require_listed_key,
    require_other_person,
    require_right_to_restore,
)
from fairness_lib.registry.identity import Key, person, public_line
from fairness_lib.registry.integrity import require_bundle, require_evidence
from fairness_lib.registry.lifecycle import Model, Run
from fairness_lib.registry.memory import shows_the_policy_change
from fairness_lib.registry.state import Change, changing, find_run, model_of, models
from fairness_lib.storage.entries import Entry
from fairness_lib.storage.store import Store
from fairness_lib.text import without_secrets

MAX_NAME, MAX_REASON = 200, 10_000


def approve(
    store: Store, run_id: str, by: str, reason: str, *, waive: bool = False, key: Key | None = None
) -> int:
    """Approve and publish a run, and return its version. Repeating it changes nothing."""
    by, reason = checked_name(by), _checked_reason(reason)
    _, found = find_run(store, run_id)
    with changing(store, found.name) as change:
        run = change.model.runs[found.id]
        if run.state() == "approved" or run is change.model.live_run:
            require_listed_key(change.model.keys_for(run), public_line(key) if key else None, by)
            require_other_person(run, by)
        else:
            if change.model.overtaken(run) and not shows_the_policy_change(store, change.model, run):
                raise NotAllowed(
                    f"a rollback has made version {change.model.live} live, and the report of run {run.id} "
                    "does not show how its policy differs from that version's. Run the policy again."
                )
            details: DecisionDetails = {"hashes": run.hashes, "waived": waive and run.needs_waiver}
            change.add(Entry("approve", run.name, by, reason, run.id, details=details), key)
        return publish_within(store, change, run)


def reject(store: Store, run_id: str, by: str, reason: str, *, key: Key | None = None) -> None:
    by, reason = checked_name(by), _checked_reason(reason)
    _, found = find_run(store, run_id)
    with changing(store, found.name) as change:
        run = change.model.runs[found.id]
        if run.state() != "rejected":
            change.add(Entry("reject", run.name, by, reason, run.id, details={"hashes": run.hashes}), key)


def publish_within(store: Store, change: Change, run: Run) -> int:
    """Publish a run within an open transaction, and return its version.

    This is the only way to a new version. Opening the change has re-checked every approval and signature.
    """
    version = run.version or len(change.model.versions) + 1
    if run.version is None:
        by, reason = (run.decision.by, run.decision.reason) if run.decision else (None, None)
        change.add(Entry("publish", run.name, by, reason, run.id, version, {"hashes": run.hashes}))
    require_evidence(store.folder.read, run)
    return version


def rollback(
    store: Store, name: str, by: str, reason: str, *, to: int | None = None, key: Key | None = None
) -> int:
    """Make a published version live again: by default, the one that the live version replaced."""
    by, reason = checked_name(by), _checked_reason(reason)
    _known_model(store, name)
    with changing(store, name) as change:
        model = change.model
        if model.live is None:
            raise NotAllowed(f"no version of {name!r} is published, so there is none to go back to.")
        if (version := model.replaced[model.live] if to is None else to) is None:
            raise NotAllowed(f"no version of {name!r} was live before version {model.live}.")
        run = model.run_of(version)
        require_bundle(store.folder.read, run)
        if version != model.live:
            require_right_to_restore(model, version, by)
            change.add(Entry("rollback", name, by, reason, run.id, version, {"from": model.live}), key)
        return version


def set_approvers(
    store: Store, name: str, keys: dict[str, str], by: str, reason: str, *, key: Key | None = None
) -> None:
    by, reason = checked_name(by), _checked_reason(reason)
    with changing(store, name) as change:
        if keys != change.model.keys:
            change.add(Entry("approvers", name, by, reason, details={"keys": keys}), key)


def published(store: Store, name: str, version: int | None = None) -> tuple[int, Run]:
    """Return the live version, or the one asked for, with the run that made it."""
    model = _known_model(store, name)
    if model.live is None:
        hint = f"Run {model.waiting.id} waits for approval." if model.waiting else "Run its policy first."
        raise InputError(f"no version of {name!r} is published. {hint}")
    version = model.live if version is None else version
    return version, model.run_of(version)


def note_waiting(store: Store, run_id: str, flow_run: str, server: str) -> None:
    """Record a suspended flow run, so that a decision made elsewhere can end it."""
    _, found = find_run(store, run_id)
    details: WaitDetails = {"flow_run": str(flow_run), "server": without_secrets(server)}
    with changing(store, found.name) as change:
        if details not in change.model.runs[found.id].flow_runs:
            change.add(Entry("wait", found.name, run=found.id, details=details))


def record_window(
    store: Store, name: str, version: int, summary: WindowSummary, artifacts: dict[str, str]
) -> Entry:
    with changing(store, name) as change:
        require_artifacts(store, artifacts)
        run = change.model.run_of(version)
        reason = "Alarm." if summary["alarm"] else "No alarm."
        details: WindowDetails = {**summary, "artifacts": artifacts}
        return change.add(Entry("monitor", name, None, reason, run.id, version, details))


def require_artifacts(store: Store, artifacts: dict[str, str]) -> None:
    """Refuse artifacts that are gone or changed.

    It is called under the lock, which `gc` also takes, so no entry refers to something just freed.
    """
    for ref in artifacts.values():
        if not store.intact(ref):
            raise Damaged(f"{store.path(ref)} was removed or changed while it was in use. Run this again.")


def checked_name(by: str) -> str:
    if not person(by) or len(by) > MAX_NAME:
        raise InputError(f"give a person's name, of up to {MAX_NAME} characters.", keys=["by"])
    return _storable(" ".join(by.split()))


def author_or_user(by: str | None) -> str:
    """Return a run's author: the name given, or else the system user's."""
    try:
        return checked_name(getpass.getuser() if by is None else by)
    except (KeyError, OSError):
        raise InputError("the system user has no name, so give the run's author with --by.") from None


def _checked_reason(reason: str) -> str:
    if not reason.strip() or len(reason) > MAX_REASON:
        raise InputError(
            f"give a reason, of up to {MAX_REASON:,} characters. It is kept for good.", keys=["reason"]
        )
    return _storable(reason.strip())


def _storable(text: str) -> str:
    """Return text without secrets, or bytes that could not be decoded and would break every page."""
    return without_secrets(text).encode(errors="replace").decode()


def _known_model(store: Store, name: str) -> Model:
    store.require()
    if not (model := model_of(store, name)).entries:
        raise InputError(f"the store has no model named {name!r}. {suggestion(name, models(store))}")
    return model
