"""Fitted scoring functions, and their stored form: JSON, with arrays in safetensors."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from safetensors import numpy as safetensors

from fairness_lib.arrays import Array
from fairness_lib.errors import Refusal
from fairness_lib.output import Files

MODEL_FORMAT = 1
_KINDS: dict[str, type["Part"]] = {}


class Part:
    """A dataclass that can be stored. The names of its kind and its fields are part of the bundle format."""

    kind: ClassVar[str]
    # The ending of the file that holds a field of bytes.
    suffix: ClassVar[str] = "bin"

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls


class Scorer(Part, ABC):
    @abstractmethod
    def margin(self, matrix: Array, groups: Array) -> Array:
        """The log-odds of the favourable label, or the prediction itself. Few scorers read `groups`."""

    @property
    def reads_groups(self) -> bool:
        return False


@dataclass(frozen=True)
class Blend(Scorer):
    kind = "blend"
    parts: list[Scorer]
    shares: list[float]

    def margin(self, matrix: Array, groups: Array) -> Array:
        return sum(
            (
                share * part.margin(matrix, groups)
                for share, part in zip(self.shares, self.parts, strict=True)
            ),
            np.zeros(len(matrix)),
        )

    @property
    def reads_groups(self) -> bool:
        return any(part.reads_groups for part in self.parts)


@dataclass(frozen=True)
class Masked(Scorer):
    """Hides some features from a scorer."""

    kind = "masked"
    inner: Scorer
    hidden: list[int]

    def margin(self, matrix: Array, groups: Array) -> Array:
        return self.inner.margin(mask(matrix, self.hidden), groups)


def mask(matrix: Array, hidden: list[int]) -> Array:
    masked = matrix.copy()
    masked[:, hidden] = 0
    return masked


def expit(margins: Array) -> Array:
    return 1 / (1 + np.exp(-np.clip(margins, -700, 700)))


def logit(chances: Array) -> Array:
    chances = np.clip(chances, 1e-12, 1 - 1e-12)
    return np.log(chances) - np.log1p(-chances)


def pack(content: dict[str, Any]) -> Files:
    files: Files = {}
    arrays: dict[str, Array] = {}

    def written(value: Any, suffix: str) -> Any:
        if isinstance(value, Part):
            own = {f.name: written(getattr(value, f.name), value.suffix) for f in fields(value)}  # type: ignore[arg-type]
            return {"kind": value.kind, **own}
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
            return {"array": name}
        if isinstance(value, bytes):
            files[name := f"model-{len(files) + 1}.{suffix}"] = value
            return {"file": name}
        return [written(item, suffix) for item in value] if isinstance(value, list) else value

    document = {"format": MODEL_FORMAT} | {key: written(value, "") for key, value in content.items()}
    return files | {"model.json": as_json(document), "arrays.safetensors": safetensors.save(arrays)}


def unpack(files: Files) -> dict[str, Any]:
    # Imported for the kinds that they define.
    from fairness_lib.models import dense, repairs, stored, trees  # noqa: F401

    document = json.loads(files["model.json"])
    if document.pop("format") > MODEL_FORMAT:
        raise Refusal("this model was written by a newer fairgate. Upgrade to read it.")
    arrays = safetensors.load(files["arrays.safetensors"])

    def read(value: Any) -> Any:
        if isinstance(value, list):
            return [read(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "kind" not in value:
            return arrays[value["array"]] if "array" in value else files[value["file"]]
        if value["kind"] not in _KINDS:
            raise Refusal(f"the model holds a part of the untrusted kind {value['kind']!r}.")
        return _KINDS[value["kind"]](**{key: read(item) for key, item in value.items() if key != "kind"})

    return {key: read(value) for key, value in document.items()}


def as_json(document: object) -> bytes:
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False).encode()
