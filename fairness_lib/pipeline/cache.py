"""The stages' outputs in a store, each found again by a key of all that it depends on."""

import json
import platform
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache, cached_property
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fairness_lib.pipeline.runner import Result, StageCall
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output, Record
from fairness_lib.storage.entries import sha256
from fairness_lib.storage.store import Parts, Store

LIBRARIES = (
    "catboost", "fairgate", "great-expectations", "imbalanced-learn", "lightgbm", "numpy", "onnx",
    "onnxruntime", "pandas", "pyarrow", "safetensors", "scikit-learn", "scipy", "skl2onnx", "skops", "torch",
    "xgboost",
)  # fmt: skip
# The layers above the pipeline. No stage can import them, so they cannot change its result.
_ABOVE = ("jobs", "report")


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
        result = self.save(self._ahead.pop(key) if key in self._ahead else call.compute())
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


def digest(*parts: object, as_json: Callable[[object], object] = str) -> str:
    return sha256(json.dumps(parts, default=as_json).encode())


@cache
def library_versions() -> dict[str, str]:
    """Return the libraries' versions, from their metadata so that none is imported."""
    # Of two copies on the path, the first is the one that is imported.
    found = {name: each.version for name in LIBRARIES for each in [*metadata.distributions(name=name)][:1]}
    return {"python": platform.python_version(), **found}


@cache
def our_code() -> str:
    """Hash the source of the parts of this library that can change a stage's result."""
    library = Path(__file__).parents[1]
    files = [path for path in library.rglob("*.py") if path.relative_to(library).parts[0] not in _ABOVE]
    return _sources(library, files)


def estimator_code(policy: Policy) -> str | None:
    """Hash the source of the module or package of the user's estimator, which may lie beside the policy."""
    package = (policy.model.estimator or "").replace(":", ".").partition(".")[0]
    if package in ("", "sklearn", "catboost", "lightgbm", "xgboost"):
        return None
    spec = find_spec(package) or PathFinder.find_spec(package, [str(policy.folder)])
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        file = Path(spec.origin or "")
        return _sources(file.parent, [file] if spec.has_location else [])
    return digest([_sources(root, root.rglob("*.py")) for root in map(Path, spec.submodule_search_locations)])


def _sources(root: Path, files: Iterable[Path]) -> str:
    return digest([(path.relative_to(root), sha256(path.read_bytes())) for path in sorted(files)])


def _as_json(value: object) -> object:
    if isinstance(value, StoredResult):
        return value.ref
    return vars(value) if isinstance(value, BaseModel) else str(value)
