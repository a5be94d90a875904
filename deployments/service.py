"""`fairgate serve`: a Prefect runner, with a watcher for each source and housekeeping beside it."""

import asyncio
import contextvars
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict
from uuid import UUID

import httpx
from prefect import settings
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.runner import Runner

from fairgate.deployments.catalog import (
    Served,
    keep_pauses,
    monitoring_deployment,
    pauses_of,
    retraining_deployment,
)
from fairgate.deployments.console.server import Console
from fairgate.deployments.console.settings import Settings
from fairgate.deployments.housekeeping import Housekeeper
from fairgate.deployments.local_server import LocalServer
from fairgate.deployments.schedules import Upcoming, in_words, upcoming
from fairgate.deployments.silence import SilenceAlarm
from fairgate.deployments.watcher import Watcher
from fairgate.tasks.events import connected
from fairness_lib.data.tables.sources import locate
from fairness_lib.errors import InputError
from fairness_lib.storage.store import Store
from fairness_lib.text import without_secrets


class ServedModel(TypedDict):
    name: str
    schedule: str | None
    monitor: str | None
    watches: list[str]
    next: Upcoming


class Summary(TypedDict):
    """What `serve` prints once it is ready."""

    api: str
    ui: str
    console: str | None
    store: str
    models: list[ServedModel]


class Service:
    def __init__(
        self, served: list[Served], store: str, ledger: str | None, by: str | None, say: Callable[[str], None]
    ) -> None:
        if store != without_secrets(store):
            raise InputError(
                f"{without_secrets(store)}: the server would show this password to its users. "
                "Give the store's credentials in environment variables."
            )
        self._served, self._ledger, self._by, self._say = served, ledger, by, say
        self._location = locate(store, Path.cwd())
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []

    def run(
        self,
        port: int,
        ready: Callable[[Summary], None],
        console: tuple[Settings, socket.socket] | None = None,
    ) -> None:
        """Serve until stopped. The housekeeper ends the flow runs whose requests the console has decided."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if self._ledger:
            # Runs inherit it. As a parameter, its password would be on show in the UI.
            os.environ["FAIRGATE_LEDGER"] = self._ledger
        with suppress(KeyboardInterrupt), self._server(port) as own, ExitStack() as beside:
            self._check_server()
            store = Store.open(self._location, self._ledger, create=True)
            site = Console(store, *console, self._say) if console else None
            if site:
                beside.enter_context(site.in_background())
            runner, deployments = self._register()
            try:
                for served, (retraining, monitoring) in zip(self._served, deployments, strict=True):
                    self._attend(served, store, retraining, monitoring)
                if own:
                    self._repeat("Prefect's server", lambda: self._revive(own), self._each_second())
                ready(self._summary(site.url if site else None))
                while not self._poll(runner):
                    runner = self._reconnect()
            finally:
                self._stop.set()
                for thread in self._threads:
                    thread.join(5)

    @contextmanager
    def _server(self, port: int) -> Iterator[LocalServer | None]:
        """Points Prefect at a server of our own, if none is configured."""
        present = settings.get_current_settings()
        updates: dict[Any, object] = {settings.PREFECT_DEPLOYMENTS_CLEAR_SCHEDULES_ON_EMPTY: True}
        with ExitStack() as stack:
            own = None if present.api.url else stack.enter_context(LocalServer(port))
            if own:
                self._say(f"Starting a Prefect server, with its records in {own.folder}")
                own.start()
                updates |= {settings.PREFECT_API_URL: own.url, settings.PREFECT_UI_URL: own.ui}
                if password := present.server.api.auth_string:
                    updates[settings.PREFECT_API_AUTH_STRING] = present.api.auth_string or password
            stack.enter_context(settings.temporary_settings(updates))
            yield own

    def _revive(self, own: LocalServer) -> None:
        """Its port stays open meanwhile, so clients only wait."""
        if own.has_ended():
            self._say("The Prefect server ended. Starting it again.")
            own.start()

    def _each_second(self) -> Iterator[None]:
        while not self._stop.wait(1):
            yield

    def _check_server(self) -> None:
        with connected() as client:
            client.read_flow_runs(limit=1)

    def _register(self) -> tuple[Runner, list[tuple[UUID, UUID]]]:
        # Schedules stay active while `serve` is away, so that a missed one is made up for.
        runner = Runner(name="fairgate", pause_on_shutdown=False, prefetch_seconds=0)

        def register(deployment: RunnerDeployment, work: str) -> UUID:
            with connected() as client:
                pauses = pauses_of(client, deployment)
            keep_pauses(deployment, pauses)
            for part in (part for part, paused in asdict(pauses).items() if paused):
                self._say(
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
        """Whether it was told to stop. Otherwise it has lost the server."""
        try:
            asyncio.run(runner.start())
        except* (RuntimeError, httpx.HTTPError, OSError):
            pass
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        return runner.stopping

    def _reconnect(self) -> Runner:
        self._say("Lost the Prefect server. Waiting for it.")
        complaint = None
        while True:
            self._stop.wait(2)
            try:
                self._check_server()
                runner = self._register()[0]
            except InputError as error:
                if complaint != (complaint := f"Warning: {error}"):
                    self._say(complaint)
            else:
                self._say("The Prefect server is back.")
                return runner

    def _attend(self, served: Served, store: Store, retraining: UUID, monitoring: UUID) -> None:
        policy = served.policy
        keeper = Housekeeper(policy, store, retraining, monitoring, self._say)
        self._repeat(policy.name, keeper.step, keeper.ticks(self._stop))
        if policy.monitor.cron:
            silence = SilenceAlarm(policy, store, self._say)
            self._repeat(policy.name, silence.step, silence.ticks(self._stop))
        if policy.trigger and policy.trigger.watch:
            watcher = Watcher(policy, retraining, self._say)
            self._repeat(policy.name, watcher.step, watcher.ticks(self._stop))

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
                        self._say(complaint)

        # Prefect's settings live in the context, which a thread does not inherit.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[loop], daemon=True)
        self._threads.append(thread)
        thread.start()

    def _summary(self, console: str | None) -> Summary:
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


def describe(summary: Summary) -> str:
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
