"""The commands that come before a run. None of them writes to the store or needs Prefect."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    LedgerOption,
    PolicyPath,
    StoreOption,
    open_store,
    show,
    show_json,
    store_option,
    tell,
)
from fairgate.deployments.cli.drafting import init
from fairgate.deployments.cli.simulating import simulate
from fairness_lib.errors import listing
from fairness_lib.text import count

if TYPE_CHECKING:
    from fairness_lib.policy.schema import Policy
    from fairness_lib.records.data import Readiness, RuleNeed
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
    document = worded(_tried(loaded, open_store(store, ledger)))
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


def diagnose(
    policy: PolicyPath,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain where a disparity comes from, on the development rows."""
    from fairness_lib.pipeline.earlier_runs import with_settled_share
    from fairness_lib.pipeline.stages import Sources, diagnose_alone, read_dataset
    from fairness_lib.policy.loading import load_policy
    from fairness_lib.report.wording.table import say

    loaded = load_policy(policy)
    sources = Sources.take(loaded)
    dataset, _ = read_dataset(
        with_settled_share(open_store(store, ledger), loaded, sources.snapshot.digest), sources
    )
    for note in dataset.facts["notes"]:
        tell(say(note))
    document = diagnose_alone(dataset, loaded)
    if as_json:
        show_json(document)
    else:
        from fairness_lib.report.terminal import print_diagnosis

        print_diagnosis(document, policy=str(policy), options=store_option(store))


def _tried(policy: "Policy", store: "Store") -> "Readiness":
    from fairness_lib.data.ingest import NothingToLearn
    from fairness_lib.governance.state import model_of
    from fairness_lib.jobs.check_policy import audit_readiness, readiness
    from fairness_lib.mitigation.planning import check_trainable
    from fairness_lib.pipeline.earlier_runs import (
        explain_share,
        is_left_open,
        profile_in_bundle,
        with_settled_share,
    )
    from fairness_lib.pipeline.stages import Sources, read_dataset, require_named_features

    sources = Sources.take(policy)
    settled = with_settled_share(store, policy, sources.snapshot.digest)
    try:
        dataset, _ = read_dataset(settled, sources)
    except NothingToLearn:
        if policy.incumbent is None:
            raise
        return audit_readiness(policy, sources.snapshot)
    check_trainable(policy)
    require_named_features(dataset.schema, policy)
    live = model_of(store, policy.name).live_run
    document = readiness(dataset, policy, profile_in_bundle(store, live) if live else None)
    if is_left_open(policy) and document["rules"]:
        document["test_share"] = explain_share(dataset, settled)
    return document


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


COMMANDS: list[Callable[..., None]] = [init, check, diagnose, simulate]
