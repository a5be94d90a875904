"""`fairgate report`: redraws a run's report from its stored results."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    ForceOption,
    JsonOption,
    LedgerOption,
    StoreOption,
    show,
    show_json,
)
from fairness_lib.errors import InputError


def report(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run's id, or the start of it.")],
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
    from fairness_lib.governance.runs import run_record
    from fairness_lib.jobs import outputs
    from fairness_lib.report.html import run_page
    from fairness_lib.report.markdown import model_card
    from fairness_lib.report.sections.run_summary import standing_of
    from fairness_lib.storage.store import Store

    opened = Store.open(store, ledger)
    document = run_record(opened, run)
    past = history(opened, document["name"])
    document["live"] = past["live"]
    path = (output or Path(f"report-{document['run']}.html")).absolute()
    outputs.require_replaceable(path, outputs.is_report, force=force, store=opened)
    draw = model_card if path.suffix.lower() == ".md" else run_page
    write_bytes(path, draw(document, past["events"]).encode())
    if as_json:
        keys = ("run", "name", "status", "state", "verdict", "version", "live")
        show_json({key: document.get(key) for key in keys} | {"report": str(path)})
    else:
        show(f"{document['name']}, run {document['run']}: {standing_of(document)}.\nReport: {path}")


COMMANDS: list[Callable[..., None]] = [report]
