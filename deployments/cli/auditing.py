"""`fairgate audit`: judges decisions made elsewhere, with no Prefect and no training."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    ForceOption,
    JsonOption,
    PolicyPath,
    StoreOption,
    shortest,
    show_json,
)

if TYPE_CHECKING:
    from fairness_lib.jobs.audit_files import Mapper


def audit(
    policy_path: PolicyPath,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report here, and not in the store.")
    ] = None,
    ll144: Annotated[
        Path | None,
        typer.Option(
            "--ll144", metavar="FOLDER", help="Add the Local Law 144 tables, with a CSV of each here."
        ),
    ] = None,
    dask: Annotated[
        str | None, typer.Option(metavar="local|ADDRESS", help="Count files and their parts on Dask.")
    ] = None,
    force: ForceOption = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Audit decisions or scores made elsewhere."""
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.data.tables.writing import write_table
    from fairness_lib.jobs import outputs
    from fairness_lib.jobs.audit_files import audit_files, ll144_frames
    from fairness_lib.policy.loading import load_policy

    policy = load_policy(policy_path)
    snapshot = Snapshot.take(policy.data.source, policy.folder)
    claiming = partial(outputs.claiming, "audit", force=force, store=store, inputs=snapshot.files)
    with claiming([report] if report else []):
        with _mapper(dask) as mapper:
            document = audit_files(policy, snapshot, mapper, ll144=ll144 is not None)

        from fairness_lib.report.html import audit_page
        from fairness_lib.report.terminal import print_audit

        page = audit_page(document, policy.record()).encode()
        if ll144 is not None:
            tables = {ll144 / name: rows for name, rows in ll144_frames(document["ll144"] or []).items()}
            with claiming(list(tables)):
                for path, rows in tables.items():
                    write_table(path, [rows])
        document["report"] = _keep(page, report, store, policy.name)
    if as_json:
        show_json(document)
    else:
        print_audit({**document, "report": shortest(document["report"] or "")}, policy=str(policy_path))
    if document["verdict"] != "pass":
        raise typer.Exit(3)


def _keep(page: bytes, path: Path | None, store: str, model: str) -> str:
    """Write the report, and return its path. An audit publishes nothing, so no ledger hears of it."""
    from fairness_lib.data.tables.writing import write_bytes
    from fairness_lib.storage.folder import Folder

    if path is not None:
        write_bytes(path, page)
        return str(path.absolute())
    folder, digest = Folder(store), hashlib.sha256(page).hexdigest()[:8]
    name = f"audits/{'-'.join(model.split())}-{digest}.html"
    folder.write(name, page)
    return folder.path(name)


@contextmanager
def _mapper(address: str | None) -> Iterator["Mapper"]:
    from fairgate.tasks.cluster import dask_client

    if address is None:
        yield map
        return
    with dask_client(address) as client:
        yield lambda work, parts: client.gather(client.map(work, parts, pure=False))


COMMANDS: list[Callable[..., None]] = [audit]
