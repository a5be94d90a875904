"""Approving, rejecting, publishing and going back. Each is one transaction on the ledger."""

import getpass
from collections.abc import Sequence

from fairness_lib.errors import Damaged, InputError, NotAllowed, Stale, suggestion
from fairness_lib.governance.entry_rules import (
    may_pin,
    require_identity,
    require_other_person,
    require_right_to_replace,
    require_right_to_restore,
)
from fairness_lib.governance.identity import Person, Signer, person, public_line
from fairness_lib.governance.integrity import require_bundle, require_evidence
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.memory import shows_the_policy_change
from fairness_lib.governance.state import Change, changing, find_run, model_of, models
from fairness_lib.records.ledger import (
    ApproversDetails,
    DecisionDetails,
    RollbackDetails,
    SignIn,
    WaitDetails,
    WindowDetails,
    WindowSummary,
)
from fairness_lib.storage.entries import Entry, hash_of
from fairness_lib.storage.store import Store
from fairness_lib.text import without_secrets

MAX_NAME, MAX_REASON = 200, 10_000


def fingerprint(model: Model, run: Run | None = None) -> str:
    """Return a hash of what a decision rests on: the run's evidence, what is live, and each move so far.

    A front end that showed these passes it back as `seen`, and the decision counts only if they still stand.
    """
    evidence = run and [run.id, run.hashes, run.artifacts["document"]]
    return hash_of([model.name, model.live, len(model.versions), len(model.vetoes), evidence])


def approve(
    store: Store,
    run_id: str,
    by: str,
    reason: str,
    *,
    waive: bool = False,
    key: Signer | None = None,
    sign_in: SignIn | None = None,
    seen: str | None = None,
) -> int | None:
    """Approve a run. Once it has its quorum, publish it and return its version.

    Approving the live version again changes nothing.
    """
    who, reason = Person(checked_name(by), sign_in), _checked_reason(reason)
    _, found = find_run(store, run_id)
    with changing(store, found.name) as change:
        model, run = change.model, change.model.runs[found.id]
        _require_as_seen(model, run, seen)
        if run.state() == "approved" or run is model.live_run:
            require_identity(
                model.keys_for(run), run.quorum["identity"], who, public_line(key) if key else None
            )
            require_other_person(run, who)
        else:
            if model.overtaken(run) and not shows_the_policy_change(store, model, run):
                raise NotAllowed(
                    f"a rollback has made version {model.live} live, and the report of run {run.id} "
                    "does not show how its policy differs from that version's. Run the policy again."
                )
            if run.state() == "waiting":
                require_right_to_replace(model, run, who)
            details = _decision_on(run, sign_in) | {"waived": waive and run.needs_waiver}
            change.add(Entry("approve", run.name, who.name, reason, run.id, details=details), key)
        if run.decision is None:
            require_evidence(store.folder.read, run)
            return None
        return publish_within(store, change, run)


def reject(
    store: Store,
    run_id: str,
    by: str,
    reason: str,
    *,
    key: Signer | None = None,
    sign_in: SignIn | None = None,
    seen: str | None = None,
) -> None:
    by, reason = checked_name(by), _checked_reason(reason)
    _, found = find_run(store, run_id)
    with changing(store, found.name) as change:
        run = change.model.runs[found.id]
        _require_as_seen(change.model, run, seen)
        if run.state() != "rejected":
            change.add(Entry("reject", run.name, by, reason, run.id, details=_decision_on(run, sign_in)), key)


def _decision_on(run: Run, sign_in: SignIn | None) -> DecisionDetails:
    return {"hashes": run.hashes, "sign_in": sign_in} if sign_in else {"hashes": run.hashes}


def _require_as_seen(model: Model, run: Run | None, seen: str | None) -> None:
    if seen is None:
        return
    if run and run.state() != "waiting":
        raise Stale(f"this request no longer waits for a decision. {model.explain(run)}")
    if seen != fingerprint(model, run):
        live = f"Version {model.live} is live" if model.live else "No version is live"
        raise Stale(f"things have changed since this was shown. {live} now. Read it again before you decide.")


def publish_within(store: Store, change: Change, run: Run) -> int:
    """Publish a run within an open transaction, and return its version.

    This is the only way to a new version. Opening the change has re-checked every approval and signature.
    """
    version = run.version or len(change.model.versions) + 1
    if run.version is None:
        by, reason = (run.decision.by, run.decision.reason) if run.decision else (None, None)
        change.add(Entry("publish", run.name, by, reason, run.id, version, {"hashes": run.hashes}))
        if run.facts.get("keys_proposed") and not change.model.keys:
            listed = f"Listed in the policy of version {version}."
            change.add(
                Entry("approvers", run.name, run.author, listed, details={"keys": run.facts["approvers"]})
            )
    require_evidence(store.folder.read, run)
    return version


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
) -> int:
    """Make a published version live again: by default, the one that the live version replaced."""
    by, reason = checked_name(by), _checked_reason(reason)
    _known_model(store, name)
    with changing(store, name) as change:
        model = change.model
        _require_as_seen(model, None, seen)
        if model.live is None:
            raise NotAllowed(f"no version of {name!r} is published, so there is none to go back to.")
        if (version := model.replaced[model.live] if to is None else to) is None:
            raise NotAllowed(f"no version of {name!r} was live before version {model.live}.")
        run = model.run_of(version)
        require_bundle(store.folder.read, run)
        if version != model.live:
            require_right_to_restore(model, version, Person(by, sign_in))
            details: RollbackDetails = {"from": model.live}
            if sign_in:
                details["sign_in"] = sign_in
            change.add(Entry("rollback", name, by, reason, run.id, version, details), key)
        return version


def set_approvers(
    store: Store,
    name: str,
    keys: dict[str, str],
    by: str,
    reason: str,
    *,
    key: Signer | None = None,
    sign_in: SignIn | None = None,
    seen: str | None = None,
) -> None:
    by, reason = checked_name(by), _checked_reason(reason)
    with changing(store, name) as change:
        _require_as_seen(change.model, None, seen)
        if keys == change.model.keys:
            return
        if not may_pin(change.model, keys):
            raise NotAllowed(
                f"the policy of {name!r} does not let one person make this change to its keys. "
                "Run a policy with the new list, have it approved, and then pin that list."
            )
        details: ApproversDetails = {"keys": keys, "sign_in": sign_in} if sign_in else {"keys": keys}
        change.add(Entry("approvers", name, by, reason, details=details), key)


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


def checked_name(by: str, keys: Sequence[str] = ("by",)) -> str:
    if not person(by) or len(by) > MAX_NAME:
        raise InputError(f"give a person's name, of up to {MAX_NAME} characters.", keys=keys)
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
