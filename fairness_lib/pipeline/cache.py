"""The stages' outputs in a store, each found again by a key of all that it depends on."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from fairness_lib.pipeline.fingerprints import digest, estimator_code, library_versions, our_code
from fairness_lib.pipeline.runner import Result, StageCall
from fairness_lib.records.output import Output, Record
from fairness_lib.storage.store import Parts, Store


class StoredResult(Result[Record]):
    """An output in a store, of which only the parts that are asked for are read."""

    def __init__(self, store: Store, ref: str) -> None:
        self.store, self.ref = store, ref

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out what has been read: a worker on another machine reads it for itself."""
        return StoredResult, (self.store, self.ref)

    def load(self, tables: Collection[str] | None = None) -> Output[Record]:
        return self.store.load(self.ref, tables)

    def saved_in(self, store: Store) -> str:
        return self.ref

    @property
    def record(self) -> Record:
        return self.store.get_json(self.parts["document"])

    @cached_property
    def parts(self) -> Parts:
        return self.store.parts(self.ref)


class Cache:
    """The outputs in one store. That is made with the first of them, so bad input leaves no store."""

    def __init__(self, store: str, ledger: str | None = None) -> None:
        self.store, self._ledger = Store.open(store, ledger), ledger
        self._ahead: dict[str, Output[Any]] = {}

    def find(self, call: StageCall[Record]) -> StoredResult[Record] | None:
        """Return the call's output, if the store holds it intact."""
        ref = self.store.cached(key_of(call)) if self.store.exists else None
        return StoredResult(self.store, ref) if ref else None

    def compute(self, call: StageCall[Record]) -> StoredResult[Record]:
        """Compute the call's output, and keep it where `find` will look."""
        key = key_of(call)
        result = self.save(self._ahead.pop(key, None) or call.compute())
        self.store.remember(key, result.ref)
        if call.stage.also_under:
            alike = replace(call, policy=call.stage.also_under(call.policy, result.record))
            self.store.remember(key_of(alike), result.ref)
        return result

    def ahead(self, call: StageCall[Record]) -> Result[Record]:
        """Find or compute an output before its turn, writing nothing. `compute` will then take it over."""
        if found := self.find(call):
            return found
        output = self._ahead[key_of(call)] = call.compute()
        return Result(output)

    def save(self, output: Output[Record]) -> StoredResult[Record]:
        if not self.store.exists:
            self.store = Store.open(self.store.location, self._ledger, create=True)
        return StoredResult(self.store, self.store.save(output))


def key_of(call: StageCall[Any]) -> str:
    """Hash all that a call's output depends on: its inputs, its part of the policy, and the code."""
    policy, inputs = call.stage.reads(call.policy), call.stage.depends_on(*call.inputs)
    code = [our_code(), estimator_code(policy), library_versions()]
    return digest(call.name, policy, inputs, code, as_json=_as_json)


def _as_json(value: object) -> object:
    if isinstance(value, StoredResult):
        return value.ref
    return vars(value) if isinstance(value, BaseModel) else str(value)
