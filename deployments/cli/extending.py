"""The command that adds new rows to the evidence on a frozen candidate."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    AuthorOption,
    JsonOption,
    LedgerOption,
    RunArgument,
    StoreOption,
    close_flow_runs,
    open_store,
    tell,
    with_format_options,
)
from fairgate.deployments.cli.running import finish


@with_format_options
def extend(
    run: RunArgument,
    data: Annotated[list[str], typer.Argument(metavar="DATA", help="New rows: files, folders or URLs.")],
    by: AuthorOption = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
    **spelling: Any,
) -> None:
    """Add new rows to the evidence on an inconclusive run, without retraining. It spends one look."""
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.governance.approvals import author_or_user
    from fairness_lib.jobs import extend as extending
    from fairness_lib.models.serving.new_rows import stated_format

    stated = stated_format(**spelling)
    opened, batch = open_store(store, ledger), Snapshot.take(data, Path.cwd())
    document, warning = extending.extend(opened, run, batch, author_or_user(by), stated)
    if warning:
        tell(f"Warning: {warning}")
    close_flow_runs(opened, document["look"]["extends"] or "")
    finish(document, "POLICY", store, as_json)


COMMANDS: list[Callable[..., None]] = [extend]
