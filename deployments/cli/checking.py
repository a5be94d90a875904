"""`fairgate check`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    LedgerOption,
    PolicyPath,
    StoreOption,
    show,
    show_json,
)
from fairness_lib.errors import listing
from fairness_lib.text import count

if TYPE_CHECKING:
    from fairness_lib.policy.schema import Policy
    from fairness_lib.records.data import Profile, Readiness, RuleNeed
    from fairness_lib.storage.store import Store

_GROUPS_SHOWN = 12


def check(
    policy: PolicyPath,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try a policy on its data, without training, and say whether the rows can prove each rule."""
    from fairgate.deployments.schedules import in_words, upcoming
    from fairness_lib.policy.loading import load_policy
    from fairness_lib.report.wording import worded

    loaded = load_policy(policy)
    times = upcoming(loaded)
    document = worded(_tried(loaded, store, ledger))
    if as_json:
        show_json({**document, "next": times})
    else:
        show("\n".join(line.replace("\n", " ") for line in _described(document)))
        for work, due, zone in (
            ("Retraining", times["schedule"], loaded.schedule.timezone),
            ("Monitoring", times["monitor"], loaded.monitor.timezone),
        ):
            if due:
                show(f"\n{work} is next due {in_words(due)} ({zone}).")
        ready = f"Ready: fairgate {document['command']} {policy}"
        show(f"\n{ready if document['ready'] else 'Not ready: a run would stop at the failed check.'}")
    raise typer.Exit(0 if document["ready"] else 3)


def _tried(policy: "Policy", store: str, ledger: str | None) -> "Readiness":
    from fairness_lib.data.ingest import NothingToLearn
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.jobs.check_policy import audit_readiness, readiness
    from fairness_lib.mitigation.planning import check_trainable
    from fairness_lib.pipeline.share_to_test import explained, ingest_settings, is_left_open
    from fairness_lib.pipeline.stages import read_dataset, require_named_features
    from fairness_lib.storage.store import Store

    snapshot = Snapshot.take(policy.data.source, policy.folder)
    opened = Store.open(store, ledger)
    settings = ingest_settings(opened, policy, snapshot.digest)
    try:
        dataset = read_dataset(policy, snapshot, settings)
    except NothingToLearn:
        if policy.incumbent is None:
            raise
        return audit_readiness(policy, snapshot)
    check_trainable(policy)
    require_named_features(dataset.schema, policy)
    document = readiness(dataset, policy, _live_profile(policy.name, opened))
    if is_left_open(policy) and document["rules"]:
        document["test_share"] = explained(dataset, policy, settings)
    return document


def _live_profile(name: str, store: "Store") -> "Profile | None":
    from fairness_lib.governance.state import model_of
    from fairness_lib.storage.bundle import read_bundle

    run = model_of(store, name).live_run
    return json.loads(read_bundle(store, run.bundle)["profile.json"]) if run and run.bundle else None


def _described(document: "Readiness") -> Iterator[str]:
    rows = document["rows"]
    sides = ", ".join(f"{size:,} {side}" for side, size in rows.items() if side != "read" and size)
    yield f"{document['name']}: {count(rows['read'], 'row')} read{f' ({sides})' if sides else ''}"
    yield from (f"  {note}" for note in document["notes"])
    yield ""
    for kind in ("number", "date", "category"):
        if names := [feature["name"] for feature in document["features"] if feature["kind"] == kind]:
            yield f"{kind.capitalize()} features: {listing(names, 40)}"
    sizes: dict[str, list[str]] = {}
    for group in document["groups"]:
        sizes.setdefault(" and ".join(group["by"]), []).append(
            f"{' / '.join(group['group'])} {group['rows']:,}"
        )
    for by, groups in sizes.items():
        more = f"; and {len(groups) - _GROUPS_SHOWN} more" if len(groups) > _GROUPS_SHOWN else ""
        yield f"Groups of {by}: {'; '.join(groups[:_GROUPS_SHOWN])}{more}"
    if checks := document["checks"]:
        troubled = [each for each in checks if each["status"] != "pass"]
        yield from ("", f"Checks: {len(checks) - len(troubled)} of {len(checks)} pass")
        yield from (f"  {each['status']}  {each['name']}: {each['detail']}" for each in troubled)
    if document["rules"]:
        yield from ("", "Are there enough rows?")
        yield from (f"  {_enough(rule)}" for rule in document["rules"])
    if plan := document.get("test_share"):
        yield f"  The test share is {plan['share']:.0%}. {plan['reason']}"


def _enough(rule: "RuleNeed") -> str:
    needed = rule["rows_needed"]
    needs = f", about {needed:,.0f} needed" if needed else ""
    answer = "yes" if rule["enough"] else "no "
    return f"{answer}  {rule['description']}: {rule['rows_available']:,} audited{needs}"
