"""Saves and loads a bundle as an MLflow model. Registered models name this module, so it must not move."""

import json
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException, pyfunc
from mlflow.models import ModelSignature
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.types.schema import AnyType, ColSpec, Schema

from fairness_lib.errors import InputError
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.records.output import Files
from fairness_lib.storage.store import bundle_name, checked_bundle
from fairness_lib.text import match_key

PUBLICATION = "publication.json"
_ALWAYS_NEEDED = ("fsspec", "numpy", "pandas", "pyarrow", "pydantic", "safetensors", "sqlalchemy")
_NEEDED_FOR = {
    ".cbm": ("catboost",),
    ".model": ("xgboost",),
    ".onnx": ("onnx", "onnxruntime"),
    ".skops": ("scikit-learn", "scipy", "skops"),
    ".txt": ("lightgbm",),
}


def save_pyfunc(scratch: Path, files: Files, name: str, version: int, bundle: str) -> Path:
    """Save a published bundle under an empty folder, and return the model's own folder."""
    data = scratch / "fairgate"
    for file, content in files.items():
        (path := data / bundle_name(bundle) / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    publication = {"format": 1, "name": name, "version": version, "bundle": bundle}
    (data / PUBLICATION).write_text(json.dumps(publication))
    pyfunc.save_model(
        str(scratch / "model"),
        loader_module=__name__,
        data_path=str(data),
        # The name `fairgate` on a package index is not ours, so the code travels with the model.
        code_paths=[str(Path(__file__).parents[1])],
        pip_requirements=_requirements(files),
        signature=_signature(PublishedModel(files, name, version)),
    )
    return scratch / "model"


class _BadRows(MlflowException, InputError):
    """MLflow's server tells its caller the message of its own kind of error, and of no other."""

    def __init__(self, error: InputError | str) -> None:
        MlflowException.__init__(self, str(error), error_code=INVALID_PARAMETER_VALUE)
        self.keys = getattr(error, "keys", ())


class _ServedModel(PublishedModel):
    def predict(self, frame: Any, *, reasons: bool = False) -> pd.DataFrame:
        try:
            return super().predict(frame, reasons=reasons)
        except InputError as error:
            raise _BadRows(error) from None


def _load_pyfunc(data_path: str) -> PublishedModel:
    """Load the model in a folder that is laid out as a store is, checking its files in the same way."""
    folder = Path(data_path)

    def read(name: str) -> bytes | None:
        return (folder / name).read_bytes() if (folder / name).is_file() else None

    publication = json.loads((folder / PUBLICATION).read_bytes())
    files = checked_bundle(read, publication["bundle"])
    return _ServedModel(files, publication["name"], publication["version"])


def _signature(model: PublishedModel) -> ModelSignature:
    """Return the model's columns in and out.

    An input may be of any type. Given one, MLflow would convert or refuse values by its own rules, before the
    model's schema saw them: it takes no whole numbers for a double, and reads the text 60.000 as 60.
    """
    names = {match_key(name): name for name in (*model.ids, *model.knockouts, *model.columns)}
    inputs = [ColSpec(AnyType(), name, name in model.columns) for name in names.values()]
    answers = model.decider.answers(model.decider.made_up, np.full(len(model.decider.made_up), -1))
    outputs = [ColSpec(AnyType(), name, required=False) for name in model.ids if name not in answers]
    types = {"f": "double", "O": "string"}
    outputs += [ColSpec(types.get(each.dtype.kind, "long"), name) for name, each in answers.items()]
    outputs += [ColSpec("long", "excluded")] if model.knockouts else []
    return ModelSignature(Schema(inputs), Schema([*outputs, ColSpec("long", "version")]))


def _requirements(files: Files) -> list[str]:
    """Return what deciding with this bundle needs, pinned to the versions that are in use."""
    names = set(_ALWAYS_NEEDED)
    for name, content in files.items():
        names.update(_NEEDED_FOR.get(ending := Path(name).suffix, ()))
        if ending == ".skops":
            names.update(name for name in ("lightgbm", "xgboost") if f'"{name}.'.encode() in content)
    # No index has a local build, such as 1.0+cpu.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]
