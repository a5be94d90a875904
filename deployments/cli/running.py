"""Commands that run the retraining flow."""

import shlex
import shutil
import sys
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
    shortest,
    show,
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
    """Run the whole flow on simulated loans: one model is published, and a second waits in the console."""
    from fairgate.deployments.demo import NEXT_AUTHOR, write_demo
    from fairgate.deployments.prefect.launch import launcher

    policy, next_policy = write_demo(folder)
    say(f"Simulated loans with a bias against women, and their policy, are in {folder}.")
    with launcher(store, ledger, None) as launch:
        first, second = launch(policy, by), None
        if first["status"] == "published":
            say("Retraining on newer loans, for a person to review.")
            second = launch(next_policy, NEXT_AUTHOR)
    finish(first, policy, store, as_json)
    if second:
        waits = second["status"] == "awaiting_approval"
        outcome = "waits for your decision" if waits else "no longer waits"
        how = f'To open the console:\n\n  {_program()} console --invite "Your Name"{store_option(store)}'
        (say if as_json else show)(f"\nA second model, trained on newer loans, {outcome}. {how}")


def _program() -> str:
    """Return this program as it must be typed. Under `make demo`, it is not on the PATH."""
    found = shutil.which("fairgate")
    ours = Path(sys.argv[0]).name != "fairgate" or (
        found and Path(found).absolute() == Path(sys.argv[0]).absolute()
    )
    return "fairgate" if ours or not Path(sys.argv[0]).is_file() else shlex.quote(sys.argv[0])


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
    from fairness_lib.jobs.links import readable_report, request_url
    from fairness_lib.storage.folder import Folder

    folder, run = Folder(store), document["run"]
    url = request_url(folder, run)
    report = readable_report(folder, document["report"] or "", document["name"], document["started"], run)
    if as_json:
        show_json({**document, "url": url, "report_copy": report})
    else:
        from fairness_lib.report.terminal import print_run

        page = url if document["status"] == "awaiting_approval" else None
        print_run(
            {**document, "report": shortest(report)},
            policy=str(policy),
            options=store_option(store),
            page=page,
        )
    if document["status"] not in ("published", "awaiting_approval") or document["verdict"] != "pass":
        raise typer.Exit(3)


COMMANDS: list[Callable[..., None]] = [demo, run]
