"""The deployments of one policy: retraining, and monitoring where the policy schedules it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from fairgate.deployments.schedules import upcoming
from fairgate.deployments.silence import require_monitor_places
from fairgate.tasks.events import DATA_ARRIVED, resource_id
from fairgate.tasks.notify import webhook_of
from fairness_lib.errors import InputError
from fairness_lib.policy.loading import load_policy
from fairness_lib.policy.operations import Schedule
from fairness_lib.policy.schema import Policy


@dataclass(frozen=True)
class Served:
    path: Path
    policy: Policy


def load_served(paths: list[Path]) -> list[Served]:
    """Whatever can be found wrong is found now, and not at night by the first run."""
    from fairness_lib.mitigation.planning import check_trainable

    served: dict[str, Served] = {}
    for path in paths:
        policy = load_policy(path)
        try:
            check_trainable(policy)
            upcoming(policy)
            require_monitor_places(policy)
            webhook_of(policy)
            if policy.trigger and policy.trigger.extend and policy.gate.max_looks == 1:
                raise InputError("trigger.extend needs looks to spend: set gate.max_looks above 1.")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if policy.name in served:
            raise InputError(
                f"{path}: {served[policy.name].path} is also named {policy.name!r}. "
                "Give each policy its own name."
            )
        served[policy.name] = Served(path.absolute(), policy)
    return list(served.values())


@dataclass(frozen=True)
class Pauses:
    """What an operator has switched off on the server. Registering a deployment would switch it on."""

    deployment: bool = False
    schedule: bool = False
    trigger: bool = False


def pauses_of(client: SyncPrefectClient, deployment: RunnerDeployment) -> Pauses:
    try:
        present = client.read_deployment_by_name(deployment.full_name)
    except ObjectNotFound:
        return Pauses()
    ours = {trigger.name for trigger in _triggers(deployment)}
    automations = client.read_resource_related_automations(f"prefect.deployment.{present.id}")
    return Pauses(
        deployment=present.paused,
        schedule=bool(present.schedules) and not any(schedule.active for schedule in present.schedules),
        trigger=any(automation.name in ours and not automation.enabled for automation in automations),
    )


def keep_pauses(deployment: RunnerDeployment, pauses: Pauses) -> None:
    deployment.paused = pauses.deployment
    for schedule in deployment.schedules or ():
        schedule.active = not pauses.schedule
    for trigger in _triggers(deployment):
        trigger.enabled = not pauses.trigger


def _triggers(deployment: RunnerDeployment) -> list[DeploymentEventTrigger]:
    return [trigger for trigger in deployment.triggers if isinstance(trigger, DeploymentEventTrigger)]


def _schedules(schedule: Schedule) -> list[CronSchedule]:
    return [CronSchedule(cron=schedule.cron, timezone=schedule.timezone)] if schedule.cron else []


def retraining_deployment(served: Served, store: str, by: str | None) -> RunnerDeployment:
    from fairgate.flows.retraining import retrain

    name = served.policy.name
    arrival = DeploymentEventTrigger(
        name=f"Retrain {name} when data arrives",
        expect={DATA_ARRIVED},
        match={"prefect.resource.id": resource_id(name)},
        parameters={"arrived": {"__prefect_kind": "jinja", "template": "{{ event.payload.path or '' }}"}},
    )
    schedules = _schedules(served.policy.schedule)
    return _deployment(retrain, served, {"store": store, "by": by}, schedules=schedules, triggers=[arrival])


def monitoring_deployment(served: Served, store: str) -> RunnerDeployment:
    """Registered even with no schedule, which takes an earlier schedule off the server."""
    from fairgate.flows.monitoring import monitor_model

    schedules = _schedules(served.policy.monitor)
    return _deployment(monitor_model, served, {"store": store}, schedules=schedules)


def _deployment(
    flow: Flow[..., Any], served: Served, parameters: dict[str, Any], **options: Any
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name=served.policy.name,
        parameters={"policy": str(served.path), **parameters},
        concurrency_limit=1,
        tags=["fairgate"],
        entrypoint_type=EntrypointType.MODULE_PATH,
        **options,
    )
