"""The stored form of fitted models: JSON, with arrays in safetensors and no pickle."""

import json
from dataclasses import fields
from typing import Any

import numpy as np
from safetensors import numpy as safetensors

from fairness_lib.arrays import Array
from fairness_lib.errors import Damaged, Unsupported
from fairness_lib.models.scorer import Blend, Masked, Part, Scorer
from fairness_lib.models.scorers.boosters import CatBoost, LightGBM, XGBoost
from fairness_lib.models.scorers.by_group import ByGroup
from fairness_lib.models.scorers.dense import Dense, Design
from fairness_lib.models.scorers.foreign import Estimator, Graph, Tensor
from fairness_lib.models.scorers.native import External
from fairness_lib.models.scorers.portable import Columns, Portable, Required
from fairness_lib.models.scorers.recalibrated import Curve, Recalibrated
from fairness_lib.models.scorers.repairs import Repair, Residualised, Transported
from fairness_lib.models.scorers.scorecard import Points, Scorecard
from fairness_lib.models.scorers.skops_estimator import Stored
from fairness_lib.models.scorers.trees import Ranks, Trees
from fairness_lib.records.output import Files

# Nothing else is ever loaded from a bundle.
_PARTS = (
    Blend, Masked, Design, Dense, Ranks, Trees, Repair, Residualised, Transported, Stored,
    Columns, Portable, Required,
    Curve, Recalibrated, External, ByGroup,
    LightGBM, XGBoost, CatBoost, Graph, Tensor, Estimator, Scorecard, Points,
)  # fmt: skip
MODEL_FORMAT = max(part.since for part in _PARTS)
KINDS: dict[str, type[Part]] = {part.kind: part for part in _PARTS}
Content = dict[str, Part | Array | list[Scorer]]


def pack(content: Content) -> Files:
    """Return the files that store these named parts and arrays.

    They claim the oldest format that has all their kinds, so an older fairgate reads whatever it can.
    """
    formats = [1]
    files: Files = {}
    arrays: dict[str, Array] = {}

    def written(value: Any, suffix: str) -> Any:
        if isinstance(value, Part):
            value = value.stored()
            formats.append(value.since)
            own = {f.name: written(getattr(value, f.name), value.suffix) for f in fields(value)}
            return {"kind": value.kind, **own}
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
            return {"array": name}
        if isinstance(value, bytes):
            files[name := f"model-{len(files) + 1}.{suffix}"] = value
            return {"file": name}
        return [written(item, suffix) for item in value] if isinstance(value, list) else value

    entries = {key: written(value, "") for key, value in content.items()}
    document = {"format": max(formats)} | entries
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


def storage_notes(files: Files) -> list[str]:
    """Return what a reviewer should know about the form in which a model is kept."""
    if not any(name.endswith(f".{Stored.suffix}") for name in files):
        return []
    as_given = f'"kind": "{Estimator.kind}"'.encode() in files["model.json"]
    reason = "as it was given" if as_given else "because no ONNX form gave the same scores"
    return [
        f"The estimator is stored with skops, {reason}. Deciding with it "
        "needs scikit-learn, and a later version of that library may be unable to load it."
    ]


def as_json(document: object) -> bytes:
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False).encode()
