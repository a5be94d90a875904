"""Fetches a model that was fitted elsewhere, and tells its format. No model library is imported."""

import hashlib
import re
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from pathlib import Path

from fairness_lib.errors import InputError
from fairness_lib.limits import MAX_MODEL_BYTES
from fairness_lib.models.fitted import mlflow_models
from fairness_lib.models.fitted.pickles import SAVING, refuse_pickle
from fairness_lib.text import without_secrets

_STARTS = {
    "LightGBM": rb"(\xef\xbb\xbf)?tree\r?\n",
    # JSON, or its binary form.
    "XGBoost": rb'\s*\{\s*"learner"|\{(L\0{7}|[iU])\x07learner',
    "CatBoost": rb'CBM1|\s*\{\s*"(ctr_data|features_info|model_info)"',
    # A protocol buffer that opens with the version of the format.
    "ONNX": rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a]",
}
# What the libraries write for people to read, and cannot load again.
_DUMPS = {"LightGBM": rb'\s*\{\s*"name":\s*"tree"', "XGBoost": rb'booster\[0\]|\s*\[\s*\{\s*"nodeid"|binf'}
_SCORECARDS = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class ModelFile:
    """A model's bytes. `source` is as the policy has it, and `format` is a name for people."""

    source: str
    format: str
    content: bytes = field(repr=False)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def fetch(source: str, folder: Path, tracking_uri: str | None) -> ModelFile:
    """Return the model at a path relative to `folder`, or at an MLflow URI. A pickle is refused."""
    shown = without_secrets(source)
    try:
        if not source.startswith(mlflow_models.SCHEMES):
            return _read(shown, _local(source, folder))
        with tempfile.TemporaryDirectory() as scratch:
            return _read(shown, mlflow_models.download(source, tracking_uri, Path(scratch)))
    except InputError as error:
        raise InputError(f"model.fitted: {shown}: {error}", keys=error.keys) from error.__cause__
    except OSError as error:
        raise InputError(f"model.fitted: {shown}: cannot be read: {error.strerror or error}") from None


def _local(source: str, folder: Path) -> Path:
    if "://" in (source := source.removeprefix("file://")):
        raise InputError("name a local file, or an MLflow URI that starts with models:/ or runs:/.")
    if not (path := folder / Path(source).expanduser()).exists():
        raise InputError(f"there is no such file in {folder}. A policy's paths are relative to it.")
    return path.parent if path.name == mlflow_models.MANIFEST else path


def _read(source: str, path: Path) -> ModelFile:
    if of_mlflow := path.is_dir():
        path = mlflow_models.model_file(path)
    if not path.is_file():
        raise InputError(f"{path.name} is not a file.")
    _require_small(path.stat().st_size)
    content = path.read_bytes()
    format = _format_of(content, path.suffix.lower())
    if of_mlflow and format == "ONNX":
        _require_small(sum(each.stat().st_size for each in path.parent.iterdir()))
        content = mlflow_models.whole_graph(path)
    return ModelFile(source, format, content)


def _require_small(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise InputError(f"the model has {size / 2**20:,.0f} MiB, and the limit is {MAX_MODEL_BYTES >> 20}.")


def _format_of(content: bytes, ending: str) -> str:
    if not content.strip():
        raise InputError("the file is empty.")
    for format, start in _STARTS.items():
        if re.match(start, content):
            return format
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(BytesIO(content)) as archive:
        if "schema.json" in archive.namelist():
            _require_small(sum(member.file_size for member in archive.infolist()))
            return "skops"
    refuse_pickle(content, ending)
    for format, start in _DUMPS.items():
        if re.match(start, content):
            raise InputError(
                f"{format} cannot load a dump or an old binary file. Save it with:\n{SAVING[format]}"
            )
    if content.startswith(b"version https://git-lfs"):
        raise InputError("this is a pointer of Git LFS, and not the model. Run: git lfs pull")
    if ending in _SCORECARDS:
        return "scorecard"
    raise InputError(
        "this is no model that fairgate reads, or it is damaged. The formats are LightGBM's, XGBoost's "
        "and CatBoost's own, ONNX, skops, and a scorecard in CSV."
    )
