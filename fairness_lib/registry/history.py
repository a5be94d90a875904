"""What happened to a model, what was live when, and what waits."""

from datetime import datetime

from fairness_lib.arrays import Document
from fairness_lib.registry.lifecycle import Model, Run
from fairness_lib.registry.state import model_of, models
from fairness_lib.storage.entries import Entry
from fairness_lib.storage.store import Store


def history(store: Store, name: str, at: datetime | None = None) -> Document:
    return history_of(model_of(store, name), at)


def history_of(model: Model, at: datetime | None = None) -> Document:
    entries = [entry for entry in model.entries if entry.kind != "wait" and (at is None or entry.time <= at)]
    moves = [entry.version for entry in entries if entry.kind in ("publish", "rollback")]
    events = [_event(model, entry) for entry in entries]
    return {"name": model.name, "live": moves[-1] if moves else None, "events": events}


def status(store: Store) -> Document:
    return {"models": [_standing(store, model) for _, model in sorted(models(store).items())]}


def _event(model: Model, entry: Entry) -> Document:
    """Exports are checked against this, so another field means another archive format."""
    fields = {key: getattr(entry, key) for key in ("kind", "at", "by", "reason", "run", "version")}
    return fields | {"identity": _identity(model, entry), "waived": bool(entry.details.get("waived"))}


def _identity(model: Model, entry: Entry) -> str | None:
    if entry.kind in ("publish", "monitor"):
        return None
    if entry.details.get("automatic"):
        return "automatic"
    return "signed" if entry.signature in model.vouched else "self-declared"


def _standing(store: Store, model: Model) -> Document:
    latest = next(reversed(model.runs.values()), None)
    return {
        "name": model.name,
        "live": model.live,
        "approvers": list(model.keys),
        "waiting": model.waiting and _summary(store, model, model.waiting),
        "latest": latest and _summary(store, model, latest),
    }


def _summary(store: Store, model: Model, run: Run) -> Document:
    waits = run.state() == "waiting"
    return {
        "run": run.id,
        "state": run.state(),
        "reason": model.explain(run),
        "verdict": run.verdict,
        "author": run.author,
        "at": run.entry.at,
        "expires": run.facts["expires"] if waits else None,
        "needs_waiver": waits and run.needs_waiver,
        "needs_key": waits and bool(model.keys_for(run)),
        "report": store.path(run.artifacts["report"]),
    }
