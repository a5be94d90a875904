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
from fairgate.tasks.arrival import require_monitor_places
from fairgate.tasks.client import DATA_ARRIVED, model_resource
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
    """Load the policies. Whatever can be found wrong is found now, and not at night by the first run."""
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


def keep_pauses(client: SyncPrefectClient, deployment: RunnerDeployment) -> list[str]:
    """Switch off, and name, the parts that an operator has paused. Registering would switch them on."""
    try:
        present = client.read_deployment_by_name(deployment.full_name)
    except ObjectNotFound:
        return []
    deployment.paused = present.paused
    kept = ["deployment"] if present.paused else []
    if present.schedules and not any(schedule.active for schedule in present.schedules):
        for schedule in deployment.schedules or ():
            schedule.active = False
        kept.append("schedule")
    automations = client.read_resource_related_automations(f"prefect.deployment.{present.id}")
    paused = {automation.name for automation in automations if not automation.enabled}
    for trigger in deployment.triggers:
        if isinstance(trigger, DeploymentEventTrigger) and trigger.name in paused:
            trigger.enabled = False
            kept.append("trigger")
    return kept


def retraining_deployment(served: Served, store: str, by: str | None) -> RunnerDeployment:
    from fairgate.flows.retraining import retrain

    name = served.policy.name
    arrival = DeploymentEventTrigger(
        name=f"Retrain {name} when data arrives",
        expect={DATA_ARRIVED},
        match=model_resource(name),
        parameters={"arrived": {"__prefect_kind": "jinja", "template": "{{ event.payload.path or '' }}"}},
    )
    return _deployment(retrain, served, served.policy.schedule, [arrival], store=store, by=by)


def monitoring_deployment(served: Served, store: str) -> RunnerDeployment:
    """Return a deployment even with no schedule, since registering it takes an earlier one off the server."""
    from fairgate.flows.monitoring import monitor_model

    return _deployment(monitor_model, served, served.policy.monitor, [], store=store)


def _deployment(
    flow: Flow[..., Any], served: Served, when: Schedule, triggers: list[Any], **parameters: str | None
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name=served.policy.name,
        parameters={"policy": str(served.path), **parameters},
        schedules=[CronSchedule(cron=when.cron, timezone=when.timezone)] if when.cron else [],
        triggers=triggers,
        concurrency_limit=1,
        tags=["fairgate"],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
