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
from fairgate.tasks.holders import TOO_LATE_LABEL, close_if_decided, requeue_interrupted, resumed_runs, settle
from fairgate.tasks.notify import Outbox
from fairgate.tasks.review import announce_once, update_evidence
from fairgate.tasks.runs import PROCESS_LABEL, has_process, link_to, runs_of
from fairness_lib.errors import InputError
from fairness_lib.governance.lifecycle import Model
from fairness_lib.governance.runs import run_record
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.links import request_url
from fairness_lib.policy.schema import Policy
from fairness_lib.storage.store import Store

# A process that an earlier `serve` started has this long to say that it is alive.
_START_ALLOWANCE = timedelta(seconds=60)
_NO_SLOT = "AwaitingConcurrencySlot"
_ANNOUNCE_EVERY = timedelta(minutes=10)
# A run may come to be listed a little after its time of ending.
_LISTING_DELAY = timedelta(minutes=5)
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
        self._resumed: set[UUID] = set()
        self._shown: tuple[int, bool] | None = None
        self._outbox = Outbox(policy)
        self._since = dict.fromkeys((retraining, monitoring), self._began)
        self._told: dict[UUID, set[UUID]] = {retraining: set(), monitoring: set()}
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
        finally:
            self._outbox.flush()

    def _tidy(self) -> None:
        with connected() as client:
            self._restart_abandoned(client)
            self._report_endings(client, self._retraining, "retraining")
            if self._policy.monitor.source:
                self._report_endings(client, self._monitoring, "monitoring")
            suspended = runs_of(client, self._retraining, StateType.PAUSED)
            model = model_of(self._store, self._policy.name)
            for flow_run in suspended:
                self._attend(client, flow_run, model)
            self._take_answers(client, model)
            # This also reaches a request that no flow run holds.
            if self._shown != (standing := (len(model.entries), model.waiting is None)):
                update_evidence(client, self._store, model)
                self._shown = standing

    def _take_answers(self, client: SyncPrefectClient, model: Model) -> None:
        """An answered run that the runner has passed over queues behind training, which may take hours."""
        resumed = resumed_runs(client, self._retraining)
        held_up = [run for run in resumed if run.id in self._resumed or run.state_name == _NO_SLOT]
        self._resumed = {run.id for run in resumed}
        for outcome in settle(client, self._store, model, [*held_up, *requeue_interrupted(client, model)]):
            self._say(f"{model.name}: {outcome}")

    def _attend(self, client: SyncPrefectClient, flow_run: FlowRun, model: Model) -> None:
        if outcome := close_if_decided(client, self._store, flow_run, model):
            self._say(f"{model.name}: {outcome}")
        elif model.waiting:
            if flow_run.id != self._waiting:
                self._waiting = flow_run.id
                page = request_url(self._store.folder, model.waiting.id)
                self._say(f"{model.name}: run {model.waiting.id} waits for approval: {page}")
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

    def _report_endings(self, client: SyncPrefectClient, deployment: UUID, work: str) -> None:
        """Nobody watches an unattended run fail. The same failure is announced only once in a row."""
        ended = runs_of(client, deployment, end_time={"after_": self._since[deployment]})
        name, told = self._policy.name, self._told[deployment]
        for run in sorted(ended, key=lambda run: run.end_time or self._began):
            assert run.state
            assert run.end_time
            self._since[deployment] = max(self._began, run.end_time - _LISTING_DELAY)
            if run.id in told:
                continue
            message, link = _PREAMBLE.sub("", run.state.message or ""), link_to(run.id) or ""
            if run.labels.get(TOO_LATE_LABEL):
                self._say(f"Warning: {name}: {message}")
                self._outbox.add([f"fairgate: an answer on {name} did not count.", message, link])
            if run.state.is_completed():
                self._last_failure.pop(deployment, None)
            elif not run.state.is_cancelled():
                self._say(f"{name}: {work} failed: {message} Its log: {link}")
                if self._last_failure.get(deployment) != message:
                    self._outbox.add([f"fairgate: {work} of {name} failed.", message, link])
                self._last_failure[deployment] = message
        self._told[deployment] = {run.id for run in ended}
