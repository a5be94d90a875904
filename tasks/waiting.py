"""The flow runs that wait for a person: what they show, the answers that they hold, and how they end.

The ledger says which flow runs wait for a request, and what has become of it. Their states only follow it.
"""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from uuid import UUID

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, State, StateType
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Completed, Scheduled

from fairgate.tasks.answers import Answer, last_reply, take_answer
from fairgate.tasks.client import connected, every
from fairgate.tasks.notify import one_line
from fairness_lib.errors import InputError
from fairness_lib.governance.history import as_it_stands
from fairness_lib.governance.identity import person
from fairness_lib.governance.lifecycle import ModelHistory, Run
from fairness_lib.governance.state import find_run
from fairness_lib.jobs.links import request_url
from fairness_lib.report.wording.table import say
from fairness_lib.storage.store import Store

# Marks a flow run that ended with an answer that is not in the ledger, so that `serve` announces it.
UNCOUNTED_LABEL = "fairgate.answer-not-counted"


def request_of(models: Iterable[ModelHistory], flow_run: UUID) -> Run | None:
    """Return the request that a flow run waits or waited for."""
    runs = (run for model in models for run in model.runs.values())
    return next((r for r in runs if any(each["flow_run"] == str(flow_run) for each in r.flow_runs)), None)


def flow_runs_of(client: SyncPrefectClient, request: Run) -> Iterator[FlowRun]:
    """Yield the flow runs that have waited for a request, where this server still has them."""
    for noted in request.flow_runs:
        with suppress(ObjectNotFound):
            yield client.read_flow_run(UUID(noted["flow_run"]))


def take_stranded_answers(
    client: SyncPrefectClient, store: Store, model: ModelHistory, leave: Container[UUID] = ()
) -> list[str]:
    """Record the answers of flow runs that queue for the slot or broke off. Return why any did not count.

    A run that broke off is queued again, so that it ends or asks again as any other does.
    """
    if (request := model.waiting) is None:
        return []
    complaints = []
    for flow_run in flow_runs_of(client, request):
        queues = flow_run.state_type == StateType.SCHEDULED
        if flow_run.id in leave or not (queues or _broke_off(client, flow_run)):
            continue
        if (reply := last_reply(client, flow_run.id)) and reply.answer and not reply.tried:
            if not queues:
                client.set_flow_run_state(flow_run.id, Scheduled(message="It holds an answer."))
            if complaint := take_answer(client, store, flow_run.id, request.id, reply).complaint:
                complaints.append(_not_recorded(reply.answer, complaint))
    return complaints


def _broke_off(client: SyncPrefectClient, flow_run: FlowRun) -> bool:
    """Return whether a run crashed, failed or was cancelled by a runner that was stopped.

    A person's cancellation stands. It passes through Cancelling, unless the run had no process.
    """
    if flow_run.state_type != StateType.CANCELLED:
        return flow_run.state_type in (StateType.CRASHED, StateType.FAILED)
    states = sorted(client.read_flow_run_states(flow_run.id), key=lambda state: state.timestamp)
    return any(state.is_pending() or state.is_running() for state in states[-2:])


def follow_decision(store: Store, model: ModelHistory, request: Run) -> None:
    """Bring the server up to date with a decision that was made elsewhere, if it can be reached."""
    with suppress(InputError), connected() as client:
        for flow_run in flow_runs_of(client, request):
            close_if_decided(client, store, flow_run, model)
        # A run that was started by hand shows its evidence too, though it does not wait.
        update_evidence(client, store, model)


def close_if_decided(
    client: SyncPrefectClient, store: Store, flow_run: FlowRun, model: ModelHistory
) -> str | None:
    """End a run with no process whose request no longer waits. Return what became of the request."""
    request, idle = request_of([model], flow_run.id), (StateType.PAUSED, StateType.SCHEDULED)
    if flow_run.state_type not in idle or request is None or request.state() == "waiting":
        return None
    state = conclude(client, store, flow_run.id, request.id)
    client.set_flow_run_state(flow_run.id, state)
    return state.message


