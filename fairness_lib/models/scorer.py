"""Fitted scoring functions, and their stored form: JSON, with arrays in safetensors."""

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from fairness_lib.arrays import Array

# A forest is often certain, and certainty has no log-odds.
SUREST = 1e-4


class Part:
    """A dataclass that can be stored. The names of its kind and its fields are part of the bundle format."""

    kind: ClassVar[str]
    # The ending of the file that holds a field of bytes.
    suffix: ClassVar[str] = "bin"
    # The first format of `model.json` that has this kind.
    since: ClassVar[int] = 1

    def stored(self) -> Any:
        """Return the form that is kept, in which every estimator inside this part has been converted."""

        def kept(value: Any) -> Any:
            if isinstance(value, list):
                items = [kept(item) for item in value]
                return value if all(map(operator.is_, items, value)) else items
            return value.stored() if isinstance(value, Part) else value

        own = {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]
        changed = {name: new for name, old in own.items() if (new := kept(old)) is not old}
        return replace(self, **changed) if changed else self  # type: ignore[type-var]


class Scorer(Part, ABC):
    @abstractmethod
    def margin(self, matrix: Array, groups: Array) -> Array:
        """The log-odds of the favourable label, or the prediction itself. Few scorers read `groups`."""

    @property
    def reads_groups(self) -> bool:
        return False

    @property
    def ignored(self) -> set[int]:
        """The positions of the features that are hidden from it."""
        return set()

    def attributions(self, matrix: Array) -> Array | None:
        """Return each feature's exact part in each row's margin, or None where the library gives none.

        A row's parts add up to its margin, less a constant.
        """
        return None


@dataclass(frozen=True)
class Blend(Scorer):
    kind = "blend"
    parts: list[Scorer]
    shares: list[float]

    def margin(self, matrix: Array, groups: Array) -> Array:
        return sum(
            (
                share * part.margin(matrix, groups)
                for share, part in zip(self.shares, self.parts, strict=True)
            ),
            np.zeros(len(matrix)),
        )

    @property
    def reads_groups(self) -> bool:
        return any(part.reads_groups for part in self.parts)

    @property
    def ignored(self) -> set[int]:
        hidden = [part.ignored for share, part in zip(self.shares, self.parts, strict=True) if share]
        return set.intersection(*hidden) if hidden else set()

    def attributions(self, matrix: Array) -> Array | None:
        total = np.zeros(matrix.shape)
        for share, part in zip(self.shares, self.parts, strict=True):
            if (own := part.attributions(matrix)) is None:
                return None
            total += share * own
        return total


@dataclass(frozen=True)
class Masked(Scorer):
    """Hides some features from a scorer."""

    kind = "masked"
    inner: Scorer
    hidden: list[int]

    def margin(self, matrix: Array, groups: Array) -> Array:
        return self.inner.margin(mask(matrix, self.hidden), groups)

    @property
    def ignored(self) -> set[int]:
        return set(self.hidden) | self.inner.ignored

    def attributions(self, matrix: Array) -> Array | None:
        return self.inner.attributions(mask(matrix, self.hidden))


def mask(matrix: Array, hidden: list[int]) -> Array:
    masked = matrix.copy()
    masked[:, hidden] = 0
    return masked


def expit(margins: Array) -> Array:
    return 1 / (1 + np.exp(-np.clip(margins, -700, 700)))


def log_odds(chances: Array) -> Array:
    """Return the margins for the chances that a user's estimator gives."""
    return logit(SUREST + (1 - 2 * SUREST) * chances)


def logit(chances: Array) -> Array:
    chances = np.clip(chances, 1e-12, 1 - 1e-12)
    return np.log(chances) - np.log1p(-chances)
