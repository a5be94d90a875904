"""The stages' outputs in the store, each found again by a key of all that it depends on."""

from dataclasses import dataclass
from typing import Any, Generic

from fairness_lib.data.dataset import TABLES, Dataset
from fairness_lib.pipeline.fingerprints import digest, library_versions, our_code
from fairness_lib.pipeline.stage_settings import StageSettings
from fairness_lib.pipeline.stages import dataset_of
from fairness_lib.records.data import DataFacts
from fairness_lib.records.output import Output, Record
from fairness_lib.storage.store import Store


@dataclass(frozen=True)
class Result(Generic[Record]):
    """Where in the store a stage left its output. Tasks pass these, never frames."""

    name: str
    ref: str
    cached: bool
    seconds: float

    def __str__(self) -> str:
        return f"{self.name}: {'cached' if self.cached else f'done in {self.seconds:.1f} s'}"


def stage_key(name: str, settings: StageSettings, inputs: object) -> str:
    return digest(name, settings.key, inputs, our_code(), library_versions())


class Cache:
    """The store is made with the first output, so bad input leaves none."""

    def __init__(self, store: str, ledger: str | None = None) -> None:
        self.store, self._ledger = Store.open(store, ledger), ledger
        self._loaded: tuple[str, Dataset] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on another machine loads the data for itself."""
        return Cache, (self.store.location, self._ledger)

    def lookup(self, key: str) -> str | None:
        return self.store.cached(key) if self.store.exists else None

    def save(self, output: Output[Record]) -> str:
        if not self.store.exists:
            self.store = Store.open(self.store.location, self._ledger, create=True)
        return self.store.save(output)

    def load(self, result: Result[Record], *, tables: bool = True) -> Output[Record]:
        return self.store.load(result.ref, None if tables else ())

    def record(self, result: Result[Record]) -> Record:
        return self.store.get_json(self.store.parts(result.ref)["document"])

    def dataset(self, data: Result[DataFacts]) -> Dataset:
        if self._loaded is None or self._loaded[0] != data.ref:
            self._loaded = data.ref, dataset_of(self.store.load(data.ref, TABLES))
        return self._loaded[1]

    def content(self, data: Result[DataFacts], tables: tuple[str, ...] = TABLES) -> list[object]:
        """Return what a key needs of these tables of the data set."""
        parts, facts = self.store.parts(data.ref), self.record(data)
        refs = [parts["tables"][name] for name in tables]
        # Any fact but the notes can change a verdict. Training reads only the schema.
        read = {**facts, "notes": []} if tables == TABLES else facts["schema"]
        return [read, parts["files"], *refs]
