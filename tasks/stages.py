"""A run's tasks: one for each of the library's stages, and those before and after them."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from fairgate.tasks.cluster import dask_client, require_dask
from fairgate.tasks.progress import tell, tell_stage
from fairgate.tasks.runner import CachedRunner, crashed, run_stage
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.errors import is_transient
from fairness_lib.governance.approvals import author_or_user
from fairness_lib.governance.lifecycle import Run
from fairness_lib.governance.recording import Proposal, propose
from fairness_lib.jobs import review
from fairness_lib.jobs.extend import extend_with_new_files
from fairness_lib.jobs.run import Origin, assemble_run
from fairness_lib.mitigation.planning import check_trainable
from fairness_lib.pipeline.cache import Cache
from fairness_lib.pipeline.order import RunFindings
from fairness_lib.pipeline.runner import MethodCrashed, Result, StageCall
from fairness_lib.pipeline.stages import Sources
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Record
from fairness_lib.records.run import RunRecord
from fairness_lib.records.search import Attempt

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Job:
    """One run's policy, author and cache. Making it checks all that needs no data, and writes nothing."""

    # A command's job, which has read the policy and the data already. A flow's parameters cannot carry it,
    # nor can the flow's module: Dask pickles a flow with the globals that it names.
    prepared: ClassVar[ContextVar["Job | None"]] = ContextVar("prepared", default=None)

    def __init__(
        self, policy: Policy, store: str, ledger: str | None, by: str | None, dask: str | None
    ) -> None:
        check_trainable(policy)
        if dask:
            require_dask(dask, "prefect_dask")
        self.policy, self.author, self.cache = policy, author_or_user(by), Cache(store, ledger)
        self.runner = PrefectRunner(self.cache, dask)

    @cached_property
    def sources(self) -> Sources:
        return Sources.take(self.policy, self.cache.store)


class PrefectRunner(CachedRunner):
    """Runs each stage as a task of its own, which looks in the cache first. Methods go to Dask, if asked."""

    def __init__(self, cache: Cache, dask: str | None) -> None:
        super().__init__(cache)
        self._dask = dask

    def __call__(self, call: StageCall[Record]) -> Result[Record]:
        # Without `return_state`, a hit would hand back the Cached state itself.
        state = _task_for(call)(self.cache, call, return_state=True)
        return self._finish(call, state.result())

    def each(self, calls: list[StageCall[Attempt]]) -> list[Result[Attempt]]:
        remote = [call for call in calls if self._dask and not self.cache.find(call)]
        results = self._on_dask(remote, self._dask) if self._dask and remote else {}
        return [results.get(call.name) or self(call) for call in calls]

    def _on_dask(self, calls: list[StageCall[Attempt]], address: str) -> dict[str, Result[Attempt]]:
        from distributed import KilledWorker
        from prefect_dask import DaskTaskRunner

        results = {}
        with (
            dask_client(address, len(calls)) as client,
            DaskTaskRunner(address=client.scheduler.address) as dask,
        ):
            tell(f"mitigate: running {', '.join(call.variant for call in calls)} on Dask")
            # The flow tells of a worker's progress, so the worker stays quiet.
            futures = [
                dask.submit(_task_for(call), {"cache": self.cache, "call": call, "quiet": True})
                for call in calls
            ]
            for call, future in zip(calls, futures, strict=True):
                try:
                    finished = future.result()
                except KilledWorker as error:
                    # Dask reruns a lost worker's task, unless it kills worker after worker.
                    finished = crashed(self.cache, call, MethodCrashed(call.variant, error))
                results[call.name] = self._finish(call, finished)
        return results


def retried(name: str) -> Callable[[Callable[Arguments, Returned]], Task[Arguments, Returned]]:
    """Make a function a Prefect task that is retried after a lost connection.

    Prefect's own cache would go stale with our files and code, so a stage's task asks the store instead.
    """
    return task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=2,
        retry_delay_seconds=[1, 5],
        retry_condition_fn=_worth_retrying,
    )


def _worth_retrying(_task: object, _run: object, state: Any) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


@retried("stage")
def _run_stage(cache: Cache, call: StageCall[Any], quiet: bool = False) -> object:
    """Return a stage's result and its record. Prefect draws an edge from each result among its inputs."""
    finished = run_stage(cache, call, quiet)
    return Completed(name="Cached", data=finished) if finished[1]["cached"] else finished


def _task_for(call: StageCall[Any]) -> Task[..., Any]:
    return _run_stage.with_options(name=call.stage.title, task_run_name=call.name if call.variant else None)


@retried("find files")
def find_files(job: Job) -> Sources:
    return job.sources


@retried("extend the evidence")
def extend_evidence(job: Job, run: Run, source: Snapshot) -> RunRecord:
    """Give arriving data to a candidate in the shadow, in place of retraining."""
    return _told(*extend_with_new_files(job.cache.store, run, source, job.author))


@retried("gate")
def ask_gate(job: Job, origin: Origin, found: RunFindings) -> Proposal:
    """Write the bundle and the report, with the gate's decision."""
    submission = assemble_run(job.cache.store, job.policy, replace(origin, stages=job.runner.stages), found)

    def draw(run: RunRecord) -> str:
        tell_stage("report", "", "drawing")
        return submission.draw(run)

    return propose(job.cache.store, replace(submission, draw=draw))


@retried("publish")
def publish(job: Job, proposal: Proposal) -> RunRecord:
    """Record the run, approve it under the policy and make it live, in one transaction."""
    return _told(*review.submit(job.cache.store, proposal))


# The same work records a run that waits for a person, was refused or has stopped.
record = publish.with_options(name="record")


def _told(run: RunRecord, lines: list[str]) -> RunRecord:
    for line in lines:
        tell(line)
    return run
