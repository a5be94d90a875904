"""Keeps the flow runs on the server in step with the ledger and with the processes that are alive."""

import re
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, StateType
from prefect.settings import get_current_settings
from prefect.states import Scheduled

from fairgate.tasks.events import connected
from fairgate.tasks.notify import send
from fairgate.tasks.review import announce_once
from fairgate.tasks.runs import PROCESS_LABEL, close_if_decided, has_process, link_to, runs_of
from fairness_lib.errors import InputError
from fairness_lib.policy.schema import Policy
from fairness_lib.registry.lifecycle import Model
from fairness_lib.registry.runs import run_record
from fairness_lib.registry.state import model_of
from fairness_lib.storage.store import Store

# A process that an earlier `serve` started has this long to say that it is alive.
_START_ALLOWANCE = timedelta(seconds=60)
_ANNOUNCE_EVERY = timedelta(minutes=10)
_PREAMBLE = re.compile(
    r"^Flow run encountered an exception: ((InputError|NothingToLearn|NotAllowed|Damaged|Unsupported): )?"
)


class Housekeeper:
    def __init__(
        self, policy: Policy, store: Store, retraining: UUID, monitoring: UUID, say: Callable[[str], None]
    ) -> None:
        self._policy, self._store, self._say = policy, store, say
        self._retraining, self._monitoring = retraining, monitoring
        self._began = self._out_of_touch = self._announced = datetime.now(UTC)
        self._waiting: UUID | None = None
        self._told: set[UUID] = set()
        self._last_failure: dict[UUID, str] = {}

    def ticks(self, stop: threading.Event) -> Iterator[None]:
        yield
        while not stop.wait(get_current_settings().runner.poll_frequency):
            yield

    def step(self) -> None:
        try:
            self._tidy()
        except InputError:
            self._out_of_touch = datetime.now(UTC)
            raise

    def _tidy(self) -> None:
        with connected() as client:
            self._restart_abandoned(client)
            self._report_failures(client, self._retraining, "retraining")
            if self._policy.monitor.source:
                self._report_failures(client, self._monitoring, "monitoring")
            if suspended := runs_of(client, self._retraining, StateType.PAUSED):
                model = model_of(self._store, self._policy.name)
                for flow_run in suspended:
                    self._attend(client, flow_run, model)

    def _attend(self, client: SyncPrefectClient, flow_run: FlowRun, model: Model) -> None:
        if outcome := close_if_decided(client, flow_run, model):
            self._say(f"{model.name}: {outcome}")
        elif model.waiting:
            if flow_run.id != self._waiting:
                self._waiting = flow_run.id
                self._say(f"{model.name}: run {model.waiting.id} waits for approval: {link_to(flow_run.id)}")
            if datetime.now(UTC) > self._announced + _ANNOUNCE_EVERY:
                self._announced = datetime.now(UTC)
                document = run_record(self._store, model.waiting.id)
                announce_once(self._store, self._policy, document, link_to(flow_run.id))

    def _restart_abandoned(self, client: SyncPrefectClient) -> None:
        """A run that died while `serve` or the server was down still holds a slot, and perhaps an answer."""
        for deployment in (self._retraining, self._monitoring):
            for run in runs_of(client, deployment, StateType.PENDING, StateType.RUNNING):
                assert run.state
                starting = run.state.is_pending() or PROCESS_LABEL not in run.labels
                allowed = datetime.now(UTC) - (_START_ALLOWANCE if starting else timedelta())
                if run.state.timestamp < min(self._out_of_touch, allowed) and not has_process(run):
                    client.set_flow_run_state(run.id, Scheduled(message="Its process died."), force=True)
                    self._say(f"{self._policy.name}: an interrupted run starts again.")

    def _report_failures(self, client: SyncPrefectClient, deployment: UUID, work: str) -> None:
        """Nobody watches an unattended run fail. The same failure is announced only once in a row."""
        ended = runs_of(client, deployment, limit=20, end_time={"after_": self._began})
        for run in reversed([run for run in ended if run.id not in self._told]):
            assert run.state
            self._told.add(run.id)
            if run.state.is_completed():
                self._last_failure.pop(deployment, None)
            elif not run.state.is_cancelled():
                cause = _PREAMBLE.sub("", run.state.message or "")
                self._say(f"{self._policy.name}: {work} failed: {cause} Its log: {link_to(run.id)}")
                if self._last_failure.get(deployment) != cause:
                    headline = f"fairgate: {work} of {self._policy.name} failed."
                    send(self._policy, [headline, cause, link_to(run.id) or ""])
                self._last_failure[deployment] = cause
