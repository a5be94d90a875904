"""`fairgate serve`: a Prefect runner for the policies' deployments, with watchers and housekeeping."""

import asyncio
import contextvars
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict
from uuid import UUID

import httpx
from prefect import Flow, settings
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from fairgate.deployments.console.access import Settings
from fairgate.deployments.console.server import Console
from fairgate.deployments.housekeeping import Housekeeper
from fairgate.deployments.schedules import Upcoming, in_words, upcoming
from fairgate.deployments.servers import lasting_server
from fairgate.deployments.watcher import SilenceAlarm, Watcher
from fairgate.flows.monitoring import monitor_model
from fairgate.flows.retraining import retrain
from fairgate.tasks.arrival import require_monitor_places
from fairgate.tasks.client import DATA_ARRIVED, connected, model_resource, require_server
from fairgate.tasks.notify import webhook_of
from fairgate.tasks.progress import tell
from fairness_lib.data.tables.sources import locate
from fairness_lib.errors import InputError
from fairness_lib.mitigation.planning import check_trainable
from fairness_lib.policy.loading import load_policy
from fairness_lib.policy.operations import Schedule
from fairness_lib.policy.schema import Policy
from fairness_lib.storage.store import Store
from fairness_lib.text import without_secrets


class ServedModel(TypedDict):
    name: str
    schedule: str | None
    monitor: str | None
    watches: list[str]
    next: Upcoming


class ServiceSummary(TypedDict):
    """What `serve` prints once it is ready."""

    api: str
    ui: str
    console: str | None
    store: str
    models: list[ServedModel]


