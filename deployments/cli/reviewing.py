"""Commands that decide what is live, and that say what was decided."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    LedgerOption,
    PolicyPath,
    StoreOption,
    say,
    shortest,
    show,
    show_json,
    store_option,
)
from fairness_lib.errors import InputError, suggestion

if TYPE_CHECKING:
    from fairness_lib.governance.identity import Key
    from fairness_lib.jobs.review import ReviewOutcome
    from fairness_lib.records.ledger import Event, ModelStanding
    from fairness_lib.storage.store import Store

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's id, or the start of it.")]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The model's name, as in its policy.")]
ByOption = Annotated[str, typer.Option("--by", metavar="NAME", help="Who decides.")]
ReasonOption = Annotated[str, typer.Option("--reason", help="Why. It is kept in the ledger for good.")]
KeyOption = Annotated[
    Path | None,
    typer.Option("--key", envvar="FAIRGATE_KEY", metavar="FILE", help="An OpenSSH Ed25519 key to sign with."),
]


def approve(
    run: RunArgument,
    by: ByOption,
    reason: ReasonOption,
    waive: Annotated[bool, typer.Option("--waive", help="Accept a verdict other than pass.")] = False,
    key: KeyOption = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Approve a waiting run. It is published once it has all the approvals that its policy asks for."""
    from fairness_lib.jobs import review

    opened = _open(store, ledger)
    _after_decision(opened, review.approve(opened, run, by, reason, waive=waive, key=_key(key)), as_json)


