"""What the formats share: a scorer that runs the model's own library, and a reader of its file."""

import importlib
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import Feature, ModelInput, Schema
from fairness_lib.errors import InputError, Unsupported, listing, needing
from fairness_lib.models.encodings import Columns, Design
from fairness_lib.models.scorer import Scorer, logit
from fairness_lib.text import match_key

# Below this many rows, starting threads costs more than it saves.
FEW_ROWS = 256
# What a model that reads text is given for an unseen category. No model was trained on it.
UNSEEN = "(unseen by fairgate)"
# By package, the line of code that saves `model` in a format that holds no code.
SAVING = {
    "lightgbm": '  getattr(model, "booster_", model).save_model("champion.txt")',
    "xgboost": '  model.save_model("champion.json")',
    "catboost": '  model.save_model("champion.cbm")',
    "sklearn": '  import skops.io; skops.io.dump(model, "champion.skops")',
    "optbinning": '  model.table(style="detailed").to_csv("champion.csv")',
    "torch": '  torch.onnx.export(model, (rows,), "champion.onnx", external_data=False)',
}
# The way out for any model that cannot be read.
OTHERWISE = "Or call it from a function of your own, and name that in model.function."
CHANCES = "model.predict_proba(X)[:, 1]"
# For each column, how its categories are spelled, or None if it holds numbers.
Texts = list[list[str] | None]
# How the sum of the trees becomes the output. Under any other link, the trees' parts do not add up to it.
LinkFunction = Literal["logistic", "identity", "other"]


class Native(Scorer):
    """A model in its library's own format. Its margin rises with its output, whatever that means."""

    @abstractmethod
    def output(self, matrix: Array) -> Array:
        """Return what the library gives for each row, at the library's own precision.

        For a classifier that is the chance of its second class.
        """

    @property
    @abstractmethod
    def gives_chances(self) -> bool:
        """Whether the output is a chance, and not points or a predicted number."""

    def margin(self, matrix: Array, groups: Array) -> Array:
        return self.margin_of(self.output(matrix))

    def margin_of(self, output: Array) -> Array:
        """Return the margins for these outputs."""
        return logit(output.astype(float)) if self.gives_chances else output.astype(float)


class External(Scorer):
    """A model fitted elsewhere. A straight line turns its margin into the favourable label's log-odds."""

    model: Native
    slope: float
    intercept: float

    def margin(self, matrix: Array, groups: Array) -> Array:
        return self.margin_of(self.model.output(matrix))

    def margin_of(self, output: Array) -> Array:
        """Return the margins for these outputs of the model."""
        return self.intercept + self.slope * self.model.margin_of(output)

    def attributions(self, matrix: Array) -> Array | None:
        parts = self.model.attributions(matrix)
        return None if parts is None else self.slope * parts


class Answer(Native):
    """The team's function, as it is stored: it reads the answer from the last column, and holds no code."""

    chances: bool

    @property
    def gives_chances(self) -> bool:
        return self.chances

    def output(self, matrix: Array) -> Array:
        return matrix[:, -1]


class Booster(Native):
    """A boosted model in its library's format. `columns` turns our codes into the numbers that it reads."""

    content: bytes
    columns: Columns | Design
    link: LinkFunction

    @abstractmethod
    def _predict(self, values: Array) -> Array: ...

    @abstractmethod
    def _shapley_values(self, values: Array) -> Array | None:
        """Return the library's TreeSHAP values, whose last column is the bias."""

    @property
    def gives_chances(self) -> bool:
        return self.link == "logistic"

    def output(self, matrix: Array) -> Array:
        if not len(matrix):
            return np.empty(0)
        return self._predict(self.columns.apply(matrix)).reshape(len(matrix), -1)[:, -1]

    def attributions(self, matrix: Array) -> Array | None:
        if not len(matrix):
            return np.empty(matrix.shape)
        if self.link == "other" or (parts := self._shapley_values(self.columns.apply(matrix))) is None:
            return None
        # Under a softmax each class has its own trees, and the margin is their difference.
        *first, last = parts.reshape(len(matrix), -1, len(self.columns.source) + 1).swapaxes(0, 1)
        parts, by_feature = last - sum(first), np.zeros(matrix.shape)
        np.add.at(by_feature.T, self.columns.source, parts[:, :-1].T)
        return by_feature


