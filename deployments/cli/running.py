"""Commands that run the retraining flow."""

import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    AuthorOption,
    JsonOption,
    LedgerOption,
    PolicyPath,
    StoreOption,
    shortest,
    show,
    show_json,
    store_option,
    tell,
)

if TYPE_CHECKING:
    from fairness_lib.policy.schema import Policy
    from fairness_lib.records.run import RunRecord


def demo(
    folder: Annotated[Path, typer.Option(help="Where to put the simulated loans and their policy.")] = Path(
        "fairgate-demo"
    ),
    by: AuthorOption = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole flow on simulated loans: one model is published, and a second waits in the console."""
    from fairgate.deployments.demo import NEXT_AUTHOR, write_demo
    from fairness_lib.policy.loading import load_policy

    policy, next_policy = write_demo(folder)
    tell(f"Simulated loans with a bias against women, and their policy, are in {folder}.")
    with _launcher(store, ledger, None) as launch:
        first, second = launch(policy, load_policy(policy), by), None
        if first["status"] == "published":
            tell("Retraining on newer loans, for a person to review.")
            second = launch(next_policy, load_policy(next_policy), NEXT_AUTHOR)
    finish(first, policy, store, as_json)
    if second:
        waits = second["status"] == "awaiting_approval"
        outcome = "waits for your decision" if waits else "no longer waits"
        how = f'To open the console:\n\n  {_program()} console --invite "Your Name"{store_option(store)}'
        (tell if as_json else show)(f"\nA second model, trained on newer loans, {outcome}. {how}")


def run(
    policy: PolicyPath,
    by: AuthorOption = None,
    dask: Annotated[
        str | None,
        typer.Option(metavar="local|ADDRESS", help="Try the mitigation methods side by side on Dask."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain: check the data, train, audit, mitigate where needed, and ask for approval."""
    from fairness_lib.policy.loading import load_policy

    loaded = load_policy(policy)
    with _launcher(store, ledger, dask) as launch:
        document = launch(policy, loaded, by)
    finish(document, policy, store, as_json)


def finish(document: "RunRecord", policy: Path | str, store: str, as_json: bool) -> None:
    """Print a run, and exit with status 3 unless it passed and is published or waits."""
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


@contextmanager
def _launcher(store: str, ledger: str | None, dask: str | None) -> Iterator[Callable[..., "RunRecord"]]:
    """Yield a function that runs a policy for an author. All its runs share one server."""
    from fairgate.deployments.servers import any_server
    from fairgate.tasks.progress import progress_bar

    def launch(path: Path, policy: "Policy", by: str | None) -> "RunRecord":
        with progress_bar():
            # This takes seconds, in which a temporary server starts.
            from fairgate.flows.retraining import retrain_now

            return retrain_now(str(path), policy, by, store, ledger, dask, wait_for_server)

    with any_server() as wait_for_server:
        yield launch


def _program() -> str:
    """Return this program as it must be typed. Under `make demo`, it is not on the PATH."""
    found = shutil.which("fairgate")
    ours = Path(sys.argv[0]).name != "fairgate" or (
        found and Path(found).absolute() == Path(sys.argv[0]).absolute()
    )
    return "fairgate" if ours or not Path(sys.argv[0]).is_file() else shlex.quote(sys.argv[0])


COMMANDS: list[Callable[..., None]] = [demo, run]
