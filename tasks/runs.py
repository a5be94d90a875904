"""Flow runs on the server: finding them, what they note on themselves, and the requests that they hold."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import psutil
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.settings import get_current_settings

from fairgate.tasks.paging import every
from fairness_lib.governance.lifecycle import Model, Run

MERGED = "Merged"
FILES_LABEL = "fairgate.files"
PROCESS_LABEL = "fairgate.process"


def runs_of(
    client: SyncPrefectClient, deployment: UUID, *states: StateType, **criteria: Any
) -> list[FlowRun]:
    """Return all of a deployment's flow runs that are in these states and meet the criteria."""
    criteria["deployment_id"] = {"any_": [deployment]}
    if states:
        criteria["state"] = {"type": {"any_": states}}
    wanted = FlowRunFilter(**criteria)
    return every(
        lambda at: client.read_flow_runs(flow_run_filter=wanted, sort=FlowRunSort.ID_DESC, offset=at)
    )


def last_begun(client: SyncPrefectClient, deployment: UUID) -> FlowRun | None:
    """Return the flow run that began last. One that was merged did nothing, so it is left out."""
    criteria = {
        "deployment_id": {"any_": [deployment]},
        "start_time": {"is_null_": False},
        "state": {"name": {"not_any_": [MERGED]}},
    }
    begun = client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(criteria), sort=FlowRunSort.START_TIME_DESC, limit=1
    )
    return begun[0] if begun else None


def queued_runs(client: SyncPrefectClient, deployment: UUID) -> list[FlowRun]:
    """Return the runs that are due and never begun. A resumed run is scheduled too, but it has begun."""
    due = {"before_": datetime.now(UTC)}
    runs = runs_of(client, deployment, StateType.SCHEDULED, expected_start_time=due)
    return [run for run in runs if run.start_time is None]


def link_to(flow_run: UUID) -> str | None:
    address = get_current_settings().ui_url
    return address and f"{address.rstrip('/')}/runs/flow-run/{flow_run}"


def request_of(models: Iterable[Model], flow_run: UUID) -> Run | None:
    runs = (run for model in models for run in model.runs.values())
    return next((r for r in runs if any(held["flow_run"] == str(flow_run) for held in r.flow_runs)), None)


def note_process(client: SyncPrefectClient, flow_run: UUID) -> None:
    client.update_flow_run_labels(flow_run, {PROCESS_LABEL: _identity(os.getpid())})


def has_process(run: FlowRun) -> bool:
    noted = str(run.labels.get(PROCESS_LABEL, ""))
    try:
        return _identity(int(noted.partition("@")[0])) == noted
    except (ValueError, psutil.Error):
        return False


def _identity(pid: int) -> str:
    """Return a process's number with its start time, because numbers are used again."""
    process = psutil.Process(pid)
    ended = process.status() == psutil.STATUS_ZOMBIE
    return "" if ended else f"{pid}@{process.create_time() - psutil.boot_time():.1f}"
