"""The Dask cluster that `--dask` names, for a run's methods or an audit's files."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from fairness_lib.errors import InputError, lacking

_ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "threads_per_worker": 1,
    "memory_limit": None,
    "silence_logs": logging.CRITICAL,
}


def require_dask(address: str, package: str = "distributed") -> None:
    """Refuse what cannot be a scheduler's address, or an installation that lacks this package."""
    if address != "local" and not address.rpartition(":")[2].isdigit():
        raise InputError(
            f"--dask takes local or a scheduler's address such as tcp://HOST:8786, not {address!r}."
        )
    if find_spec(package) is None:
        raise InputError(f"--dask {lacking(package)}")


@contextmanager
def dask_client(address: str, most_workers: int | None = None) -> Iterator[Any]:
    """Yield a client of the scheduler at an address. For "local", start one with a worker for each core."""
    require_dask(address)
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        scheduler = address
        if address == "local":
            workers = min(most_workers or CPU_COUNT, CPU_COUNT)
            scheduler = stack.enter_context(LocalCluster(n_workers=workers, **_ON_LOOPBACK))
        try:
            client = stack.enter_context(Client(scheduler, timeout=10))
        except (OSError, ValueError) as error:
            raise InputError(f"--dask {address}: no scheduler answers: {error}") from None
        yield client
