"""The retraining flow: from a policy and its files to a published model, a request for approval, or a no."""

from datetime import UTC, datetime

from prefect import flow
from pydantic import SecretStr

from fairgate.flows import unattended
from fairgate.flows.candidates import require_dask, try_methods
from fairgate.tasks.cache import Cache, Result
from fairgate.tasks.data import check_representation, find_files, ingest
from fairgate.tasks.evaluation import adopt, compare_with_live, reaudit
from fairgate.tasks.publishing import Candidate, Searched, ask_gate, publish, record
from fairgate.tasks.stage import Job
from fairgate.tasks.training import (
    Baseline,
    audit_baseline,
    choose,
    cross_fit,
    diagnose,
    train_baseline,
    walk,
)
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.approvals import author_or_user
from fairness_lib.jobs.assemble_run import Origin
from fairness_lib.mitigation.planning import check_trainable, plan_methods, seeks_alternatives
from fairness_lib.pipeline.live_model import Live, live_model
from fairness_lib.policy.loading import load_policy
from fairness_lib.records.data import DataFacts, names_with
from fairness_lib.records.model import Thresholds
from fairness_lib.records.run import RunRecord
from fairness_lib.records.search import Choice


@flow(name="fairgate-retrain", persist_result=False)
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
    if (answered := unattended.resume(policy, location, database)) is not None:
        return answered

    job = prepare(policy, location, database, by, dask)
    unattended.admit(job.policy, arrived)

    snapshot = find_files(job)
    if (extended := unattended.extend_the_shadow(job, snapshot)) is not None:
        return extended
    started = datetime.now(UTC).isoformat(timespec="seconds")
    data = ingest(job, snapshot)
    live = live_model(job.cache.store, job.policy, snapshot.digest, job.cache.record(data))
    checks = check_representation(job, data, live)
    stopped = names_with("fail", job.cache.record(checks)["checks"])
    candidate = None if stopped else _best_candidate(job, snapshot, data, live, dask)
    unattended.take_waiting_answers(job.cache.store, job.policy)
    proposal = ask_gate(job, Origin(job.author, started, snapshot, job.stages), data, checks, candidate)
    run = publish(job, proposal) if proposal.publishes else record(job, proposal)
    return unattended.announce_and_wait(job.cache.store, job.policy, run)


def _best_candidate(
    job: Job, snapshot: Snapshot, data: Result[DataFacts], live: Live | None, dask: str | None
) -> Candidate:
    model: Result[Choice | Thresholds]
    if job.policy.trains:
        baseline = train_baseline(job, data)
        searched = _search(job, data, baseline, dask)
        folds = cross_fit(job, data, baseline) if job.policy.gate.evidence == "cross_fit" else None
        model, walked = searched.choice, job.cache.record(searched.choice).get("walk")
        evaluation = reaudit(job, data, searched.audit, model, folds, walked)
    else:
        searched, model = None, adopt(job, data)
        evaluation = reaudit(job, data, model, model, None)
    champion = compare_with_live(job, data, evaluation, live, snapshot) if live else None
    return Candidate(model, evaluation, champion, searched)


def _search(job: Job, data: Result[DataFacts], baseline: Baseline, dask: str | None) -> Searched:
    audit = audit_baseline(job, data, baseline)
    diagnosis, methods = None, []
    if not job.cache.record(audit)["likely"] or seeks_alternatives(job.policy):
        diagnosis = diagnose(job, data, baseline)
        methods = plan_methods(job.policy, job.cache.record(diagnosis))
    tried = try_methods(job, data, baseline, methods, dask)
    choice = choose(job, data, baseline, audit, tried)
    if "path" in job.cache.record(choice):
        choice = walk(job, data, baseline, audit, choice)
    return Searched(audit, diagnosis, choice)


def prepare(policy: str, store: str, ledger: str | None, by: str | None, dask: str | None) -> Job:
    """Return the run's context, having checked everything that needs no data. It writes nothing."""
    loaded = load_policy(policy)
    check_trainable(loaded)
    require_dask(dask)
    return Job(loaded, author_or_user(by), Cache(store, ledger))
