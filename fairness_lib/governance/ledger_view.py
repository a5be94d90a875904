"""Every model as the ledger stands, for a process that asks again and again."""

import threading
import time
from dataclasses import dataclass, field

from fairness_lib.errors import FairgateError
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.state import replay
from fairness_lib.storage.entries import Link, entries_in
from fairness_lib.storage.ledger import Ledger

RECHECK_SECONDS = 60


@dataclass(frozen=True)
class Standing:
    """The models after one link of the ledger. Nothing in it changes afterwards, so threads can share it."""

    last: Link | None = None
    models: dict[str, Model] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)

    def after(self, links: list[Link]) -> "Standing":
        """Return the standing after these next links. Only the models that they name are replayed."""
        if not links:
            return self
        entries = entries_in(links, after=self.last)
        touched = self.models.keys() & {entry.name for entry in entries}
        changed = replay([*(entry for name in touched for entry in self.models[name].entries), *entries])
        runs = {run.id: run for model in changed.values() for run in model.runs.values()}
        return Standing(links[-1], self.models | changed, self.runs | runs)


class LedgerView:
    """Reads only the entries that are new. While it is in use, it also rechecks the old ones each minute.

    It is for showing. A decision always reads the whole ledger, under its lock.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._lock = ledger, threading.Lock()
        self._standing, self._checked = Standing(), time.monotonic()

    def current(self) -> Standing:
        with self._lock:
            last = self._standing.last
            links = self._ledger.links(last.number if last else 1)
            if last and links[:1] == [last]:
                self._standing = self._standing.after(links[1:])
            else:
                self._standing = Standing().after(self._ledger.links() if last else links)
            if time.monotonic() > self._checked + RECHECK_SECONDS:
                self._checked = time.monotonic()
                threading.Thread(target=self.recheck, daemon=True).start()
            return self._standing

    def recheck(self) -> None:
        """Forget all that was read if the chain no longer holds, so that the next reading names the fault."""
        try:
            entries_in(self._ledger.links(), name="")
        except FairgateError:
            with self._lock:
                self._standing = Standing()
