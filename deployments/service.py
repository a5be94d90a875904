"""`fairgate serve`: a Prefect runner, with a watcher for each source and housekeeping beside it."""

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
from prefect import settings
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.runner import Runner

from fairgate.deployments.catalog import Served, keep_pauses, monitoring_deployment, retraining_deployment
from fairgate.deployments.console.server import Console
from fairgate.deployments.console.settings import Settings
from fairgate.deployments.housekeeping import Housekeeper
from fairgate.deployments.schedules import Upcoming, in_words, upcoming
from fairgate.deployments.servers import lasting_server
from fairgate.deployments.silence import SilenceAlarm
from fairgate.deployments.watcher import Watcher
from fairgate.tasks.client import connected, require_server
from fairness_lib.data.tables.sources import locate
from fairness_lib.errors import InputError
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
    def __init__(
        self,
        served: list[Served],
        store: str,
        ledger: str | None,
        by: str | None,
        tell: Callable[[str], None],
    ) -> None:
        if store != without_secrets(store):
            raise InputError(
                f"{without_secrets(store)}: the server would show this password to its users. "
                "Give the store's credentials in environment variables."
            )
        self._served, self._ledger, self._by, self._tell = served, ledger, by, tell
        self._location = locate(store, Path.cwd())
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
            revive = None if configured else beside.enter_context(lasting_server(port, self._tell))
            require_server()
            store = Store.open(self._location, self._ledger, create=True)
            site = Console(store, *console, self._tell) if console else None
            if site:
                beside.enter_context(site.in_background())
            runner, deployments = self._register()
            beside.callback(self._stop_threads)
            for served, (retraining, monitoring) in zip(self._served, deployments, strict=True):
                self._attend(served.policy, store, retraining, monitoring)
            if revive:
                self._repeat("Prefect's server", revive, self._every(1))
            ready(self._summary(site.url if site else None))
            while not self._poll(runner):
                runner = self._reconnect()

    def _register(self) -> tuple[Runner, list[tuple[UUID, UUID]]]:
        # Schedules stay active while `serve` is away, so that a missed one is made up for.
        runner = Runner(name="fairgate", pause_on_shutdown=False, prefetch_seconds=0)

        def register(deployment: RunnerDeployment, work: str) -> UUID:
            with connected() as client:
                kept = keep_pauses(client, deployment)
            for part in kept:
                self._tell(
                    f"{deployment.name}: the {part} for {work} stays paused. Resume it in Prefect's UI."
                )
            return asyncio.run(runner.aadd_deployment(deployment))

        try:
            return runner, [
                (
                    register(retraining_deployment(served, self._location, self._by), "retraining"),
                    register(monitoring_deployment(served, self._location), "monitoring"),
                )
                for served in self._served
            ]
        except (DeploymentApplyError, httpx.HTTPError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the Prefect server refused the deployments. See its log. {cause}") from None

    def _poll(self, runner: Runner) -> bool:
        """Run flows until told to stop, and then return True. Return False if the server is lost."""
        try:
            asyncio.run(runner.start())
        except* (RuntimeError, httpx.HTTPError, OSError):
            pass
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        return runner.stopping

    def _reconnect(self) -> Runner:
        self._tell("Lost the Prefect server. Waiting for it.")
        complaint = None
        while True:
            self._stop.wait(2)
            try:
                require_server()
                runner = self._register()[0]
            except InputError as error:
                if complaint != (complaint := f"Warning: {error}"):
                    self._tell(complaint)
            else:
                self._tell("The Prefect server is back.")
                return runner

    def _attend(self, policy: Policy, store: Store, retraining: UUID, monitoring: UUID) -> None:
        keeper = Housekeeper(policy, store, retraining, monitoring, self._tell)
        poll = settings.get_current_settings().runner.poll_frequency
        self._repeat(policy.name, keeper.step, chain([None], self._every(poll)))
        if policy.monitor.cron:
            # It does not look at once, so that a tick which was missed while `serve` was down comes first.
            silence = SilenceAlarm(policy, store, self._tell)
            self._repeat(policy.name, silence.step, self._every(silence.pause))
        if policy.trigger and policy.trigger.watch:
            watcher = Watcher(policy, retraining, self._tell)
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
                        self._tell(complaint)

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
        models: list[ServedModel] = [
            {
                "name": policy.name,
                "schedule": policy.schedule.cron and f"{policy.schedule.cron} ({policy.schedule.timezone})",
                "monitor": policy.monitor.cron and f"{policy.monitor.cron} ({policy.monitor.timezone})",
                "watches": [without_secrets(locate(source, policy.folder)) for source in policy.data.source]
                if policy.trigger and policy.trigger.watch
                else [],
                "next": upcoming(policy),
            }
            for policy in (served.policy for served in self._served)
        ]
        api, ui = (without_secrets(url or "") for url in (present.api.url, present.ui_url))
        return {"api": api, "ui": ui, "console": console, "store": self._location, "models": models}


def describe(summary: ServiceSummary) -> str:
    lines = []
    for model in summary["models"]:
        retrains, monitors = (
            in_words(times) for times in (model["next"]["schedule"], model["next"]["monitor"])
        )
        starts = [f"on the schedule {model['schedule']}, next {retrains}"] if model["schedule"] else []
        starts += [f"when files change in {', '.join(model['watches'])}"] if model["watches"] else []
        lines += [f"{model['name']} retrains", *(f"  {start}" for start in [*starts, "on `fairgate notify`"])]
        if model["monitor"]:
            lines.append(f"  and is monitored on the schedule {model['monitor']}, next {monitors}")
    lines += [f"Store: {summary['store']}", f"Prefect's UI: {summary['ui']}"]
    if summary["console"]:
        lines.append(f"The reviewers' console: {summary['console']} (`fairgate invite NAME` lets someone in)")
    return "\n".join([*lines, "Ctrl-C stops it."])
