"""The event that starts retraining, and the server that it is sent to."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from fairness_lib.arrays import Document
from fairness_lib.errors import InputError
from fairness_lib.text import without_secrets

DATA_ARRIVED = "fairgate.data.arrived"


def resource_id(name: str) -> str:
    return f"fairgate.model.{name}"


def own_server_address_file() -> Path:
    """While `fairgate serve` runs a server of its own, this file holds the address."""
    return get_current_settings().home / "fairgate-server" / "address"


@contextmanager
def connected() -> Iterator[SyncPrefectClient]:
    """A client of the configured server, or else of the one that `fairgate serve` started."""
    address = own_server_address_file()
    url = get_current_settings().api.url or (address.read_text() if address.exists() else None)
    if not url:
        raise InputError("no Prefect server is known. Start `fairgate serve`, or set PREFECT_API_URL.")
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


def post_arrival(name: str, path: str | None = None, reason: str = "new data") -> Document:
    """Posted over HTTP, since Prefect's `emit_event` loses an event silently when the server is away."""
    event = {
        "id": str(uuid4()),
        "occurred": datetime.now(UTC).isoformat(),
        "event": DATA_ARRIVED,
        "resource": {"prefect.resource.id": resource_id(name)},
        "payload": {"reason": reason} | ({"path": path} if path else {}),
    }
    with connected() as client:
        client.request("POST", "/events", json=[event]).raise_for_status()
    return event