def conclude(client: SyncPrefectClient, store: Store, flow_run: UUID, run_id: str) -> State:
    """Show what became of a flow run's request, and return the state for that flow run to end in."""
    model, run = find_run(store, run_id)
    update_evidence(client, store, model)
    state, reply = final_state(model, run), last_reply(client, flow_run)
    recorded = {(each.kind, person(each.by or "")) for each in model.decisions_on(run)}
    if reply and (answer := reply.answer) and (answer.decision, person(answer.name)) not in recorded:
        client.update_flow_run_labels(flow_run, {UNCOUNTED_LABEL: True})
        state.message = f"{_not_recorded(answer, reply.complaint or 'it came too late.')} {state.message}"
    return state


def final_state(model: ModelHistory, run: Run) -> State:
    name = "Completed" if run.state() == "waiting" else run.state().capitalize()
    return Completed(name=name, message=one_line(_outcome(model, run)))


def _not_recorded(answer: Answer, complaint: str) -> str:
    return one_line(f"The answer of {answer.name:.200} ({answer.decision}) was not recorded: {complaint}")


def _outcome(model: ModelHistory, run: Run) -> str:
    """Say what became of a run, by whose decision, and which version that leaves live."""
    decision = run.decision
    if run.state() == "waiting":
        # A finished flow run keeps its message, so this must stay true after a decision.
        return f"Run {run.id} was put forward for approval."
    if run.version is None or decision is None:
        live = "No version is live." if model.live is None else f"Version {model.live} stays live."
        return f"Run {run.id} was not published. {live} {say(model.explain(run))}"
    waiver = ", with a waiver," if decision.details.get("waived") else ""
    approvers = " and ".join(each.by or "" for each in run.approvals)
    by = "the policy" if decision.details.get("automatic") else approvers
    reason = say(decision.reason or "")
    return f"Run {run.id} was approved by {by}{waiver} and published as version {run.version}: {reason}"


@task(name="show evidence", cache_policy=NO_CACHE)
def show_evidence(store: Store, run_id: str) -> None:
    model, run = find_run(store, run_id)
    create_markdown_artifact(_evidence(store, model, run), key=_key(model), description=_description(run))


def update_evidence(client: SyncPrefectClient, store: Store, model: ModelHistory) -> None:
    """Rewrite each artifact that shows a request which no longer waits, whichever flow run made it."""
    ended = {f"Run {run.id}": run for run in model.runs.values() if run.state() != "waiting"}
    ours = ArtifactFilter.model_validate({"key": {"any_": [_key(model)]}})
    for artifact in every(
        lambda offset: client.read_artifacts(artifact_filter=ours, sort=ArtifactSort.ID_DESC, offset=offset)
    ):
        if run := ended.get(artifact.description or ""):
            rewritten = ArtifactUpdate(data=_evidence(store, model, run), description=_description(run))
            client.update_artifact(artifact.id, rewritten)


def _key(model: ModelHistory) -> str:
    """Prefect keeps a history under each key, which may hold only lower-case letters, digits and dashes."""
    return "-".join(["fairgate", *re.findall("[a-z0-9]+", model.name.lower()), "review"])


def _description(run: Run) -> str:
    return f"Run {run.id}" if run.state() == "waiting" else f"Run {run.id}: {run.state()}"


def _evidence(store: Store, model: ModelHistory, run: Run) -> str:
    from fairness_lib.report import markdown

    # A path on this machine is of no use in a browser.
    evidence = markdown.review({**as_it_stands(store, model, run), "report": None})
    outcome = "" if run.state() == "waiting" else f"**Outcome:** {markdown.inert(_outcome(model, run))}\n\n"
    link = f"[Open this request in the reviewers' console](<{request_url(store.folder, run.id)}>)\n\n"
    return f"{outcome}{link}{evidence}\nFor the report as a page with charts: `fairgate report {run.id}`\n"