class ModelReader(ABC):
    """An opened model file. Making one raises an InputError if the model cannot be scored faithfully."""

    inputs: Sequence[ModelInput]
    # Whether the inputs' names are those of columns, and not made up by the library.
    named: bool = True
    classes: Sequence[object] | None = None
    # By position, the values of the inputs that a booster was given as pandas' categories.
    levels: Mapping[int, list[Any]] = MappingProxyType({})
    notes: Sequence[str] = ()
    # The code by which its owners get the same output from `model`, for their features `X`.
    scoring: str = "model.predict(X)"

    @abstractmethod
    def native(self, schema: Schema) -> Native:
        """Return the model as a scorer of matrices in this schema, whose features are the inputs."""


def library(package: str) -> Any:
    """Import an optional package, or raise an error that says how to get it."""
    with needing("this model", Unsupported):
        return importlib.import_module(package)


def saved(model: Any, ending: str) -> bytes:
    """Return what a model's own `save_model` writes to a file with this ending."""
    with tempfile.TemporaryDirectory() as scratch:
        model.save_model(str(path := Path(scratch, f"model.{ending}")))
        return path.read_bytes()


def are_names(names: Sequence[str], prefix: str = "") -> bool:
    """Return whether these are names of columns, and not their positions, bare or after `prefix`."""
    return any(name.removeprefix(prefix) not in ("", str(at)) for at, name in enumerate(names))


def category(name: str, values: Iterable[object]) -> ModelInput:
    """Return an input with these categories, which must differ in more than case and spacing."""
    texts = tuple(map(str, values))
    keys = Counter(map(match_key, texts))
    if twins := [text for text in texts if keys[match_key(text)] > 1]:
        raise InputError(
            f"in {name!r}, the model tells apart {listing(twins, 4)}, which fairgate reads as one value. "
            "Spell them in one way, and fit it again."
        )
    return ModelInput(name, "category", texts)


def positions_in(listed: Sequence[str], feature: Feature) -> list[float]:
    """Return the position in the model's list of each of a feature's categories, or NaN if it has none."""
    own = Feature(feature.name, "category", tuple(listed))
    return [code if (code := own.code_of(text)) < len(listed) else np.nan for text in feature.categories]


def spellings(listed: Sequence[str], feature: Feature) -> list[str]:
    """Return a feature's categories, spelled as in the model's list where that has them."""
    positions = zip(positions_in(listed, feature), feature.categories, strict=True)
    return [text if np.isnan(position) else listed[int(position)] for position, text in positions]


def as_codes(feature: Feature) -> list[float]:
    """Return the categories of a feature that the model knows by numbers."""
    try:
        return [float(match_key(text)) for text in feature.categories]
    except ValueError:
        raise InputError(
            f"the model knows {feature.name!r} by numbers, and the data has {listing(feature.categories)}. "
            "Give the data the codes that the model was fitted on."
        ) from None


def spelled(codes: Array, texts: Sequence[object]) -> Array:
    """Return each code's entry in `texts`, whose last two are for an unseen and a missing value."""
    return np.array(texts, object)[np.fmin(codes, len(texts) - 1).astype(np.intp)]


def several_scores(count: int) -> InputError:
    return InputError(
        f"the model gives {count} scores for a row, one for each class or target, and a decision needs one. "
        f"Fit it with a binary objective, or on one number. {OTHERWISE}"
    )


def cannot_score(cause: object, names: Sequence[str], matrix: Array) -> InputError:
    """Return the error for rows that a model gives no score. Missing values are the usual reason."""
    blank = [names[int(at)] for at in np.flatnonzero(np.isnan(matrix).any(axis=0))]
    where = f" Values are missing in {listing(blank)}." if blank else ""
    return InputError(
        f"the model cannot score these rows: {str(cause).strip().splitlines()[0][:300].rstrip('.')}.{where} "
        "Correct the rows, or save the model with steps that take missing values and unknown categories."
    )
