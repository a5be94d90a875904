"""What MLflow calls to load a registered bundle. Registered models name this module, so it must not move."""

import json
from pathlib import Path

from fairness_lib.serving.published_model import PublishedModel
from fairness_lib.storage.bundle import checked_bundle

PUBLICATION = "publication.json"


def _load_pyfunc(data_path: str) -> PublishedModel:
    """Load the model in a folder that is laid out as a store is, checking its files in the same way."""
    folder = Path(data_path)

    def read(name: str) -> bytes | None:
        return (folder / name).read_bytes() if (folder / name).is_file() else None

    publication = json.loads((folder / PUBLICATION).read_bytes())
    files = checked_bundle(read, publication["bundle"])
    return PublishedModel(files, publication["name"], publication["version"])
