"""Runs the mitigation methods, here or on a Dask cluster."""

from importlib.util import find_spec
from typing import Any

from fairgate.tasks.cache import Result
from fairgate.tasks.progress import progress
from fairgate.tasks.stage import Job
from fairgate.tasks.training import Baseline, Data, is_tried, mitigate, record_crash
from fairness_lib.errors import InputError
from fairness_lib.records.search import Attempt

_LOOPBACK_CLUSTER = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "threads_per_worker": 1,
    "memory_limit": None,
    "silence_logs": 50,
}


def require_dask(dask: str | None) -> None:
    if dask and dask != "local" and not dask.rpartition(":")[2].isdigit():
        raise InputError(
            f"--dask takes local or a scheduler's address such as tcp://HOST:8786, not {dask!r}."
        )
    if dask and find_spec("prefect_dask") is None:
        raise InputError('--dask needs an extra: pip install "fairgate[dask]"')


def try_methods(
    job: Job, data: Data, baseline: Baseline, methods: list[str], dask: str | None
) -> list[Result[Attempt]]:
    """Try each method, on Dask if asked.

    Without Dask they run in turn: each already uses every core, and threads would only fight.
    """
    remote = [method for method in methods if dask and not is_tried(job, data, baseline, method)]
    results = _on_dask(job, data, baseline, remote, dask) if dask and remote else {}
    return [results.get(method) or mitigate(job, data, baseline, method) for method in methods]


def _on_dask(
    job: Job, data: Data, baseline: Baseline, methods: list[str], dask: str
) -> dict[str, Result[Attempt]]:
    from distributed import KilledWorker

    results = {}
    with _runner(dask, len(methods)) as runner:
        try:
            runner.client.scheduler_info()
        except (OSError, ValueError) as error:
            raise InputError(f"--dask {dask}: the scheduler cannot be reached: {error}") from None
        progress(f"mitigate: running {', '.join(methods)} on Dask")
        futures = {
            method: runner.submit(
                mitigate.task, {"job": job, "data": data, "baseline": baseline, "method": method}
            )
            for method in methods
        }
        for method, future in futures.items():
            try:
                results[method] = job.finish(future.result())
            except KilledWorker as error:
                # Dask reruns a lost worker's task, and gives up only on one that kills worker after worker.
                results[method] = record_crash(job, method, error)
    return results


def _runner(dask: str, methods: int) -> Any:
    from dask.system import CPU_COUNT
    from prefect_dask import DaskTaskRunner

    if dask == "local":
        return DaskTaskRunner(cluster_kwargs=_LOOPBACK_CLUSTER | {"n_workers": min(methods, CPU_COUNT)})
    return DaskTaskRunner(address=dask)
