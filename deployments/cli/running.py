"""Commands that run the retraining flow."""

from collections.abc import Callable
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
    show_json,
    store_option,
)

if TYPE_CHECKING:
    from fairness_lib.records.run import RunRecord


ByOption = Annotated[
    str | None,
    typer.Option("--by", help="The run's author, who cannot approve it. By default, the system user."),
]


def demo(
    folder: Annotated[Path, typer.Option(help="Where to put the simulated loans and their policy.")] = Path(
        "fairgate-demo"
    ),
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole flow on simulated loans, ending in a published model and a report."""
    from fairgate.deployments.demo import write_demo
    from fairgate.deployments.prefect.launch import run_now

    policy = write_demo(folder)
    say(f"Simulated loans with a bias against women, and their policy, are in {folder}.")
    finish(run_now(policy, store, ledger, by, None), policy, store, as_json)


def run(
    policy: PolicyPath,
    by: ByOption = None,
    dask: Annotated[
        str | None,
        typer.Option(metavar="local|ADDRESS", help="Try the mitigation methods side by side on Dask."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain: check the data, train, audit, mitigate where needed, and ask for approval."""
    from fairgate.deployments.prefect.launch import run_now

    finish(run_now(policy, store, ledger, by, dask), policy, store, as_json)


def finish(document: "RunRecord", policy: Path | str, store: str, as_json: bool) -> None:
    if as_json:
        show_json(document)
    else:
        from fairness_lib.report.terminal import print_run

        options = store_option(store)
        print_run(document, policy=str(policy), options=options)
    if document["status"] not in ("published", "awaiting_approval") or document["verdict"] != "pass":
        raise typer.Exit(3)


COMMANDS: list[Callable[..., None]] = [demo, run]