def reject(
    run: RunArgument,
    by: ByOption,
    reason: ReasonOption,
    key: KeyOption = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a waiting run down."""
    from fairness_lib.jobs import review

    opened = _open(store, ledger)
    _after_decision(opened, review.reject(opened, run, by, reason, key=_key(key)), as_json)


def rollback(
    name: NameArgument,
    by: ByOption,
    reason: ReasonOption,
    to: Annotated[int | None, typer.Option(metavar="VERSION", help="By default, the one before.")] = None,
    key: KeyOption = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an earlier version live again."""
    from fairness_lib.jobs import review

    outcome = review.rollback(_open(store, ledger), name, by, reason, to=to, key=_key(key))
    document = {"name": name, "version": outcome.version, "live": outcome.version}
    _answer(document, [f"{name}: version {outcome.version} is live."], as_json, outcome.warning)


def approvers(
    policy: PolicyPath,
    by: ByOption,
    reason: ReasonOption,
    key: KeyOption = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pin the policy's list of approvers. A key from the list in force must sign the change."""
    from fairness_lib.governance import approvals
    from fairness_lib.policy.loading import load_policy

    loaded = load_policy(policy)
    keys = loaded.gate.approvers
    approvals.set_approvers(_open(store, ledger), loaded.name, keys, by, reason, key=_key(key))
    told = f"the approvers are {', '.join(keys)}" if keys else "no keys are pinned; names are self-declared"
    _answer({"name": loaded.name, "approvers": keys}, [f"{loaded.name}: {told}."], as_json)


def status(
    store: StoreOption = DEFAULT_STORE, ledger: LedgerOption = None, as_json: JsonOption = False
) -> None:
    """Show what is live, and what waits for approval."""
    from fairness_lib.governance import history as past

    opened = _open(store, ledger)
    models = past.status(opened)
    lines = [] if as_json else [line for model in models for line in _status_lines(model, opened, store)]
    _answer({"models": models}, lines or [f"Nothing has been run in {opened.location}."], as_json)


def history(
    name: NameArgument,
    at: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="An ISO date (its end) or time. UTC, unless it has an offset."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what happened to a model, and what was live when."""
    from fairness_lib.governance import history as past
    from fairness_lib.governance.state import models

    opened, moment = _open(store, ledger), None if at is None else _moment(at)
    document = past.history(opened, name, moment)
    if not document["events"] and name not in (known := models(opened)):
        say(f"{opened.location} has no model named {name!r}. {suggestion(name, known)}")
    when = f"was live at {moment:%Y-%m-%d %H:%M:%S %Z}" if moment else "is live"
    lines = [f"{name}: {_version(document['live'])} {when}.", *map(_event_line, document["events"])]
    _answer(document, lines, as_json)


def _open(store: str, ledger: str | None) -> "Store":
    from fairness_lib.storage.store import Store

    return Store.open(store, ledger)


def _key(path: Path | None) -> "Key | None":
    from fairness_lib.governance.identity import read_key

    def passphrase() -> str:
        if (given := os.environ.get("FAIRGATE_KEY_PASSPHRASE")) is not None:
            return given
        if not sys.stdin.isatty():
            raise InputError(
                f"the key {path} has a passphrase. Use a terminal, or set FAIRGATE_KEY_PASSPHRASE."
            )
        return str(typer.prompt(f"Passphrase for {path}", hide_input=True, err=True))

    return None if path is None else read_key(path, passphrase)


def _answer(
    document: Mapping[str, object], lines: list[str], as_json: bool, warning: str | None = None
) -> None:
    if as_json:
        show_json(document)
    else:
        # A line break in a name or a reason must not look like another event.
        show("\n".join(" ".join(line.splitlines()) for line in lines))
    sys.stdout.flush()
    if warning:
        say(f"Warning: {warning}")


def _after_decision(store: "Store", outcome: "ReviewOutcome", as_json: bool) -> None:
    document = {"run": outcome.run, "name": outcome.name, "status": outcome.state, "reason": outcome.reason}
    versions = {"version": outcome.version, "live": outcome.live}
    _answer({**document, **versions}, [f"{outcome.name}: {outcome.reason}"], as_json, outcome.warning)
    close_holders(store, outcome.run)


def close_holders(store: "Store", run: str) -> None:
    """End the flow runs that held a request which no longer waits."""
    from fairgate.deployments.resuming import close_flow_runs

    try:
        close_flow_runs(store, run)
    except Exception as error:  # The decision stands in the ledger, whatever Prefect's client raises.
        say(f"Warning: the waiting flow run was not closed, so `fairgate serve` will do it: {error}")


def _moment(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text.strip()), time.max, UTC)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"--at {text!r} is not a date like 2031-05-14 or 2031-05-14T09:30+02:00.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _version(version: int | None) -> str:
    return "nothing" if version is None else f"version {version}"


def _minute(at: str) -> str:
    return f"{datetime.fromisoformat(at):%Y-%m-%d %H:%M} UTC"


def _event_line(event: "Event") -> str:
    from fairness_lib.report.sections.deciders import how_known

    marks = ", ".join(
        filter(None, [how_known(event), "waived" * event["waived"], "lapsed" * ("lapsed" in event)])
    )
    parts = [
        f"{_minute(event['at'])}  {event['kind']:<9}",
        event["run"],
        _version(event["version"]) if event["version"] else None,
        marks and f"by {event['by']} ({marks})",
        None if event["kind"] == "publish" else event["reason"],
    ]
    return "  ".join(filter(None, parts))


def _status_lines(model: "ModelStanding", opened: "Store", store: str) -> list[str]:
    from fairness_lib.jobs.links import readable_report, request_url

    lines = [f"{model['name']}: {_version(model['live'])} is live."]
    if model["approvers"]:
        lines.append(f"  Pinned approvers: {', '.join(model['approvers'])}")
    if (latest := model["latest"]) and latest != model["waiting"]:
        lines.append(f"  Latest run {latest['run']} ({latest['state']}): {latest['reason']}")
    if run := model["waiting"]:
        options = " --waive" * run["needs_waiver"] + " --key FILE" * run["needs_key"]
        options += store_option(store)
        until = _minute(run["expires"] or "")
        report = readable_report(opened.folder, run["report"], model["name"], run["at"], run["run"])
        lines += [
            f"  Run {run['run']} by {run['author']} waits until {until}. {run['reason']}",
            f"  Report: {shortest(report)}",
            f"  Review: {request_url(opened.folder, run['run'])}",
        ]
        if run["needs_key"] or "quorum" not in run or run["quorum"]["identity"] == "self-declared":
            lines.append(f"  fairgate approve {run['run']} --by NAME --reason TEXT{options}")
    extendable = {run["run"] for run in (model["waiting"], latest) if run and run.get("extendable")}
    lines += [f"  fairgate extend {run} DATA{store_option(store)}" for run in sorted(extendable)]
    return lines


COMMANDS: list[Callable[..., None]] = [approve, reject, status, history, rollback, approvers]
