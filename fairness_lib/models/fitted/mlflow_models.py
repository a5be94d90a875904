"""Finds the model's own file in an MLflow model. None of the model's code is run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairness_lib.errors import InputError, Unsupported, listing
from fairness_lib.files import lost_connection
from fairness_lib.models.scorers.library import library
from fairness_lib.text import without_secrets

SCHEMES = ("models:/", "runs:/")
MANIFEST = "MLmodel"
# Each flavour, and the key under which it names its file.
_FLAVOURS = {
    "lightgbm": "data",
    "xgboost": "data",
    "catboost": "data",
    "onnx": "data",
    "sklearn": "pickled_model",
}
_POINTING = threading.Lock()
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
_DEFAULTS = {
    # MLflow's own settings would hold up a command for minutes when its server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    # Standard output is kept for our JSON.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_UV_AUTO_DETECT": "false",
}


def prepare_environment() -> None:
    """Make MLflow quiet and quick to give up, and turn off its telemetry. Call this before importing it."""
    os.environ.update(_DEFAULTS | dict(os.environ) | _NO_TELEMETRY)


def download(uri: str, tracking_uri: str | None, scratch: Path) -> Path:
    """Copy a model, or one file of a run, into `scratch`, and return its path."""
    prepare_environment()
    try:
        mlflow = library("mlflow")
    except Unsupported as error:
        raise InputError(str(error)) from None
    # MLflow's default is a new, empty store in the working folder.
    if tracking_uri is None and not mlflow.is_tracking_uri_set():
        raise InputError("say where MLflow is: set MLFLOW_TRACKING_URI, or tracking_uri under [mlflow].")
    try:
        with _pointed_at(mlflow, tracking_uri):
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(scratch)))
    except Exception as error:  # Each of MLflow's stores has its own family of errors.
        cause = without_secrets(str(error))[:300]
        raise InputError(f"MLflow could not give this model: {cause}") from lost_connection(error)


@contextmanager
def _pointed_at(mlflow: Any, tracking_uri: str | None) -> Iterator[None]:
    """Set MLflow's own address for a while. It looks up a model's version there, whatever a call says."""
    with _POINTING:
        before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(tracking_uri or before)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(before)


def model_file(folder: Path) -> Path:
    """Return the file that one of the model's flavours stores."""
    yaml = library("yaml")
    if not (manifest := folder / MANIFEST).is_file():
        raise InputError(f"this folder has no {MANIFEST} file. Name the model's own file.")
    try:
        flavours = dict(yaml.safe_load(manifest.read_bytes())["flavors"])
        names = [str(flavours[each][key]) for each, key in _FLAVOURS.items() if each in flavours]
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise InputError(f"its {MANIFEST} file does not name a model's file. Log the model again.") from None
    if not names:
        raise InputError(
            f"this MLflow model has only {listing(flavours)}, which would run its own code. Log it with the "
            "flavour of its library, as in mlflow.xgboost.log_model(model). "
            f"These are read: {listing(_FLAVOURS)}."
        )
    if not (folder / names[0]).resolve().is_relative_to(folder.resolve()):
        raise InputError(f"its {MANIFEST} file names {names[0]!r}, which is outside the model's folder.")
    return folder / names[0]


def whole_graph(path: Path) -> bytes:
    """Return an ONNX model as one file. MLflow keeps large tensors in a second one."""
    import onnx

    try:
        return onnx.load(path, format="protobuf").SerializeToString()
    except Exception as error:  # Those of protocol buffers, and of ONNX's checks on where the data lies.
        raise InputError(f"the ONNX model cannot be read: {str(error)[:300]}") from None
