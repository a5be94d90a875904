"""Notices when the monitor gets no new rows, which would otherwise look just like no alarm."""

from collections.abc import Callable
from datetime import datetime, timedelta

from fairgate.deployments.schedules import next_times
from fairgate.tasks.arrival import require_monitor_places
from fairgate.tasks.notify import Outbox
from fairness_lib.errors import InputError
from fairness_lib.governance.lifecycle import ModelHistory
from fairness_lib.governance.state import model_of
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.storage.entries import now
from fairness_lib.storage.store import Store

# A weekly file may be a day late.
_USUAL_SILENCE = timedelta(days=8)
_LOOK_SECONDS = 30.0


def allowed_silence(policy: Policy) -> timedelta:
    if policy.monitor.max_silence:
        return duration(policy.monitor.max_silence)
    first, _, third = next_times(policy.monitor, "monitor")
    return max(_USUAL_SILENCE, third - first)


def last_news(model: ModelHistory) -> datetime | None:
    """Return when a new window last came or, before any, when the model was first published.

    Judging a window again is no news. Nor is a new version, or weekly retraining would hide any silence.
    """
    firsts = {entry.details.get("data"): entry.time for entry in reversed(model.windows)}
    published = next((entry.time for entry in model.entries if entry.kind == "publish"), None)
    return max(firsts.values(), default=published)


class SilenceAlarm:
    """Gives one notice for each silence, and one each time that the monitor's folder or bucket is lost."""

    def __init__(self, policy: Policy, store: Store, tell: Callable[[str], None]) -> None:
        self._policy, self._store, self._tell = policy, store, tell
        self._allowed, self._outbox = allowed_silence(policy), Outbox(policy)
        self.pause = min(_LOOK_SECONDS, self._allowed.total_seconds())
        self._lost = False
        self._told: datetime | None = None

    def step(self) -> None:
        try:
            self._check_places()
            self._check_windows()
        finally:
            self._outbox.flush()

    def _check_places(self) -> None:
        try:
            require_monitor_places(self._policy)
        except InputError as error:
            if not self._lost:
                self._warn(f"monitoring of {self._policy.name} cannot read its files.", str(error))
            self._lost = True
        else:
            self._lost = False

    def _check_windows(self) -> None:
        since = last_news(model_of(self._store, self._policy.name))
        if since and since != self._told and now() - since > self._allowed:
            self._told, sources = since, ", ".join(self._policy.monitor.source)
            self._warn(
                f"monitoring of {self._policy.name} has had no new window since {since:%Y-%m-%d %H:%M} UTC.",
                f"See that files still arrive in {sources}, or raise monitor.max_silence.",
            )

    def _warn(self, headline: str, detail: str) -> None:
        self._tell(f"Warning: {headline} {detail}")
        self._outbox.add([f"fairgate: {headline}", detail])
