"""Commands that look after a store."""

import math
from collections import Counter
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
from fairgate.deployments.cli.reviewing import NameArgument
from fairness_lib.errors import InputError
from fairness_lib.text import count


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
    from fairness_lib.governance.archive import verify_archive
    from fairness_lib.governance.verify import verify_store
    from fairness_lib.report.sections.deciders import how_known
    from fairness_lib.storage.store import Store

    found = verify_archive(archive, head) if archive else verify_store(Store.open(store, ledger), head)
    if as_json:
        show_json(found)
    elif found["ok"]:
        signatures = count(found["signatures"], "signature")
        show(f"Verified the ledger ({count(found['entries'], 'record')}, {signatures}) and its files.")
        for model in found["models"]:
            for name, key in model["approvers"].items():
                show(f"Approver of {model['name']}: {name} {key}")
            for (by, how), times in Counter((e["by"], how_known(e)) for e in model["decisions"]).items():
                show(" ".join(f"Decided on {model['name']}: {by} ({how}), {count(times, 'time')}".split()))
        show(f"Head: {found['head']}")
    else:
        show(
            "\n  ".join(
                [f"Verification failed, with {count(len(found['problems']), 'problem')}:", *found["problems"]]
            )
        )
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
    from fairness_lib.storage.store import Store

    opened, path = Store.open(store, ledger), output or Path(f"{name}-evidence.zip")
    outputs.require_replaceable(path, outputs.is_export, force=force, store=opened)
    made = export.export(opened, name, path, version)
    if as_json:
        show_json(made)
    else:
        show(f"Wrote {made['archive']}\nSHA-256: {made['sha256']}\nHead: {made['head']}")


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
    from fairness_lib.storage.store import Store

    if not math.isfinite(older_than):
        raise InputError("--older-than must be a number of days.")
    done = collect(Store.open(store, ledger), older_than, dry_run=dry_run)
    if as_json:
        show_json(done)
    else:
        freed = f"{count(done['files'], 'file')} ({done['bytes'] / 1e6:,.1f} MB)"
        show(f"{'Would free' if dry_run else 'Freed'} {freed}; {done['kept_bytes'] / 1e6:,.1f} MB stay.")


COMMANDS: list[Callable[..., None]] = [verify, export, gc]
