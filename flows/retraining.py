"""The retraining flow: from a policy and its files to a published model, a request for approval, or a no.

Each of these is a task. From ingest to the comparison, `fairness_lib.pipeline.order` sets their order.

    find files -> ingest -> check representation -> train baseline -> audit
        -> diagnose -> mitigate, for each method    (unless the baseline is likely to pass)
        -> choose -> walk -> re-audit -> compare with the live model
        -> gate -> publish, or record and wait for a person's approval
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

from prefect import flow
from prefect.utilities.annotations import opaque
from pydantic import SecretStr

from fairgate.flows import unattended
from fairgate.tasks.client import tracked
from fairgate.tasks.failures import tell_of_failure
from fairgate.tasks.stages import Job, ask_gate, find_files, publish, record
from fairness_lib.jobs.run import Origin
from fairness_lib.pipeline.cache import StoredResult
from fairness_lib.pipeline.order import read_data, run_stages
from fairness_lib.policy.loading import load_policy
from fairness_lib.policy.schema import Policy
from fairness_lib.records.run import RunRecord
from fairness_lib.text import without_secrets


@flow(
    name="fairgate-retrain", persist_result=False, on_failure=[tell_of_failure], on_crashed=[tell_of_failure]
)
def retrain(
    policy: str,
    store: str | SecretStr = ".fairgate",
    by: str | None = None,
    arrived: str | None = None,
    dask: str | None = None,
    ledger: SecretStr | None = None,
) -> RunRecord:
    """Retrain a policy's model, and publish it, ask for approval or refuse it.

    Prefect records a flow's parameters, so an address that holds a password is given as a secret.
    """
    location = store if isinstance(store, str) else store.get_secret_value()
    database = ledger.get_secret_value() if ledger else None
    # As a decorator it could not be pickled, and Dask pickles the flow.
    with tracked():
        if (answered := unattended.resume(location, database)) is not None:
            return answered

        job = Job.prepared.get() or Job(load_policy(policy), location, database, by, dask)
        unattended.admit(job.policy, arrived)
        sources = find_files(job)
        if (extended := unattended.extend_the_shadow(job, sources.snapshot)) is not None:
            return extended

        origin = Origin.now(job.author, sources.snapshot)
        found = run_stages(job.runner, job.cache.store, job.policy, sources)
        unattended.take_waiting_answers(job.cache.store, job.policy)
        proposal = ask_gate(job, origin, found)
        # Prefect would otherwise walk through every figure of the run, in search of futures.
        run = (publish if proposal.publishes else record)(job, cast(Any, opaque(proposal)))
        return unattended.announce_and_wait(job.cache.store, job.policy, run)


def retrain_now(
    path: str,
    policy: Policy,
    by: str | None,
    store: str,
    ledger: str | None,
    dask: str | None,
    wait_for_server: Callable[[], None],
) -> RunRecord:
    """Run the flow from a command. New data is read while the server starts, which finds bad input early."""
    job = Job(policy, store, ledger, by, dask)
    if not isinstance(read_data(job.cache.ahead, job.cache.store, policy, job.sources), StoredResult):
        import_module("great_expectations")
    wait_for_server()
    location = store if store == without_secrets(store) else SecretStr(store)
    token = Job.prepared.set(job)
    try:
        return retrain(path, location, job.author, dask=dask, ledger=SecretStr(ledger) if ledger else None)
    finally:
        Job.prepared.reset(token)
