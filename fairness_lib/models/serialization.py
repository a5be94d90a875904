"""The stored form of fitted models: JSON, with arrays in safetensors and no pickle."""

import json
from dataclasses import fields
from typing import Any

import numpy as np
from safetensors import numpy as safetensors

from fairness_lib.arrays import Array
from fairness_lib.errors import Damaged, Unsupported
from fairness_lib.models.scorer import Blend, Masked, Part, Scorer
from fairness_lib.models.scorers.dense import Dense, Design
from fairness_lib.models.scorers.repairs import Repair, Residualised, Transported
from fairness_lib.models.scorers.skops_estimator import Stored
from fairness_lib.models.scorers.trees import Ranks, Trees
from fairness_lib.records.output import Files

MODEL_FORMAT = 1
# Nothing else is ever loaded from a bundle.
_PARTS = (Blend, Masked, Design, Dense, Ranks, Trees, Repair, Residualised, Transported, Stored)
KINDS: dict[str, type[Part]] = {part.kind: part for part in _PARTS}
Content = dict[str, Part | Array | list[Scorer]]


def pack(content: Content) -> Files:
    """Return the files that store these named parts and arrays."""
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
    """Return what `pack` stored. A part of a kind that is not in `KINDS` is refused."""
    document = json.loads(files["model.json"])
    if document.pop("format") > MODEL_FORMAT:
        raise Unsupported("this model was written by a newer fairgate. Upgrade to read it.")
    arrays = safetensors.load(files["arrays.safetensors"])

    def read(value: Any) -> Any:
        if isinstance(value, list):
            return [read(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "kind" not in value:
            return arrays[value["array"]] if "array" in value else files[value["file"]]
        if value["kind"] not in KINDS:
            raise Damaged(f"the model holds a part of the untrusted kind {value['kind']!r}.")
        return KINDS[value["kind"]](**{key: read(item) for key, item in value.items() if key != "kind"})

    return {key: read(value) for key, value in document.items()}


def as_json(document: object) -> bytes:
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False).encode()
