"""The notice of a run that failed or crashed. `serve` sends it for its own runs, and a hook in a pool."""

from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun, State

from fairgate.tasks.client import ERROR_LABEL, last_begun, link_to
from fairgate.tasks.notify import send
from fairness_lib.policy.loading import read_document
from fairness_lib.policy.operations import Notify
from fairness_lib.policy.schema import Policy


def last_words(run: FlowRun) -> str:
    return str(run.labels.get(ERROR_LABEL) or (run.state and run.state.message) or "")


def failure_notice(work: str, name: str, run: FlowRun) -> list[str]:
    return [f"fairgate: {work} of {name} failed.", last_words(run), link_to(run.id)]


def tell_of_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    """Announce a pool's run, unless the one before it failed in the same way."""
    if not flow_run.deployment_id:
        return
    with get_client(sync_client=True) as client:
        # After a crash, the worker's copy of the run has neither its pool nor its labels.
        run = client.read_flow_run(flow_run.id).model_copy(update={"state": state})
        before = last_begun(client, flow_run.deployment_id, id={"not_any_": [run.id]})
    if not run.work_pool_name or (before and last_words(before) == last_words(run)):
        return
    # A mistake in the policy may be why the run failed, so no more of it is read than the notice needs.
    document = read_document(path := Path(run.parameters["policy"]))
    notify = Notify.model_validate(document.get("notify", {}))
    policy = Policy.model_construct(name=document.get("name", path.stem), notify=notify)
    send(policy, failure_notice("monitoring" if flow.name == "monitor" else "retraining", policy.name, run))
