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
    RunArgument,
    StoreOption,
    open_store,
    show_result,
)
from fairness_lib.errors import InputError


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


COMMANDS: list[Callable[..., None]] = [report]
