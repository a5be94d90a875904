"""The event that starts retraining, and the server that it is sent to."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID, uuid4

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events import EventTrigger, Resource, ResourceSpecification
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from fairgate.tasks.loopback import bypass_proxies
from fairgate.tasks.paging import every
from fairness_lib.errors import InputError
from fairness_lib.text import without_secrets

DATA_ARRIVED = "fairgate.data.arrived"
_WAITS_SECONDS = (15, 30, 60)


def resource_id(name: str) -> str:
    return f"fairgate.model.{name}"


def own_server_address_file() -> Path:
    """Return the file that holds the address of a server that `fairgate serve` runs itself."""
    return get_current_settings().home / "fairgate-server" / "address"


@contextmanager
def connected() -> Iterator[SyncPrefectClient]:
    """Yield a client of the configured server, or else of the one that `fairgate serve` started."""
    address = own_server_address_file()
    url = get_current_settings().api.url or (address.read_text() if address.exists() else None)
    if not url:
        raise InputError("no Prefect server is known. Start `fairgate serve`, or set PREFECT_API_URL.")
    bypass_proxies()
    try:
        with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        raise InputError(without_secrets(f"the Prefect server at {url} {_trouble(error)}")) from None


def _trouble(error: httpx.HTTPError) -> str:
    if not isinstance(error, httpx.HTTPStatusError):
        return "does not answer. Start it, or correct PREFECT_API_URL."
    if error.response.status_code == 401:
        return "refused the password, or wants one. Set PREFECT_API_AUTH_STRING to user:password."
    return f"answered with status {error.response.status_code}. PREFECT_API_URL should end in /api."


def post_arrival(name: str, path: str | None = None, reason: str = "new data") -> None:
    """Post the event over HTTP, since Prefect's `emit_event` loses it silently when the server is away."""
    event = {
        "id": str(uuid4()),
        "occurred": datetime.now(UTC).isoformat(),
        "event": DATA_ARRIVED,
        "resource": {"prefect.resource.id": resource_id(name)},
        "payload": {"reason": reason} | ({"path": path} if path else {}),
    }
    with connected() as client:
        client.request("POST", "/events", json=[event]).raise_for_status()


def request_run(name: str, path: str | None = None, reason: str = "new data") -> UUID:
    """Posts the event until a flow run comes of it: a busy server can accept an event and then drop it."""
    with connected() as client:
        if not _is_listening(client, name):
            raise InputError(f"the Prefect server has no trigger for {name!r}. Start `fairgate serve`.")
        earlier = _triggered_runs(client, name)
        for wait in _WAITS_SECONDS:
            post_arrival(name, path, reason)
            for _ in range(wait):
                time.sleep(1)
                if started := _triggered_runs(client, name) - earlier:
                    return started.pop()
    raise InputError(f"the Prefect server took the event for {name!r}, but started no run. See its log.")


def _is_listening(client: SyncPrefectClient, name: str) -> bool:
    model = Resource({"prefect.resource.id": resource_id(name)})
    return any(
        isinstance(trigger := automation.trigger, EventTrigger)
        and automation.enabled
        and DATA_ARRIVED in trigger.expect
        and ResourceSpecification.model_validate(trigger.match).matches(model)
        for automation in every(lambda offset: client.read_automations(offset=offset))
    )


def _triggered_runs(client: SyncPrefectClient, name: str) -> set[UUID]:
    """Return the recent runs that an event started. The margin allows for a server with another clock."""
    now, margin = datetime.now(UTC), timedelta(hours=1)
    ours = DeploymentFilter.model_validate({"name": {"any_": [name]}})
    recent = FlowRunFilter.model_validate(
        {"expected_start_time": {"after_": now - margin, "before_": now + margin}}
    )
    runs = every(
        lambda offset: client.read_flow_runs(
            deployment_filter=ours, flow_run_filter=recent, sort=FlowRunSort.ID_DESC, offset=offset
        )
    )
    return {run.id for run in runs if run.created_by and run.created_by.type == "AUTOMATION"}