class Service:
    def __init__(self, paths: list[Path], store: str, ledger: str | None, by: str | None) -> None:
        self._policies = _load_policies(paths)
        if store != without_secrets(store):
            raise InputError(
                f"{without_secrets(store)}: the server would show this password to its users. "
                "Give the store's credentials in environment variables."
            )
        self._location, self._ledger, self._by = locate(store, Path.cwd()), ledger, by
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []

    def run(
        self,
        port: int,
        ready: Callable[[ServiceSummary], None],
        console: tuple[Settings, socket.socket] | None = None,
    ) -> None:
        """Serve until stopped. The housekeeper ends the flow runs whose requests the console has decided."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if self._ledger:
            # Runs inherit it. As a parameter, its password would be on show in the UI.
            os.environ["FAIRGATE_LEDGER"] = self._ledger
        clearing: dict[Any, bool] = {settings.PREFECT_DEPLOYMENTS_CLEAR_SCHEDULES_ON_EMPTY: True}
        with suppress(KeyboardInterrupt), settings.temporary_settings(clearing), ExitStack() as beside:
            configured = settings.get_current_settings().api.url
            revive = None if configured else beside.enter_context(lasting_server(port))
            require_server()
            store = Store.open(self._location, self._ledger, create=True)
            site = Console(store, *console, tell) if console else None
            if site:
                beside.enter_context(site.in_background())
            runner, deployments = self._register()
            beside.callback(self._stop_threads)
            for path, policy in self._policies.items():
                self._attend(policy, store, *deployments[path])
            if revive:
                self._repeat("Prefect's server", revive, self._every(1))
            ready(self._summary(site.url if site else None))
            while not self._poll(runner):
                runner = self._reconnect()

    def _register(self) -> tuple[Runner, dict[Path, list[UUID]]]:
        """Return a new runner, and the ids of each policy's deployments: retraining, then monitoring."""
        # Schedules stay active while `serve` is away, so that a missed one is made up for.
        runner = Runner(name="fairgate", pause_on_shutdown=False, prefetch_seconds=0)
        ids: dict[Path, list[UUID]] = {path: [] for path in self._policies}
        try:
            for path, policy in self._policies.items():
                for work, deployment in deployments_of(path, policy, self._location, self._by).items():
                    for part in _keep_pauses(deployment):
                        tell(f"{policy.name}: the {part} for {work} stays paused. Resume it in Prefect's UI.")
                    ids[path].append(asyncio.run(runner.aadd_deployment(deployment)))
        except (DeploymentApplyError, httpx.HTTPError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the Prefect server refused the deployments. See its log. {cause}") from None
        return runner, ids

    def _poll(self, runner: Runner) -> bool:
        """Run flows until told to stop, and then return True. Return False if the server is lost."""
        try:
            asyncio.run(runner.start())
        except* (RuntimeError, httpx.HTTPError, OSError):
            pass
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        return runner.stopping

    def _reconnect(self) -> Runner:
        tell("Lost the Prefect server. Waiting for it.")
        complaint = None
        while True:
            self._stop.wait(2)
            try:
                require_server()
                runner = self._register()[0]
            except InputError as error:
                if complaint != (complaint := f"Warning: {error}"):
                    tell(complaint)
            else:
                tell("The Prefect server is back.")
                return runner

    def _attend(self, policy: Policy, store: Store, retraining: UUID, monitoring: UUID) -> None:
        keeper = Housekeeper(policy, store, retraining, monitoring)
        poll = settings.get_current_settings().runner.poll_frequency
        self._repeat(policy.name, keeper.step, chain([None], self._every(poll)))
        if policy.monitor.cron:
            # It does not look at once, so that a tick which was missed while `serve` was down comes first.
            silence = SilenceAlarm(policy, store)
            self._repeat(policy.name, silence.step, self._every(silence.pause))
        if policy.trigger and policy.trigger.watch:
            watcher = Watcher(policy, retraining)
            self._repeat(policy.name, watcher.step, watcher.ticks(self._stop))

    def _every(self, seconds: float) -> Iterator[None]:
        while not self._stop.wait(seconds):
            yield

    def _repeat(self, name: str, step: Callable[[], None], ticks: Iterable[None]) -> None:
        def loop() -> None:
            complaint = None
            for _ in ticks:
                try:
                    step()
                    complaint = None
                # Whatever went wrong, such as a server or share that is away, may have passed by next time.
                except Exception as error:
                    if complaint != (complaint := f"Warning: {name}: {error}") and not self._stop.is_set():
                        tell(complaint)

        # Prefect's settings live in the context, which a thread does not inherit.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[loop], daemon=True)
        self._threads.append(thread)
        thread.start()

    def _stop_threads(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(5)

    def _summary(self, console: str | None) -> ServiceSummary:
        present = settings.get_current_settings()
        models = list(map(_served_model, self._policies.values()))
        api, ui = (without_secrets(url or "") for url in (present.api.url, present.ui_url))
        return {"api": api, "ui": ui, "console": console, "store": self._location, "models": models}


def describe(summary: ServiceSummary) -> str:
    lines = []
    for model in summary["models"]:
        due = model["next"]
        lines.append(f"{model['name']} retrains")
        if model["schedule"]:
            lines.append(f"  on the schedule {model['schedule']}, next {in_words(due['schedule'])}")
        if model["watches"]:
            lines.append(f"  when files change in {', '.join(model['watches'])}")
        lines.append("  on `fairgate notify`")
        if model["monitor"]:
            lines.append(
                f"  and is monitored on the schedule {model['monitor']}, next {in_words(due['monitor'])}"
            )
    lines += [f"Store: {summary['store']}", f"Prefect's UI: {summary['ui']}"]
    if summary["console"]:
        lines.append(f"The reviewers' console: {summary['console']} (`fairgate invite NAME` lets someone in)")
    return "\n".join([*lines, "Ctrl-C stops it."])


def deployments_of(path: Path, policy: Policy, store: str, by: str | None) -> dict[str, RunnerDeployment]:
    """Return a policy's deployments, by their work.

    Monitoring has one even with no schedule, since registering it takes an earlier schedule off the server.
    """

    def deployment(
        flow: Flow[..., Any], when: Schedule, triggers: list[Any], **more: str | None
    ) -> RunnerDeployment:
        return RunnerDeployment.from_flow(
            flow,
            name=policy.name,
            parameters={"policy": str(path), "store": store, **more},
            schedules=[CronSchedule(cron=when.cron, timezone=when.timezone)] if when.cron else [],
            triggers=triggers,
            concurrency_limit=1,
            tags=["fairgate"],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )

    arrival = DeploymentEventTrigger(
        name=f"Retrain {policy.name} when data arrives",
        expect={DATA_ARRIVED},
        match=model_resource(policy.name),
        parameters={"arrived": {"__prefect_kind": "jinja", "template": "{{ event.payload.path or '' }}"}},
    )
    return {
        "retraining": deployment(retrain, policy.schedule, [arrival], by=by),
        "monitoring": deployment(monitor_model, policy.monitor, []),
    }


def _load_policies(paths: list[Path]) -> dict[Path, Policy]:
    """Load the policies. Whatever can be found wrong is found now, and not at night by the first run."""
    policies: dict[Path, Policy] = {}
    for path in paths:
        policy = load_policy(path)
        try:
            check_trainable(policy)
            upcoming(policy)
            require_monitor_places(policy)
            webhook_of(policy)
            if policy.trigger and policy.trigger.extend and policy.gate.max_looks == 1:
                raise InputError("trigger.extend needs looks to spend: set gate.max_looks above 1.")
            for place, other in policies.items():
                if other.name == policy.name:
                    raise InputError(f"{place} is also named {policy.name!r}. Give each policy its own name.")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        policies[path.absolute()] = policy
    return policies


def _keep_pauses(deployment: RunnerDeployment) -> list[str]:
    """Switch off, and name, the parts that an operator has paused. Registering would switch them on."""
    with connected() as client:
        try:
            present = client.read_deployment_by_name(deployment.full_name)
        except ObjectNotFound:
            return []
        automations = client.read_resource_related_automations(f"prefect.deployment.{present.id}")
    deployment.paused = present.paused
    kept = ["deployment"] if present.paused else []
    if present.schedules and not any(schedule.active for schedule in present.schedules):
        for schedule in deployment.schedules or ():
            schedule.active = False
        kept.append("schedule")
    paused = {automation.name for automation in automations if not automation.enabled}
    for trigger in deployment.triggers:
        if isinstance(trigger, DeploymentEventTrigger) and trigger.name in paused:
            trigger.enabled = False
            kept.append("trigger")
    return kept


def _served_model(policy: Policy) -> ServedModel:
    watched = policy.file_sources if policy.trigger and policy.trigger.watch else ()
    return {
        "name": policy.name,
        "schedule": policy.schedule.cron and f"{policy.schedule.cron} ({policy.schedule.timezone})",
        "monitor": policy.monitor.cron and f"{policy.monitor.cron} ({policy.monitor.timezone})",
        "watches": [without_secrets(locate(source, policy.folder)) for source in watched],
        "next": upcoming(policy),
    }
