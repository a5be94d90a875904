"""Prefect's settings, and the servers that fairgate starts where none is configured.

`serve` has a lasting one, and any other command a temporary one. Prefect's own temporary server would not do:
two first runs race to migrate its database, and it outlives a killed parent. Ours is this module, run as a
child process that ends when its standard input closes.

Prefect reads its settings when it is first imported, so this module imports it only inside functions.
"""

import atexit
import gc
import os
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from fairgate.tasks.loopback import bypass_proxies
from fairgate.tasks.progress import tell
from fairness_lib.errors import InputError
from fairness_lib.files import partial_beside

NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "GX_ANALYTICS_ENABLED": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
_START_SECONDS = 600
_STOP_SECONDS = 15


def configure() -> None:
    """Call before importing Prefect. Its log stays off the terminal; a server still receives it."""
    os.environ.update(NO_TELEMETRY)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    bypass_proxies()


class Server:
    """A Prefect server on a socket of ours, with its records and log in `home`."""

    def __init__(self, listener: socket.socket, home: Path) -> None:
        self._listener, self.home = listener, home
        self.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url, self._log = f"{self.address}/api", home / "server.log"

    def start(self, environment: dict[str, str], lock: IO[str] | None = None) -> None:
        """Start it in the background. A lasting one holds a `lock`; any other removes `home` as it ends."""
        socket_number = self._listener.fileno()
        command = ["-m", __name__, str(socket_number), "lasting" if lock else "temporary"]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", *command],
                env=environment | NO_TELEMETRY | {"PREFECT_HOME": str(self.home)},
                pass_fds=[socket_number, lock.fileno()] if lock else [socket_number],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait(self) -> None:
        """Wait until it answers. The socket is already listening, so a request returns as soon as it can."""
        import httpx

        deadline = time.monotonic() + _START_SECONDS
        while not self.has_ended() and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                httpx.get(f"{self.url}/health", timeout=5, trust_env=False).raise_for_status()
                return
            time.sleep(0.05)
        ending = self._log.read_text(errors="replace")[-4000:]
        raise RuntimeError(f"The Prefect server did not start. Its log, {self._log}, ends:\n{ending}")

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        self._process.communicate()


@contextmanager
def any_server() -> Iterator[Callable[[], None]]:
    """Use the configured server, or else a temporary one. Yield a function that waits until it answers.

    A temporary server starts in the background, so the caller can read data meanwhile.
    """
    configure()
    from prefect.settings import get_current_settings

    if get_current_settings().api.url:
        from fairgate.tasks.client import require_server

        yield require_server
    else:
        with _temporary_server() as wait:
            yield wait


@contextmanager
def _temporary_server() -> Iterator[Callable[[], None]]:
    from prefect import __version__, settings

    password = f"fairgate:{secrets.token_hex(16)}"
    home = Path(tempfile.mkdtemp(prefix="fairgate-prefect-"))
    # Prefect's migrations take seconds, so an empty database is kept from the first time that they ran.
    empty, database = settings.get_current_settings().home / f"fairgate-{__version__}.db", home / "prefect.db"
    migrated = _copy_database(empty, database)
    # Settings meant for a lasting server, such as its database, must not reach this one.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(not migrated),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(listener, home)
        server.start(environment)

    @cache
    def wait() -> None:
        server.wait()
        if not migrated:
            _copy_database(database, empty)
        # Prefect sends its last events as the interpreter exits, so a server that was used outlasts that.
        atexit.register(ending.pop_all().close)

    updates: dict[Any, Any] = {
        settings.PREFECT_API_URL: server.url,
        settings.PREFECT_API_AUTH_STRING: password,
        settings.PREFECT_LOGGING_TO_API_ENABLED: False,
    }
    with ExitStack() as ending, settings.temporary_settings(updates):
        ending.callback(shutil.rmtree, home, ignore_errors=True)
        ending.callback(server.stop)
        yield wait


def _copy_database(source: Path, target: Path) -> bool:
    """Copy a migrated database, whole or not at all. Return False if it is missing or damaged."""
    with suppress(OSError, sqlite3.Error), partial_beside(target) as draft:
        with closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("SELECT * FROM alembic_version").fetchall()
            connection.execute("VACUUM INTO ?", [str(draft)])
        draft.replace(target)
        return True
    return False


@contextmanager
def lasting_server(port: int) -> Iterator[Callable[[], None]]:
    """Run the server of `fairgate serve`. Yield a function that starts it again if it has ended.

    Its port stays open meanwhile, so clients only wait.
    """
    from prefect import settings

    from fairgate.tasks.client import own_server_address_file

    present, address_file = settings.get_current_settings(), own_server_address_file()
    home = address_file.parent
    with _locked(home) as lock, _listening(port) as listener, ExitStack() as ending:
        server = Server(listener, home)
        updates: dict[Any, Any] = {
            settings.PREFECT_API_URL: server.url,
            settings.PREFECT_UI_URL: f"{server.address}/v2",
        }
        environment = os.environ | {
            "PREFECT_API_URL": server.url,
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": server.address,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # Leases kept in memory are lost in a restart, and the model's one slot with them.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        }
        if password := present.server.api.auth_string or present.api.auth_string:
            environment["PREFECT_SERVER_API_AUTH_STRING"] = password.get_secret_value()
            updates[settings.PREFECT_API_AUTH_STRING] = present.api.auth_string or password

        def revive() -> None:
            if server.has_ended():
                tell("The Prefect server ended. Starting it again.")
                server.start(environment, lock)
                server.wait()

        tell(f"Starting a Prefect server, with its records in {home}")
        server.start(environment, lock)
        ending.callback(server.stop)
        ending.callback(address_file.unlink, missing_ok=True)
        address_file.write_text(server.url)
        server.wait()
        with settings.temporary_settings(updates):
            yield revive


@contextmanager
def _locked(home: Path) -> Iterator[IO[str]]:
    """Lock a server's folder. The server inherits the lock, so one that is shutting down is waited for."""
    import fcntl

    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    deadline = time.monotonic() + _STOP_SECONDS + 5
    with (home / "lock").open("w") as lock:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.2)
        else:
            raise InputError(
                f"another `fairgate serve` runs the server in {home}. Give all the policies "
                f"to one `serve`, or set PREFECT_API_URL to the address in {home / 'address'}."
            )
        yield lock


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"port {port}: {os.strerror(error.errno or 0)}. Choose another with --port, or set "
            "PREFECT_API_URL if a Prefect server is running there."
        ) from None


def _serve(listener: socket.socket, temporary: bool) -> None:
    """Be the server, in the child process."""
    threading.Thread(target=_end_with_parent, args=[temporary], daemon=True).start()
    # Starting makes millions of lasting objects, which the collector would walk again and again.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    app = create_app(ephemeral=True, webserver_only=True) if temporary else create_app(final=True)
    gc.freeze()
    gc.enable()
    # A web page can point a name of its own at loopback, which would get it past CORS.
    guarded = TrustedHostMiddleware(app, allowed_hosts=["127.0.0.1", "localhost"])
    uvicorn.Server(uvicorn.Config(guarded, log_level="warning", timeout_graceful_shutdown=3)).run([listener])


def _end_with_parent(temporary: bool) -> None:
    os.read(sys.stdin.fileno(), 1)
    if temporary:
        shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_STOP_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), temporary=sys.argv[2] == "temporary")
