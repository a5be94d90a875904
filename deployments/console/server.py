"""Runs a console: alone, or on a thread beside `serve`."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import uvicorn

from fairgate.deployments.console.app import create_app
from fairgate.deployments.console.settings import Settings, is_loopback
from fairgate.deployments.console.site import Site
from fairness_lib.errors import FairgateError, InputError
from fairness_lib.jobs.links import note_console
from fairness_lib.limits import DEFAULT_CONSOLE_PORT
from fairness_lib.storage.store import Store


def listen(host: str, port: int, settings: Settings, option: str = "port") -> socket.socket:
    """Open the console's port. `option` names the setting that would choose another."""
    if not is_loopback(host) and not settings.url:
        raise InputError(
            "a console that other machines reach needs its public address. It answers to no other name.",
            keys=["url"],
        )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise InputError(
            f"the console cannot listen on {host}, port {port}: {cause}.", keys=[option]
        ) from None
    # Connections inherit it. Without it, a page's body can wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def listen_beside_serve(port: int | None, settings: Settings, say: Callable[[str], None]) -> socket.socket:
    """Open a loopback port. Unless one is asked for, a taken port must not keep `serve` from retraining."""
    try:
        return listen("127.0.0.1", DEFAULT_CONSOLE_PORT if port is None else port, settings, "console_port")
    except InputError as error:
        if port is not None:
            raise
        say(f"Warning: {error} It takes another port.")
        return listen("127.0.0.1", 0, settings)


class Console:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        listener: socket.socket,
        say: Callable[[str], None],
        decided: Callable[[str], None] = lambda run: None,
    ) -> None:
        host, port = listener.getsockname()[:2]
        # Passkeys work on the name "localhost", and on no bare address.
        self.url = settings.url or f"http://{'localhost' if host in ('127.0.0.1', '::1') else host}:{port}"
        self.site = Site(store, settings, self.url, say, decided)
        # An access log would hold invitations. Headers from a proxy are never needed, so never trusted.
        config = uvicorn.Config(
            create_app(self.site),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=10,
        )
        self._server, self._listener = uvicorn.Server(config), listener
        if not self.site.secure and not is_loopback(urlsplit(self.url).hostname):
            say(f"Warning: {self.url} is not encrypted, so others on the network can take over a session.")
        # The first reading of a long ledger takes a second, which no visitor should wait for.
        with suppress(FairgateError):
            self.site.ledger.current()
        note_console(store.folder, self.url, invitations=settings.invites)

    def run(self) -> None:
        """Serve until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            self._server.run([self._listener])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            thread.join(15)
