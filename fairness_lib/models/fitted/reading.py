"""Turns the file of a model fitted elsewhere into its inputs, and into a scorer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.errors import InputError, Refusal, listing
from fairness_lib.models.fitted.catboost_file import CatBoostFile
from fairness_lib.models.fitted.lightgbm_file import LightGBMFile
from fairness_lib.models.fitted.onnx_file import OnnxFile
from fairness_lib.models.fitted.reader import Reader
from fairness_lib.models.fitted.scorecard_file import ScorecardFile
from fairness_lib.models.fitted.skops_file import open_skops
from fairness_lib.models.fitted.source import ModelFile
from fairness_lib.models.fitted.xgboost_file import XGBoostFile
from fairness_lib.models.scorers.native import Native
from fairness_lib.text import count, match_key

_READERS: dict[str, Callable[[bytes], Reader]] = {
    "LightGBM": LightGBMFile,
    "XGBoost": XGBoostFile,
    "CatBoost": CatBoostFile,
    "ONNX": OnnxFile,
    "skops": open_skops,
    "scorecard": ScorecardFile,
}


def inputs_of(file: ModelFile, listed: Sequence[str] | None) -> tuple[ModelInput, ...]:
    """Return the model's inputs, in its own order. Where the file names none, `listed` must."""
    with _opened(file) as reader:
        inputs = tuple(reader.inputs)
        if not reader.named:
            if len(listed or ()) != len(inputs):
                raise InputError(
                    f"the model reads {count(len(inputs), 'feature')} by position, and data.features lists "
                    f"{len(listed or ()) or 'none'}. List them there, in the order that it was fitted on.",
                    keys=("features",),
                )
            inputs = tuple(replace(each, name=name) for each, name in zip(inputs, listed or (), strict=True))
        keys = Counter(match_key(each.name) for each in inputs)
        if twins := [each.name for each in inputs if keys[match_key(each.name)] > 1]:
            raise InputError(f"its features {listing(twins)} would be read from one column. Rename one.")
        return inputs


def native_of(file: ModelFile, schema: Schema) -> Native:
    """Return the model as a scorer of matrices in `schema`, whose features are its inputs in order."""
    with _opened(file) as reader:
        for own, feature in zip(reader.inputs, schema.features, strict=True):
            if own.kind and (own.kind == "category") != (feature.kind == "category"):
                raise InputError(
                    f"the model reads {feature.name!r} as a {own.kind}, and the data has it as a "
                    f"{feature.kind}. Give it the column as it was when the model was fitted.",
                    keys=("categorical",),
                )
        return reader.native(schema)


def classes_of(file: ModelFile) -> tuple[str, ...] | None:
    """Return a classifier's two labels, where the file has them. Its output is the second one's chance."""
    with _opened(file) as reader:
        return None if reader.classes is None else tuple(map(str, reader.classes))


def notes_of(file: ModelFile) -> list[str]:
    """Return what a reviewer should know about how the file was read."""
    with _opened(file) as reader:
        return list(reader.notes)


@contextmanager
def _opened(file: ModelFile) -> Iterator[Reader]:
    """Open a model, and put its source before any complaint about it."""
    try:
        yield _open(file)
    except (InputError, Refusal) as error:
        raise InputError(f"model.fitted: {file.source}: {error}", keys=error.keys) from None


def _open(file: ModelFile) -> Reader:
    try:
        return _READERS[file.format](file.content)
    except (InputError, Refusal):
        raise
    except Exception as error:  # Each library has its own family of errors.
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"cannot be read as {file.format}; is it damaged or incomplete? ({cause})") from None
