"""The command that adds new rows to the evidence on a frozen candidate."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from fairgate.deployments.cli.common import DEFAULT_STORE, JsonOption, LedgerOption, StoreOption, say
from fairgate.deployments.cli.predicting import (
    Columns,
    Comment,
    DateFormat,
    Decimal,
    Encoding,
    Missing,
    Separator,
    Sheet,
    SkipRows,
)
from fairgate.deployments.cli.reviewing import RunArgument, close_holders
from fairgate.deployments.cli.running import ByOption, finish


def extend(
    run: RunArgument,
    data: Annotated[list[str], typer.Argument(metavar="DATA", help="New rows: files, folders or URLs.")],
    by: ByOption = None,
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
    """Add new rows to the evidence on an inconclusive run, without retraining. It spends one look."""
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.governance.approvals import author_or_user
    from fairness_lib.jobs import extend as extending
    from fairness_lib.models.serving.input_format import stated_format
    from fairness_lib.storage.store import Store

    stated = stated_format(
        separator=separator, decimal=decimal, encoding=encoding, sheet=sheet, date_format=date_format,
        skip_rows=skip_rows, comment=comment, missing=missing, columns=columns,
    )  # fmt: skip
    opened, batch = Store.open(store, ledger), Snapshot.take(data, Path.cwd())
    document, warning = extending.extend(opened, run, batch, author_or_user(by), stated)
    if warning:
        say(f"Warning: {warning}")
    close_holders(opened, document["look"]["extends"] or "")
    finish(document, "POLICY", store, as_json)


COMMANDS: list[Callable[..., None]] = [extend]
