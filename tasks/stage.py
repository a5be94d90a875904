"""What every stage shares: its job, the cache, retries and progress."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, cast

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from fairgate.tasks.keys import stage_key
from fairness_lib.arrays import Document
from fairness_lib.data.dataset import TABLES, Dataset
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.storage.store import Store
from fairness_lib.text import printable, without_secrets

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


@dataclass(frozen=True)
class Result:
    """Where in the store a stage left its output. Tasks pass these, never frames."""

    name: str
    ref: str
    cached: bool
    seconds: float

    def __str__(self) -> str:
        return f"{self.name}: {'cached' if self.cached else f'done in {self.seconds:.1f} s'}"


def progress(text: object) -> None:
    print(printable(without_secrets(str(text))), file=sys.stderr, flush=True)


class Job:
    """One run's policy and store. The store is made with the first output, so bad input leaves none."""

    def __init__(self, policy: Policy, store: str, ledger: str | None = None) -> None:
        self.policy, self.store, self._ledger = policy, Store.open(store, ledger), ledger
        self.results: list[Result] = []
        self._loaded: tuple[str, Dataset] | None = None
        self._at_home = True

    def __getstate__(self) -> dict[str, Any]:
        """A worker on another machine loads the data for itself, and the flow tells of its progress."""
        return vars(self) | {"results": [], "_loaded": None, "_at_home": False}

    def dataset(self, data: Result) -> Dataset:
        if self._loaded is None or self._loaded[0] != data.ref:
            output = self.store.load(data.ref, TABLES)
            self._loaded = data.ref, Dataset(**output.tables, facts=output.record)
        return self._loaded[1]

    def document(self, result: Result) -> Document:
        return self.store.get_json(self.store.parts(result.ref)["document"])

    def content(self, data: Result, tables: tuple[str, ...] = TABLES) -> list[object]:
        """What a key needs of these tables of the data set."""
        refs = self.store.parts(data.ref)["tables"]
        return [self.document(data)["schema"], *(refs[name] for name in tables)]

    def lookup(self, name: str, inputs: object) -> str | None:
        return self.store.cached(stage_key(name, inputs)) if self.store.exists else None

    def cached(self, name: str, inputs: object, compute: Callable[[], Output]) -> Result:
        """Computes the output unless the store holds an intact one for these inputs and this code."""
        started = time.perf_counter()
        if ref := self.lookup(name, inputs):
            result = self.finish(Result(name, ref, True, time.perf_counter() - started))
            # Prefect shows the state's name, and `Stage` unwraps it.
            return cast(Result, Completed(name="Cached", data=result))
        if self._at_home:
            progress(f"{name}: running")
        ref = self.save(compute())
        self.store.remember(stage_key(name, inputs), ref)
        return self.finish(Result(name, ref, False, time.perf_counter() - started))

    def save(self, output: Output) -> str:
        if not self.store.exists:
            self.store = Store.open(self.store.location, self._ledger, create=True)
        return self.store.save(output)

    def finish(self, result: Result) -> Result:
        self.results.append(result)
        if self._at_home:
            progress(result)
        return result


def is_transient(error: BaseException | None) -> bool:
    """A lost connection may come back. Anything else would only go wrong again."""
    if error is None:
        return False
    return isinstance(error, ConnectionError | TimeoutError) or is_transient(
        error.__cause__ or error.__context__
    )


def _worth_retrying(_task: object, _run: object, state: Any) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


@dataclass(frozen=True)
class Stage(Generic[Arguments, Returned]):
    task: Task[..., Any]

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        """A plain call would hand back the Cached state itself, and not the result within it."""
        state = cast(Any, self.task)(*args, **kwargs, return_state=True)
        return state.result()


def stage(name: str, **options: Any) -> Callable[[Callable[Arguments, Returned]], Stage[Arguments, Returned]]:
    """Prefect's own cache would go stale with our files and code, so each task asks the store instead."""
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
