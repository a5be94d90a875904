"""The two ends of a retraining flow that runs unattended: admission, and the wait for a person.

Prefect runs a resumed flow again from the top. The ledger ties a request to its flow run, so that such a
run goes straight back to the gate, whatever has become of the data and the policy.
"""

from typing import cast
from uuid import UUID

from prefect import suspend_flow_run
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, State
from prefect.context import FlowRunContext, SyncClientContext
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed

from fairgate.tasks.answers import take_answer
from fairgate.tasks.arrival import fingerprint, require_in_source, wait_until_settled
from fairgate.tasks.holders import conclude, final_state, requeue_interrupted, resumed_runs, settle
from fairgate.tasks.review import announce_once, show_evidence, update_evidence
from fairgate.tasks.runs import FILES_LABEL, MERGED, link_to, note_process, queued_runs, request_of
from fairgate.tasks.shadow import extend_evidence
from fairgate.tasks.stage import Job
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.approvals import note_waiting
from fairness_lib.governance.runs import run_record
from fairness_lib.governance.state import find_run, model_of, models
from fairness_lib.jobs.shadow import in_the_shadow
from fairness_lib.policy.schema import Policy
from fairness_lib.records.run import RunRecord
from fairness_lib.report.wording import worded
from fairness_lib.storage.store import Store


def resume(policy_path: str, store_location: str, ledger: str | None = None) -> RunRecord | None:
    """Return the outcome, if this flow run already holds a request.

    The policy is not read, since it may have changed.
    """
    if (flow_run := _deployed_run()) is None:
        return None
    note_process(_client(), flow_run.id)
    store = Store.open(store_location, ledger)
    request = request_of(models(store).values(), flow_run.id)
    return _wait_for_decision(store, request.id, flow_run) if request else None


def admit(policy: Policy, arrived: str | None) -> None:
    """Wait until the source's files are complete, and merge queued runs into this one.

    An event only starts a run. What is read is always the policy's whole source.
    """
    if arrived:
        require_in_source(policy, arrived)
    if (flow_run := _deployed_run()) is None:
        return
    assert flow_run.deployment_id
    wait_until_settled(policy, policy.data.source)
    _merge_queue_into(flow_run, flow_run.deployment_id)
    # Once more, since a merged run may have been for a file that came just now.
    files = wait_until_settled(policy, policy.data.source)
    _client().update_flow_run_labels(flow_run.id, {FILES_LABEL: fingerprint(files)})


def _merge_queue_into(flow_run: FlowRun, deployment: UUID) -> None:
    """Cancel the queued runs that would read the same files, as after a burst of events or an outage."""
    merged = f"Flow run {flow_run.id} reads the same files."
    for other in queued_runs(_client(), deployment):
        if all(other.parameters.get(name) == flow_run.parameters.get(name) for name in ("policy", "store")):
            _client().set_flow_run_state(other.id, Cancelled(name=MERGED, message=merged))


def take_waiting_answers(store: Store, policy: Policy) -> None:
    """Record the answers that queue behind this run, before its candidate can supersede their request."""
    if (flow_run := _deployed_run()) is None:
        return
    assert flow_run.deployment_id
    requeue_interrupted(_client(), model := model_of(store, policy.name))
    settle(_client(), store, model, resumed_runs(_client(), flow_run.deployment_id))


def extend_the_shadow(job: Job, source: Snapshot) -> RunRecord | None:
    """Give the source's new rows to a candidate that waits for evidence. None means: train a new one."""
    store = job.cache.store
    if _deployed_run() is None or in_the_shadow(store, job.policy) is None:
        return None
    take_waiting_answers(store, job.policy)
    if (run := in_the_shadow(store, job.policy)) is None:
        return None
    return announce_and_wait(store, job.policy, extend_evidence(job, run, source))


def announce_and_wait(store: Store, policy: Policy, document: RunRecord) -> RunRecord:
    flow_run, repeated = _deployed_run(), document.get("repeated")
    holds = flow_run is not None and _needs_a_holder(store, document)
    if flow_run:
        _client().update_flow_run(flow_run.id, name=f"{document['name']} {document['run']}")
    model, run = find_run(store, document["run"])
    # Nobody could look at a temporary server's artifacts, and it keeps no log either.
    if get_current_settings().logging.to_api.enabled and (holds or not repeated):
        show_evidence(store, run.id)
        update_evidence(_client(), store, model)
    announce_once(store, policy, document, link_to(flow_run.id) if flow_run else None)
    if flow_run and holds:
        note_waiting(store, run.id, str(flow_run.id), get_current_settings().api.url or "")
        return _wait_for_decision(store, run.id, flow_run)
    state = final_state(model, run)
    return _ending(
        Completed(message=f"Nothing has changed. {state.message}") if repeated else state, document
    )


def _ending(state: State, document: RunRecord) -> RunRecord:
    """Return what a flow must return to end in this state. Prefect hands its caller the record."""
    return cast(RunRecord, Completed(name=state.name, message=state.message, data=worded(document)))


def _needs_a_holder(store: Store, document: RunRecord) -> bool:
    """Return whether this flow run should wait for the decision: a request has one that does."""
    if document["status"] != "awaiting_approval":
        return False
    holders = find_run(store, document["run"])[1].flow_runs
    return not any(_is_open(UUID(holder["flow_run"])) for holder in holders)


def _is_open(flow_run: UUID) -> bool:
    try:
        state = _client().read_flow_run(flow_run).state
    except ObjectNotFound:
        return False
    return state is not None and not state.is_final()


def _wait_for_decision(store: Store, run: str, flow_run: FlowRun) -> RunRecord:
    """Suspend until the request is decided. Suspending ends this process."""
    while question := take_answer(_client(), store, flow_run.id, run):
        if form := question.form():
            suspend_flow_run(wait_for_input=form, key=question.new_key())
        else:
            suspend_flow_run(key=question.new_key())
    return _ending(conclude(_client(), store, flow_run.id, run), run_record(store, run))


def _deployed_run() -> FlowRun | None:
    context = FlowRunContext.get()
    flow_run = context.flow_run if context else None
    return flow_run if flow_run and flow_run.deployment_id else None


def _client() -> SyncPrefectClient:
    context = SyncClientContext.get()
    assert context
    return context.client
