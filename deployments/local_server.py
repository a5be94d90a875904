"""The lasting Prefect server that `fairgate serve` starts when none is configured.

It is a child process that ends when its standard input closes, so it never outlives a killed `serve`.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Self

from fairgate.deployments.prefect.setup import NO_TELEMETRY
from fairness_lib.errors import InputError

_START_SECONDS = 600
_STOP_SECONDS = 15


class LocalServer:
    def __init__(self, port: int) -> None:
        from fairgate.tasks.events import own_server_address_file

        self._address_file = own_server_address_file()
        self.folder = self._address_file.parent
        self._lock = self.folder / "lock"
        self._port = port
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._claim = self._lock.open("w")
        try:
            self._claim_database()
            self._listener = self._listen()
        except InputError:
            self._claim.close()
            raise
        self.address = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url, self.ui = f"{self.address}/api", f"{self.address}/v2"
        self._address_file.write_text(self.url)
        return self

    def _claim_database(self) -> None:
        """The server inherits the lock, so one that is still shutting down is waited for."""
        import fcntl

        deadline = time.monotonic() + _STOP_SECONDS + 5
        while True:
            try:
                return fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError(
                        f"another `fairgate serve` runs the server in {self.folder}. Give all the policies "
                        f"to one `serve`, or set PREFECT_API_URL to the address in {self._address_file}."
                    ) from None
                time.sleep(0.2)

    def _listen(self) -> socket.socket:
        try:
            return socket.create_server(("127.0.0.1", self._port))
        except OSError as error:
            raise InputError(
                f"port {self._port}: {os.strerror(error.errno or 0)}. Choose another with --port, or set "
                "PREFECT_API_URL if a Prefect server is running there."
            ) from None

    def has_ended(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def start(self) -> None:
        import httpx

        log, sockets = self.folder / "server.log", [self._listener.fileno(), self._claim.fileno()]
        with log.open("ab") as stream:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(sockets[0])],
                env=self._environment(),
                pass_fds=sockets,
                stdin=subprocess.PIPE,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                httpx.get(f"{self.url}/health", timeout=2, trust_env=False).raise_for_status()
                return
            except httpx.HTTPError:
                time.sleep(0.2)
        raise RuntimeError(f"The Prefect server did not start. Its log is {log}")

    def _environment(self) -> dict[str, str]:
        from prefect.settings import get_current_settings

        settings = get_current_settings()
        own = {
            "PREFECT_HOME": str(self.folder),
            "PREFECT_API_URL": self.url,
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.address,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.folder / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # Leases kept in memory are lost in a restart, and the model's one slot with them.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        }
        if password := settings.server.api.auth_string or settings.api.auth_string:
            own["PREFECT_SERVER_API_AUTH_STRING"] = password.get_secret_value()
        return {**os.environ, **NO_TELEMETRY, **own}

    def __exit__(self, *_: object) -> None:
        self._address_file.unlink(missing_ok=True)
        if self._process:
            assert self._process.stdin
            self._process.stdin.close()
            self._process.wait()
        self._listener.close()
        self._claim.close()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_STOP_SECONDS)
    os._exit(0)


def _main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    # A web page can point a name of its own at loopback, which would get it past CORS.
    app = TrustedHostMiddleware(create_app(final=True), allowed_hosts=["127.0.0.1", "localhost"])
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    _main()
