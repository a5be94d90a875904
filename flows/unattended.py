"""The two ends of a retraining flow that runs unattended: admission, and the wait for a person.

Prefect runs a resumed flow again from the top. The ledger ties a request to its flow run, so that such a
run goes straight back to the gate, whatever has become of the data and the policy.
"""

from typing import cast
from uuid import UUID

from prefect import suspend_flow_run
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun, State
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed

from fairgate.tasks.answers import next_question
from fairgate.tasks.arrival import fingerprint, require_in_source, wait_until_settled
from fairgate.tasks.client import FILES_LABEL, MERGED, deployed_run, label_run, link_to, queued_runs
from fairgate.tasks.notify import announce_once
from fairgate.tasks.stages import Job, extend_evidence
from fairgate.tasks.waiting import (
    conclude,
    final_state,
    flow_runs_of,
    request_of,
    show_evidence,
    take_stranded_answers,
    update_evidence,
)
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.approvals import note_waiting
from fairness_lib.governance.state import find_run, model_of, models
from fairness_lib.jobs.extend import in_the_shadow
from fairness_lib.jobs.review import run_record
from fairness_lib.policy.schema import Policy
from fairness_lib.records.run import RunRecord
from fairness_lib.report.wording import worded
from fairness_lib.storage.store import Store


def resume(location: str, ledger: str | None) -> RunRecord | None:
    """Return the outcome, if this flow run already waits for a request.

    The policy is not read, since it may have changed.
    """
    if (flow_run := deployed_run()) is None:
        return None
    store = Store.open(location, ledger)
    request = request_of(models(store).values(), flow_run.id)
    return _wait_for_decision(store, request.id, flow_run.id) if request else None


def admit(policy: Policy, arrived: str | None) -> None:
    """Wait until the source's files are complete, and merge queued runs into this one.

    An event only starts a run. What is read is always the policy's whole source.
    """
    if arrived:
        require_in_source(policy, arrived)
    if (flow_run := deployed_run()) is None:
        return
    wait_until_settled(policy, policy.file_sources)
    _merge_queue_into(flow_run)
    # Once more, since a merged run may have been for a file that came just now.
    label_run(FILES_LABEL, fingerprint(wait_until_settled(policy, policy.file_sources)))


def _merge_queue_into(flow_run: FlowRun) -> None:
    """Cancel the queued runs that would read the same files, as after a burst of events or an outage."""
    assert flow_run.deployment_id
    client, merged = get_client(sync_client=True), f"Flow run {flow_run.id} reads the same files."
    for other in queued_runs(client, flow_run.deployment_id):
        if all(other.parameters.get(name) == flow_run.parameters.get(name) for name in ("policy", "store")):
            client.set_flow_run_state(other.id, Cancelled(name=MERGED, message=merged))


def take_waiting_answers(store: Store, policy: Policy) -> None:
    """Record the answers that queue behind this run, before its candidate can supersede their request."""
    if deployed_run():
        take_stranded_answers(get_client(sync_client=True), store, model_of(store, policy.name))


def extend_the_shadow(job: Job, source: Snapshot) -> RunRecord | None:
    """Give the source's new rows to a candidate that waits for evidence. None means: train a new one."""
    store = job.cache.store
    if deployed_run() is None or in_the_shadow(store, job.policy) is None:
        return None
    take_waiting_answers(store, job.policy)
    if (run := in_the_shadow(store, job.policy)) is None:
        return None
    return announce_and_wait(store, job.policy, extend_evidence(job, run, source))


def announce_and_wait(store: Store, policy: Policy, document: RunRecord) -> RunRecord:
    """Show and announce a run. If it needs a person and no other flow run waits for them, this one does."""
    client, flow_run, repeated = get_client(sync_client=True), deployed_run(), document.get("repeated")
    model, run = find_run(store, document["run"])
    waits = False
    if flow_run:
        client.update_flow_run(flow_run.id, name=f"{document['name']} {run.id}")
        others = (other.state for other in flow_runs_of(client, run))
        waits = document["status"] == "awaiting_approval" and all(not s or s.is_final() for s in others)
    # Nobody could look at a temporary server's artifacts, and it keeps no log either.
    if get_current_settings().logging.to_api.enabled and (waits or not repeated):
        show_evidence(store, run.id)
        update_evidence(client, store, model)
    announce_once(store, policy, document, link_to(flow_run.id) if flow_run else "")
    if flow_run and waits:
        note_waiting(store, run.id, str(flow_run.id), get_current_settings().api.url or "")
        return _wait_for_decision(store, run.id, flow_run.id)
    state = final_state(model, run)
    if repeated:
        state = Completed(message=f"Nothing has changed. {state.message}")
    return _ending(state, document)


def _ending(state: State, document: RunRecord) -> RunRecord:
    """Return what a flow must return to end in this state. Prefect hands its caller the record."""
    return cast(RunRecord, Completed(name=state.name, message=state.message, data=worded(document)))


def _wait_for_decision(store: Store, run: str, flow_run: UUID) -> RunRecord:
    """Suspend until the request is decided. Suspending ends this process."""
    client = get_client(sync_client=True)
    while question := next_question(client, store, flow_run, run):
        suspend_flow_run(wait_for_input=question.form(), key=question.new_key())
    return _ending(conclude(client, store, flow_run, run), run_record(store, run))
