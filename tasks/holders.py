"""Keeps the flow runs that hold requests in step with the ledger, and with the answers given to them."""

from collections.abc import Iterable
from contextlib import suppress
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Completed, Scheduled

from fairgate.tasks.answers import Answer, ask_again, last_answer, take_answer
from fairgate.tasks.review import outcome_of, update_evidence
from fairgate.tasks.runs import request_of, runs_of
from fairness_lib.governance.identity import person
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.state import find_run
from fairness_lib.storage.store import Store
from fairness_lib.text import printable, without_secrets

# Marks a flow run whose answer came when the request no longer waited, so that `serve` announces it.
TOO_LATE_LABEL = "fairgate.answered-too-late"


def resumed_runs(client: SyncPrefectClient, deployment: UUID) -> list[FlowRun]:
    """Return the runs that have begun, and now queue for the deployment's one slot again."""
    return runs_of(client, deployment, StateType.SCHEDULED, start_time={"is_null_": False})


def requeue_interrupted(client: SyncPrefectClient, model: Model) -> list[FlowRun]:
    """Queue again each run that was answered and then broke off, before it had recorded the answer."""
    requeued = []
    for holder in model.waiting.flow_runs if model.waiting else ():
        with suppress(ObjectNotFound):
            flow_run = client.read_flow_run(UUID(holder["flow_run"]))
            if flow_run.state and _broke_off(flow_run.state) and last_answer(client, flow_run.id):
                client.set_flow_run_state(flow_run.id, Scheduled(message="It holds an answer."), force=True)
                requeued.append(flow_run)
    return requeued


def _broke_off(state: State) -> bool:
    """A runner that is stopped cancels its runs. A cancellation by a person stands."""
    stopped = state.is_cancelled() and "shutting down" in (state.message or "")
    return stopped or state.is_crashed() or state.is_failed()


def settle(client: SyncPrefectClient, store: Store, model: Model, resumed: Iterable[FlowRun]) -> list[str]:
    """Do for queued runs what each would do once it had the slot. Return the outcomes."""
    outcomes = []
    for flow_run in resumed:
        if (request := request_of([model], flow_run.id)) is None:
            continue
        if question := take_answer(client, store, flow_run.id, request.id):
            ask_again(client, flow_run, question)
        else:
            outcomes.append(close(client, store, flow_run.id, request.id))
    return outcomes


def close_if_decided(client: SyncPrefectClient, store: Store, flow_run: FlowRun, model: Model) -> str | None:
    """End a run with no process whose request no longer waits. Return what became of the request."""
    request, idle = request_of([model], flow_run.id), (StateType.PAUSED, StateType.SCHEDULED)
    if flow_run.state_type not in idle or request is None or request.state() == "waiting":
        return None
    return close(client, store, flow_run.id, request.id)


def close(client: SyncPrefectClient, store: Store, flow_run: UUID, run_id: str) -> str:
    state = conclude(client, store, flow_run, run_id)
    client.set_flow_run_state(flow_run, state)
    return state.message or ""


def conclude(client: SyncPrefectClient, store: Store, flow_run: UUID, run_id: str) -> State:
    """Show what became of the request that a flow run held, and return the state for that run to end in."""
    model, run = find_run(store, run_id)
    update_evidence(client, store, model)
    state = final_state(model, run)
    if run.version is not None:
        _show_publication(client, flow_run, state)
    if (answer := last_answer(client, flow_run)) and not _was_recorded(answer, model, run):
        client.update_flow_run_labels(flow_run, {TOO_LATE_LABEL: True})
        late = f"The answer of {answer.name:.200} ({answer.decision}) was not recorded: it came too late."
        state.message = f"{_one_line(late)} {state.message}"
    return state


def final_state(model: Model, run: Run) -> State:
    name = "Completed" if run.state() == "waiting" else run.state().capitalize()
    return Completed(name=name, message=_one_line(outcome_of(model, run)))


def _was_recorded(answer: Answer, model: Model, run: Run) -> bool:
    made = model.decisions_on(run)
    return (answer.decision, person(answer.name)) in {(each.kind, person(each.by or "")) for each in made}


def _show_publication(client: SyncPrefectClient, flow_run: UUID, state: State) -> None:
    """Add the task `publish` to a flow run, whichever process published. The server keeps only one."""
    task_run = {
        "flow_run_id": str(flow_run),
        "name": "publish",
        "task_key": "publish",
        "dynamic_key": "0",
        "state": {"type": "RUNNING"},
    }
    created = client.request("POST", "/task_runs/", json=task_run).json()
    client.set_task_run_state(UUID(created["id"]), Completed(message=state.message), force=True)


def _one_line(text: str) -> str:
    return " ".join(printable(without_secrets(text)).split())
