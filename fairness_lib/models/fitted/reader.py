"""What the reader of each format provides, and what they share."""

import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from fairness_lib.data.features import Feature, ModelInput, Schema
from fairness_lib.errors import InputError, listing
from fairness_lib.models.scorers.native import Native
from fairness_lib.text import match_key


class Reader(ABC):
    """An opened model. Making one raises an InputError if the model cannot be scored faithfully."""

    inputs: Sequence[ModelInput]
    # Whether the inputs' names are those of columns, and not made up by the library.
    named: bool = True
    classes: Sequence[object] | None = None
    # By position, the values of the inputs that a booster was given as pandas' categories.
    levels: Mapping[int, list[Any]] = MappingProxyType({})
    notes: Sequence[str] = ()

    @abstractmethod
    def native(self, schema: Schema) -> Native:
        """Return the model as a scorer of matrices in this schema, whose features are the inputs."""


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


def saved(model: Any, ending: str) -> bytes:
    """Return what a model's own `save_model` writes to a file with this ending."""
    with tempfile.TemporaryDirectory() as scratch:
        model.save_model(str(path := Path(scratch, f"model.{ending}")))
        return path.read_bytes()


def several_scores(count: int) -> InputError:
    return InputError(
        f"the model gives {count} scores for a row, one for each class or target, and a decision needs one. "
        "Fit it with a binary objective, or on one number."
    )
