"""What MLflow calls to load a registered bundle. Registered models name this module, so it must not move."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from fairness_lib.errors import InputError
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.storage.bundle import checked_bundle

PUBLICATION = "publication.json"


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
