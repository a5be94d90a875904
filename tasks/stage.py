"""What every stage's task shares: the run's context, retries and progress."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, cast

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from fairgate.tasks.cache import Cache, Result, stage_key
from fairgate.tasks.progress import tell_stage
from fairness_lib.errors import is_transient
from fairness_lib.pipeline.stage_settings import StageSettings
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output, Record
from fairness_lib.records.run import StageRecord

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Settings = TypeVar("Settings", bound=StageSettings)


class Job:
    """One run's policy, author and cache, and the stages that it has finished."""

    def __init__(self, policy: Policy, author: str, cache: Cache) -> None:
        self.policy, self.author, self.cache = policy, author, cache
        self.stages: list[StageRecord] = []
        self._process = os.getpid()

    def run(
        self,
        name: str,
        settings: Settings,
        inputs: object,
        compute: Callable[[Settings], Output[Record]],
        also_as: Callable[[Record], Settings] | None = None,
    ) -> Result[Record]:
        """Compute a stage's output, unless the store holds an intact one for these settings and inputs.

        `also_as` gives other settings that would have led to the same output.
        """
        started, key = time.perf_counter(), stage_key(name, settings, inputs)
        if ref := self.cache.lookup(key):
            result: Result[Record] = self.finish(Result(name, ref, True, time.perf_counter() - started))
            # Prefect shows the state's name, and `Stage` unwraps it.
            return cast(Result[Record], Completed(name="Cached", data=result))
        self._tell(name, f"{name}: running")
        ref = self.cache.save(output := compute(settings))
        for each in {key, stage_key(name, also_as(output.record), inputs)} if also_as else {key}:
            self.cache.store.remember(each, ref)
        return self.finish(Result(name, ref, False, time.perf_counter() - started))

    def finish(self, result: Result[Record]) -> Result[Record]:
        self.stages.append(
            {"name": result.name, "cached": result.cached, "seconds": round(result.seconds, 3)}
        )
        self._tell(result.name, result, ended=True)
        return result

    def _tell(self, name: str, line: object, *, ended: bool = False) -> None:
        """The flow tells of a Dask worker's progress, so the worker stays quiet."""
        if self._process == os.getpid():
            tell_stage(name, line, ended=ended)


def _worth_retrying(_task: object, _run: object, state: Any) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


@dataclass(frozen=True)
class Stage(Generic[Arguments, Returned]):
    task: Task[..., Any]

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        """Run the task and return its result. A plain call would hand back the Cached state itself."""
        state = cast(Any, self.task)(*args, **kwargs, return_state=True)
        return state.result()


def stage(name: str, **options: Any) -> Callable[[Callable[Arguments, Returned]], Stage[Arguments, Returned]]:
    """Make a function a Prefect task that is retried after a lost connection.

    Prefect's own cache would go stale with our files and code, so each task asks the store instead.
    """
    as_task = task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=2,
        retry_delay_seconds=[1, 5],
        retry_condition_fn=_worth_retrying,
        **options,
    )
    return lambda function: Stage(as_task(function))
