"""Prefect's settings, and a temporary server where none is configured.

Prefect reads its settings when it is first imported, so this module imports it only inside functions.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from fairgate.tasks.loopback import bypass_proxies
from fairness_lib.errors import InputError

NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "GX_ANALYTICS_ENABLED": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
_START_SECONDS = 300


def configure(*, quiet: bool = True) -> None:
    """Call before importing Prefect. `quiet` keeps its log off the terminal; a server still receives it."""
    os.environ.update(NO_TELEMETRY)
    bypass_proxies()
    if quiet:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


@contextmanager
def any_server() -> Iterator[Callable[[], None]]:
    """The configured server, or else a temporary one. Yields a function that waits until it answers."""
    configure()
    from prefect.settings import get_current_settings

    with _configured() if get_current_settings().api.url else _temporary() as wait:
        yield wait


@contextmanager
def _configured() -> Iterator[Callable[[], None]]:
    def wait() -> None:
        import httpx
        from prefect.client.orchestration import get_client

        with get_client(sync_client=True) as client:
            try:
                client.api_version()
            except httpx.HTTPError as error:
                raise InputError(
                    f"the Prefect server at {client.api_url} cannot be used: {str(error).splitlines()[0]}. "
                    "Start it, set PREFECT_API_AUTH_STRING if it wants a password, or unset PREFECT_API_URL."
                ) from None

    yield wait


@contextmanager
def _temporary() -> Iterator[Callable[[], None]]:
    """It starts in the background, so the caller can read data meanwhile."""
    from prefect import settings

    password = f"fairgate:{secrets.token_hex(16)}"
    with tempfile.TemporaryFile() as log:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            process = _spawn(listener, password, log)
        updates: dict[Any, Any] = {
            settings.PREFECT_API_URL: url,
            settings.PREFECT_API_AUTH_STRING: password,
            settings.PREFECT_LOGGING_TO_API_ENABLED: False,
        }
        with process, settings.temporary_settings(updates):
            try:
                yield lambda: _await_health(url, log)
            finally:
                _send_last_events()


def _spawn(listener: socket.socket, password: str, log: IO[bytes]) -> "subprocess.Popen[bytes]":
    # Settings meant for a lasting server, such as its database, must not reach this one.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "fairgate.deployments.prefect.temporary_server", str(listener.fileno())],
        env=inherited | NO_TELEMETRY | {"PREFECT_SERVER_API_AUTH_STRING": password},
        pass_fds=[listener.fileno()],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


def _await_health(url: str, log: IO[bytes]) -> None:
    """The socket is already listening, so one request waits for the start."""
    import httpx

    try:
        httpx.get(f"{url}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        log.seek(0)
        said = log.read().decode(errors="replace")
        raise RuntimeError(f"The temporary Prefect server did not start:\n{said}") from error


def _send_last_events() -> None:
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all()
