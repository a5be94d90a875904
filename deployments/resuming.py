"""Ends a request's suspended flow run as soon as the command line has decided the request."""

import os
from contextlib import suppress
from uuid import UUID

from fairgate.deployments.prefect.setup import configure
from fairness_lib.errors import InputError
from fairness_lib.governance.state import find_run
from fairness_lib.storage.store import Store


def close_flow_runs(store: Store, run_id: str) -> None:
    """Only on the server that this user has configured. Where that fails, `serve` does it later."""
    model, request = find_run(store, run_id)
    if not (request.flow_runs or os.environ.get("PREFECT_API_URL")):
        return
    configure()
    from prefect.exceptions import ObjectNotFound

    from fairgate.tasks.events import connected
    from fairgate.tasks.holders import close_if_decided
    from fairgate.tasks.review import update_evidence

    with suppress(InputError), connected() as client:
        for holder in request.flow_runs:
            with suppress(ObjectNotFound):
                close_if_decided(client, store, client.read_flow_run(UUID(holder["flow_run"])), model)
        # A run that was started by hand shows its evidence too, though it holds nothing.
        update_evidence(client, store, model)
