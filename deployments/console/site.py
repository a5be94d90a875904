"""One console: its store, its settings, and what it keeps between requests."""

from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from urllib.parse import urlsplit

from fastapi import Request

from fairgate.deployments.console.settings import Settings, is_loopback
from fairness_lib.governance.ledger_view import LedgerView
from fairness_lib.policy.section import duration
from fairness_lib.storage.entries import hash_of
from fairness_lib.storage.store import Store
from fairness_lib.storage.tickets import Tickets


class Site:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        url: str,
        say: Callable[[str], None],
        decided: Callable[[str], None],
    ) -> None:
        """`say` tells whoever runs the console. `decided` is called with a run once a request has ended."""
        self.store, self.settings, self.url, self.say, self.decided = store, settings, url, say, decided
        ledger = store.ledger
        self.ledger, self.tickets = LedgerView(ledger), Tickets(ledger)

    @property
    def secure(self) -> bool:
        return self.url.startswith("https://")

    @property
    def session_length(self) -> timedelta:
        return duration(self.settings.session)

    @cached_property
    def cookie(self) -> str:
        """The session cookie's name. Browsers share cookies between ports, so each store has its own."""
        return f"{'__Host-' * self.secure}fairgate-{hash_of(self.store.location)[:8]}"

    def answers_to(self, host: str) -> bool:
        """Return whether a Host header names this site. A foreign name may be one rebound to loopback."""
        try:
            parts = urlsplit(f"//{host}")
        except ValueError:
            return False
        known = is_loopback(parts.hostname) or parts.hostname == urlsplit(self.url).hostname
        return known and parts.netloc == host and "@" not in host

    def origin(self, request: Request) -> str:
        """Return the site's address as this visitor's browser has it. Loopback goes by several names."""
        local = not self.secure and is_loopback(urlsplit(self.url).hostname)
        return f"http://{request.headers['host'].lower()}" if local else self.url


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site
