"""Runs the retraining flow from a command, using the seconds that a temporary server takes to start."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

from fairgate.deployments.prefect.setup import any_server
from fairgate.tasks.progress import progress_bar
from fairness_lib.policy.loading import load_policy
from fairness_lib.records.run import RunRecord
from fairness_lib.text import without_secrets


def run_now(policy: Path, store: str, ledger: str | None, by: str | None, dask: str | None) -> RunRecord:
    load_policy(policy)
    with launcher(store, ledger, dask) as launch:
        return launch(policy, by)


@contextmanager
def launcher(
    store: str, ledger: str | None, dask: str | None
) -> Iterator[Callable[[Path, str | None], RunRecord]]:
    """Yield a function that runs a policy for an author. All its runs share one server."""
    with any_server() as wait_for_server:
        yield partial(_run, wait_for_server, store, ledger, dask)


def _run(
    wait_for_server: Callable[[], None],
    store: str,
    ledger: str | None,
    dask: str | None,
    policy: Path,
    by: str | None,
) -> RunRecord:
    with progress_bar():
        from pydantic import SecretStr

        from fairgate.flows.retraining import prepare, retrain
        from fairgate.tasks.data import read_ahead
        from fairness_lib.data.tables.sources import Snapshot

        job = prepare(str(policy), store, ledger, by, dask)
        if read_ahead(job, Snapshot.take(job.policy.data.source, job.policy.folder)):
            import_module("great_expectations")
        wait_for_server()
        return retrain(
            str(policy),
            store if store == without_secrets(store) else SecretStr(store),
            by=job.author,
            dask=dask,
            ledger=SecretStr(ledger) if ledger else None,
        )
