"""Commands that redraw, check, export and clean what a store holds."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    ForceOption,
    JsonOption,
    LedgerOption,
    NameArgument,
    RunArgument,
    StoreOption,
    open_store,
    show_result,
)
from fairness_lib.errors import InputError
from fairness_lib.text import count

if TYPE_CHECKING:
    from fairness_lib.records.ledger import Verification


def report(
    run: RunArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="An .html file, or .md for a model card. By default, report-RUN.html."
        ),
    ] = None,
    force: ForceOption = False,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Redraw a run's report from its stored results, with what has been decided since."""
    if output is not None and output.suffix.lower() not in (".html", ".htm", ".md"):
        raise InputError(f"--output {output}: the name must end in .html, or in .md for a model card.")

    from fairness_lib.data.tables.writing import write_bytes
    from fairness_lib.governance.history import history
    from fairness_lib.jobs import outputs
    from fairness_lib.jobs.review import run_record
    from fairness_lib.report.html import run_page
    from fairness_lib.report.markdown import model_card
    from fairness_lib.report.sections.run_summary import standing_of

    opened = open_store(store, ledger)
    document = run_record(opened, run)
    past = history(opened, document["name"])
    document["live"] = past["live"]
    path = (output or Path(f"report-{document['run']}.html")).absolute()
    draw = model_card if path.suffix.lower() == ".md" else run_page
    with outputs.claiming("report", [path], force=force, store=opened):
        write_bytes(path, draw(document, past["events"]).encode())
    summary = {
        key: document.get(key) for key in ("run", "name", "status", "state", "verdict", "version", "live")
    }
    text = f"{document['name']}, run {document['run']}: {standing_of(document)}.\nReport: {path}"
    show_result(summary | {"report": str(path)}, text, as_json)


def verify(
    archive: Annotated[
        Path | None, typer.Argument(metavar="[ARCHIVE]", help="An export to check, in place of the store.")
    ] = None,
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="A head printed earlier, which must still be there.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every hash and signature, and print the ledger's head."""
    from fairness_lib.governance.verify import verify_archive, verify_store

    found = verify_archive(archive, head) if archive else verify_store(open_store(store, ledger), head)
    show_result(found, "\n".join(_verification_lines(found)), as_json)
    if not found["ok"]:
        raise typer.Exit(3)


def export(
    name: NameArgument,
    output: Annotated[Path | None, typer.Option(help="By default, NAME-evidence.zip.")] = None,
    version: Annotated[
        int | None, typer.Option(help="The version to describe; by default the live one.")
    ] = None,
    force: ForceOption = False,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pack a model's evidence into one archive for an outside auditor."""
    from fairness_lib.jobs import export, outputs

    opened, path = open_store(store, ledger), output or Path(f"{name}-evidence.zip")
    with outputs.claiming("export", [path], force=force, store=opened):
        made = export.export(opened, name, path, version)
    show_result(made, f"Wrote {made['archive']}\nSHA-256: {made['sha256']}\nHead: {made['head']}", as_json)


def gc(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Free what has not been used for this long.")
    ] = 30,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Free old cache. What the ledger refers to always stays."""
    from fairness_lib.governance.gc import collect

    if not math.isfinite(older_than):
        raise InputError("--older-than must be a number of days.")
    done = collect(open_store(store, ledger), older_than, dry_run=dry_run)
    freed = f"{count(done['files'], 'file')} ({done['bytes'] / 1e6:,.1f} MB)"
    text = f"{'Would free' if dry_run else 'Freed'} {freed}; {done['kept_bytes'] / 1e6:,.1f} MB stay."
    show_result(done, text, as_json)


def _verification_lines(found: "Verification") -> Iterator[str]:
    from fairness_lib.report.sections.deciders import how_known

    if not found["ok"]:
        yield f"Verification failed, with {count(len(found['problems']), 'problem')}:"
        yield from (f"  {problem}" for problem in found["problems"])
        return
    signatures = count(found["signatures"], "signature")
    yield f"Verified the ledger ({count(found['entries'], 'record')}, {signatures}) and its files."
    for model in found["models"]:
        for name, key in model["approvers"].items():
            yield f"Approver of {model['name']}: {name} {key}"
        for (by, how), times in Counter((e["by"], how_known(e)) for e in model["decisions"]).items():
            yield " ".join(f"Decided on {model['name']}: {by} ({how}), {count(times, 'time')}".split())
    yield f"Head: {found['head']}"


COMMANDS: list[Callable[..., None]] = [report, verify, export, gc]
