"""The commands that put a published model to work: predict and monitor."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    ForceOption,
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
from fairness_lib.errors import InputError
from fairness_lib.text import count

if TYPE_CHECKING:
    import pandas as pd

    from fairness_lib.data.tables.source_file import SourceFile
    from fairness_lib.policy.schema import Policy
    from fairness_lib.records.monitoring import AlarmNotice

Version = Annotated[int | None, typer.Option("--version", help="A published version. Default: the live one.")]
Separator = Annotated[str | None, typer.Option(help="The character between DATA's fields.")]
Decimal = Annotated[str | None, typer.Option(help="DATA's decimal mark: . or ,")]
Encoding = Annotated[str | None, typer.Option(help="DATA's text encoding, such as cp1252.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
DateFormat = Annotated[str | None, typer.Option(help="How DATA spells dates, such as %d/%m/%Y.")]
SkipRows = Annotated[int | None, typer.Option(help="Lines to pass over at the top of DATA.")]
Comment = Annotated[str | None, typer.Option(help="What starts a comment line in DATA.")]
Missing = Annotated[list[str] | None, typer.Option(help="One more value that means missing. Repeatable.")]
Columns = Annotated[str | None, typer.Option(help="Names with commas between, for DATA with no header.")]


def predict(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The model, as its policy names it.")],
    data: Annotated[str, typer.Argument(metavar="DATA", help="The rows: a file, folder, glob or URL.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .parquet or .jsonl file.")],
    version: Version = None,
    reasons: Annotated[
        bool, typer.Option("--reasons", help="Add the features that most lowered each unfavourable score.")
    ] = False,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    date_format: DateFormat = None,
    skip_rows: SkipRows = None,
    comment: Comment = None,
    missing: Missing = None,
    columns: Columns = None,
    force: ForceOption = False,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide on new rows with a published model: one output row for each input row, in order."""
    from fairness_lib.data.tables.writing import write_table
    from fairness_lib.governance.loading import open_model
    from fairness_lib.jobs import outputs
    from fairness_lib.models.serving.input_format import stated_format
    from fairness_lib.storage.store import Store

    stated = stated_format(
        separator=separator, decimal=decimal, encoding=encoding, sheet=sheet, date_format=date_format,
        skip_rows=skip_rows, comment=comment, missing=missing, columns=columns,
    )  # fmt: skip
    files, opened = _files([data]), Store.open(store, ledger)
    outputs.require_replaceable(output, outputs.is_decisions, force=force, store=opened, inputs=files)
    model = open_model(opened, name, version)
    notes: list[str] = []
    totals: Counter[str] = Counter()
    pieces = model.predict_files(files, stated, notes, reasons=reasons)
    rows = write_table(output, _counted(pieces, totals))
    if totals["fallback"]:
        notes.append(
            f"{count(totals['fallback'], 'row')} of a group that is unknown or new to the model met its "
            "fallback; see the fallback column."
        )
    for note in notes:
        say(f"Note: {note}")
    favourable = model.decider.kind.pick(yes_or_no=totals["favourable"], numeric=None)
    if as_json:
        figures = {"rows": rows, "favourable": favourable, "fallback": totals["fallback"]}
        show_json({"name": name, "version": model.version, "output": str(output), **figures, "notes": notes})
    else:
        share = "" if favourable is None else f", {favourable:,} favourable"
        show(f"{name}, version {model.version}: {count(rows, 'row')}{share}. Written to {output}.")


def monitor(
    policy: PolicyPath,
    data: Annotated[list[str], typer.Argument(metavar="DATA", help="One window of new rows.")],
    labels: Annotated[
        list[str] | None, typer.Option(help="A file of ids with the labels that came later. Repeatable.")
    ] = None,
    version: Version = None,
    alarm_only: Annotated[
        bool, typer.Option("--alarm-only", help="Exit 3 only on an alarm, whatever the verdict.")
    ] = False,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    date_format: DateFormat = None,
    skip_rows: SkipRows = None,
    comment: Comment = None,
    missing: Missing = None,
    columns: Columns = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Audit the live model on new rows, and raise an alarm if it treats a group otherwise than before."""
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.governance.loading import open_model
    from fairness_lib.jobs.links import readable_report
    from fairness_lib.jobs.monitor import deliver_notices, monitor_window
    from fairness_lib.models.serving.input_format import stated_format
    from fairness_lib.policy.loading import load_policy
    from fairness_lib.report.terminal import print_monitor
    from fairness_lib.storage.store import Store

    stated = stated_format(
        separator=separator, decimal=decimal, encoding=encoding, sheet=sheet, date_format=date_format,
        skip_rows=skip_rows, comment=comment, missing=missing, columns=columns,
    )  # fmt: skip
    rules, opened = load_policy(policy), Store.open(store, ledger)
    _files(data)
    window, label_files = Snapshot.take(data, Path.cwd()), _files(labels or [])
    model = open_model(opened, rules.name, version)
    document = monitor_window(opened, rules, model, window, label_files, stated)
    deliver_notices(opened, rules, _raise_alarm)
    if as_json:
        show_json(document)
    else:
        label = f"monitoring-{document['data'][:6]}"
        report = readable_report(opened.folder, document["report"] or "", rules.name, document["at"], label)
        print_monitor(
            {**document, "report": shortest(report)}, policy=str(policy), options=store_option(store)
        )
    if document["alarm"] or (document["verdict"] != "pass" and not alarm_only):
        raise typer.Exit(3)


def _raise_alarm(policy: "Policy", document: "AlarmNotice") -> bool:
    from fairgate.deployments.prefect.setup import configure
    from fairgate.tasks.notify import raise_alarm

    configure()
    return raise_alarm(policy, document)


def _files(sources: list[str]) -> list["SourceFile"]:
    from fairness_lib.data.tables.sources import find_files

    for source in sources:
        if not find_files([source], Path.cwd(), required=False):
            raise InputError(f"{source}: no such data file. Check the path.")
    return find_files(sources, Path.cwd())


def _counted(pieces: Iterable["pd.DataFrame"], totals: Counter[str]) -> Iterator["pd.DataFrame"]:
    for piece in pieces:
        totals.update({name: int(piece[name].sum()) for name in ("favourable", "fallback") if name in piece})
        yield piece


COMMANDS: list[Callable[..., None]] = [predict, monitor]
