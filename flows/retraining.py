"""The retraining flow: from a policy and its files to a published model, a request for approval, or a no."""

import getpass
from datetime import UTC, datetime

from prefect import flow
from pydantic import SecretStr

from fairgate.flows import unattended
from fairgate.flows.candidates import require_dask, try_methods
from fairgate.tasks.approval import Candidate, Origin, record
from fairgate.tasks.data import check_representation, ingest
from fairgate.tasks.evaluation import compare_with_live, reaudit
from fairgate.tasks.live import Live, live_model
from fairgate.tasks.stage import Job, Result
from fairgate.tasks.training import audit_baseline, choose, cross_fit, diagnose, train_baseline
from fairness_lib.arrays import Document
from fairness_lib.errors import InputError
from fairness_lib.policy.loading import load_policy
from fairness_lib.registry.approvals import checked_name
from fairness_lib.tables.sources import Snapshot
from fairness_lib.workflows.assemble_run import failed
from fairness_lib.workflows.stages import check_trainable, plan_methods


@flow(name="fairgate-retrain", persist_result=False)
def retrain(
    policy: str,
    store: str | SecretStr = ".fairgate",
    by: str | None = None,
    arrived: str | None = None,
    dask: str | None = None,
    ledger: SecretStr | None = None,
) -> Document:
    """Prefect records a flow's parameters, so an address that holds a password is given as a secret."""
    location = store if isinstance(store, str) else store.get_secret_value()
    database = ledger.get_secret_value() if ledger else None
    if (answered := unattended.resume(policy, location, database)) is not None:
        return answered

    job, author = prepare(policy, location, database, by, dask)
    unattended.admit(job.policy, arrived)
    snapshot = Snapshot.take(job.policy.data.source, job.policy.folder)
    origin = Origin(author, datetime.now(UTC).isoformat(timespec="seconds"), snapshot)

    data = ingest(job, snapshot)
    live = live_model(job, snapshot.digest)
    checks = check_representation(job, data, live)
    candidate = None if failed(job.document(checks)["checks"]) else _best_candidate(job, data, live, dask)
    document = record(job, origin, data, checks, candidate)
    return unattended.announce_and_wait(job.store, job.policy, document)


def _best_candidate(job: Job, data: Result, live: Live | None, dask: str | None) -> Candidate:
    baseline = train_baseline(job, data)
    audit = audit_baseline(job, data, baseline)
    diagnosis, methods = None, []
    if not job.document(audit)["likely"]:
        diagnosis = diagnose(job, data, baseline)
        methods = plan_methods(job.policy, job.document(diagnosis))
    tried = try_methods(job, data, baseline, methods, dask)
    choice = choose(job, data, baseline, audit, tried)

    pooled = cross_fit(job, data, baseline) if job.policy.gate.evidence == "cross_fit" else None
    evidence = reaudit(job, data, audit, choice, pooled)
    champion = compare_with_live(job, data, evidence, live) if live else None
    return Candidate(audit, diagnosis, choice, evidence, champion)


def prepare(policy: str, store: str, ledger: str | None, by: str | None, dask: str | None) -> tuple[Job, str]:
    """The job and its author, once everything that needs no data has been checked. It writes nothing."""
    loaded = load_policy(policy)
    check_trainable(loaded)
    require_dask(dask)
    return Job(loaded, store, ledger), checked_name(_system_user() if by is None else by)


def _system_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise InputError("the system user has no name, so give the run's author with --by.") from None
