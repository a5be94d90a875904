"""The commands that put a published model to work: predict and monitor."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    ForceOption,
    JsonOption,
    LedgerOption,
    NameArgument,
    PolicyPath,
    StoreOption,
    open_store,
    shortest,
    show_json,
    show_result,
    store_option,
    tell,
    with_format_options,
)
from fairness_lib.errors import InputError
from fairness_lib.text import count

if TYPE_CHECKING:
    import pandas as pd

    from fairness_lib.data.tables.source_file import SourceFile
    from fairness_lib.policy.schema import Policy
    from fairness_lib.records.monitoring import AlarmNotice

Version = Annotated[int | None, typer.Option("--version", help="A published version. Default: the live one.")]


@with_format_options
def predict(
    name: NameArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="The rows: a file, folder, glob or URL.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .parquet or .jsonl file.")],
    version: Version = None,
    reasons: Annotated[
        bool, typer.Option("--reasons", help="Add the features that most lowered each unfavourable score.")
    ] = False,
    force: ForceOption = False,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
    **spelling: Any,
) -> None:
    """Decide on new rows with a published model: one output row for each input row, in order."""
    from fairness_lib.data.tables.writing import write_table
    from fairness_lib.governance.loading import open_model
    from fairness_lib.jobs import outputs
    from fairness_lib.models.serving.new_rows import stated_format

    stated = stated_format(**spelling)
    files, opened = _files([data]), open_store(store, ledger)
    notes, totals = list[str](), Counter[str]()
    with outputs.claiming("predict", [output], force=force, store=opened, inputs=files):
        model = open_model(opened, name, version)
        pieces = model.predict_files(files, stated, notes, reasons=reasons)
        rows = write_table(output, _counted(pieces, totals))
    if totals["fallback"]:
        notes.append(
            f"{count(totals['fallback'], 'row')} of a group that is unknown or new to the model met its "
            "fallback; see the fallback column."
        )
    for note in notes:
        tell(f"Note: {note}")
    favourable = model.decider.kind.pick(yes_or_no=totals["favourable"], numeric=None)
    figures = {"rows": rows, "favourable": favourable, "fallback": totals["fallback"]}
    document = {"name": name, "version": model.version, "output": str(output), **figures, "notes": notes}
    share = "" if favourable is None else f", {favourable:,} favourable"
    text = f"{name}, version {model.version}: {count(rows, 'row')}{share}. Written to {output}."
    show_result(document, text, as_json)


@with_format_options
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
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
    **spelling: Any,
) -> None:
    """Audit the live model on new rows, and raise an alarm if it treats a group otherwise than before."""
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.governance.loading import open_model
    from fairness_lib.jobs.links import readable_report
    from fairness_lib.jobs.monitor import deliver_notices, monitor_window
    from fairness_lib.models.serving.new_rows import stated_format
    from fairness_lib.policy.loading import load_policy
    from fairness_lib.report.terminal import print_monitor

    stated = stated_format(**spelling)
    rules, opened = load_policy(policy), open_store(store, ledger)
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
    from fairgate.deployments.servers import configure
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
