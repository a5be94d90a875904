"""Commands for running unattended."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    AuthorOption,
    JsonOption,
    LedgerOption,
    PolicyPath,
    StoreOption,
    show_result,
    tell,
)
from fairgate.deployments.cli.console import ConfigOption
from fairness_lib.limits import DEFAULT_CONSOLE_PORT
from fairness_lib.text import without_secrets


def serve(
    policies: Annotated[list[Path], typer.Argument(metavar="POLICY...", help="The policy files.")],
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    by: AuthorOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For the server that is started if none is configured.")
    ] = 4200,
    console: Annotated[bool, typer.Option(help="Also serve the reviewers' console, on loopback.")] = True,
    console_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"By default {DEFAULT_CONSOLE_PORT}, or any if that is taken."),
    ] = None,
    console_url: Annotated[
        str | None, typer.Option(envvar="FAIRGATE_CONSOLE_URL", metavar="BASE", help="Its public address.")
    ] = None,
    console_config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain on a schedule and when data arrives, and hold each candidate for approval."""
    from fairgate.deployments.servers import configure

    configure()
    from fairgate.deployments.catalog import load_served
    from fairgate.deployments.console.server import listen_beside_serve
    from fairgate.deployments.console.settings import load_settings
    from fairgate.deployments.service import Service, ServiceSummary, describe

    def ready(summary: ServiceSummary) -> None:
        show_result(summary, describe(summary), as_json)

    service = Service(load_served(policies), store, ledger, by, tell)
    if not console:
        service.run(port, ready)
        return
    settings = load_settings(console_config, console_url)
    with listen_beside_serve(console_port, settings, tell) as listener:
        service.run(port, ready, (settings, listener))


def notify(
    policy_path: PolicyPath,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="What arrived. It must be in the policy's source.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Tell `fairgate serve` that new data has arrived."""
    from fairgate.deployments.servers import configure
    from fairgate.tasks.arrival import require_in_source
    from fairness_lib.data.tables.sources import locate
    from fairness_lib.policy.loading import load_policy

    policy = load_policy(policy_path)
    path = None if data is None else locate(data, Path.cwd())
    if path is not None:
        require_in_source(policy, path)
    configure()
    from fairgate.tasks.client import request_run

    # A path with a password in it is left out: the server shows events to whoever can see it.
    flow_run = request_run(policy.name, path if path and path == without_secrets(path) else None)
    queued = f"A run of {policy.name} is queued. `fairgate status` will show its result."
    show_result({"name": policy.name, "flow_run": str(flow_run)}, queued, as_json)


COMMANDS: list[Callable[..., None]] = [serve, notify]
