"""LightGBM's, XGBoost's and CatBoost's models, scored by those libraries from their own formats."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.scorers.library import FEW_ROWS, LoadsOnUse, Texts, by_feature, library, spelled
from fairness_lib.models.scorers.native import Native
from fairness_lib.models.scorers.portable import Columns

# How the sum of the trees becomes the output. Under any other link, the trees' parts do not add up to it.
Link = Literal["logistic", "identity", "other"]


@dataclass(frozen=True)
class Booster(LoadsOnUse, Native):
    """A boosted model in its library's format. `columns` turns our codes into the numbers that it reads."""

    content: bytes
    columns: Columns | Design
    link: Link

    @abstractmethod
    def _predict(self, values: Array) -> Array: ...

    @abstractmethod
    def _shapley_values(self, values: Array) -> Array | None:
        """Return the library's TreeSHAP values, whose last column is the bias."""

    @property
    def gives_chances(self) -> bool:
        return self.link == "logistic"

    def output(self, matrix: Array) -> Array:
        return self._predict(self.columns.apply(matrix)) if len(matrix) else np.empty(0)

    def attributions(self, matrix: Array) -> Array | None:
        if not len(matrix):
            return np.empty(matrix.shape)
        if self.link == "other" or (parts := self._shapley_values(self.columns.apply(matrix))) is None:
            return None
        return by_feature(parts[:, :-1], self.columns, matrix.shape[1])


def lightgbm_text(content: bytes) -> str:
    """Return a LightGBM file as its library can safely read it.

    The library finds trees by their sizes in bytes, and ends the process if other line ends have moved them.
    """
    return re.sub(r"(?m)^tree_sizes=.*\n", "", content.decode("utf-8-sig").replace("\r\n", "\n"), count=1)


@dataclass(frozen=True)
class LightGBM(Booster):
    """`scale` turns the sum of the trees into the margin. It is None for trees with linear leaves."""

    kind = "lightgbm"
    suffix = "txt"
    scale: float | None

    @cached_property
    def _model(self) -> Any:
        return library("lightgbm").Booster(model_str=lightgbm_text(self.content))

    def _predict(self, values: Array, **options: object) -> Array:
        return self._model.predict(values, num_threads=int(len(values) < FEW_ROWS), verbose=-1, **options)

    def _shapley_values(self, values: Array) -> Array | None:
        return None if self.scale is None else self.scale * self._predict(values, pred_contrib=True)


def load_xgboost(content: bytes) -> Any:
    return library("xgboost").Booster(model_file=bytearray(content))


@dataclass(frozen=True)
class XGBoost(Booster):
    """`rounds` is the number of boosting rounds that count, or 0 for all.

    The library predicts `in_place` or through a DMatrix, and for some boosters the last digits differ.
    """

    kind = "xgboost"
    suffix = "model"
    rounds: int
    in_place: bool

    @cached_property
    def _model(self) -> Any:
        return load_xgboost(self.content)

    def _predict(self, values: Array) -> Array:
        if not self.in_place:
            return self._through_matrix(values)
        return self._model.inplace_predict(values, iteration_range=(0, self.rounds), validate_features=False)

    def _shapley_values(self, values: Array) -> Array:
        return self._through_matrix(values, pred_contribs=True)

    def _through_matrix(self, values: Array, **options: object) -> Array:
        rows = library("xgboost").DMatrix(values, feature_types=self._model.feature_types)
        return self._model.predict(rows, iteration_range=(0, self.rounds), validate_features=False, **options)


def load_catboost(content: bytes) -> Any:
    return library("catboost").CatBoost().load_model(blob=content)


def catboost_pool(values: Array, texts: Texts, **more: object) -> Any:
    """Return rows as CatBoost reads them, with each category as its text."""
    coded = [position for position, own in enumerate(texts) if own is not None]
    cells = values.astype(object) if coded else values
    for position in coded:
        cells[:, position] = spelled(values[:, position], texts[position] or ())
    return library("catboost").Pool(cells, cat_features=coded, thread_count=1, **more)


@dataclass(frozen=True)
class CatBoost(Booster):
    """`texts` spells each column's categories, then an unseen and a missing value. A number has None."""

    kind = "catboost"
    suffix = "cbm"
    texts: Texts
    prediction_type: str

    @cached_property
    def _model(self) -> Any:
        return load_catboost(self.content)

    def _predict(self, values: Array) -> Array:
        threads = 1 if len(values) < FEW_ROWS else -1
        found = self._model.predict(self._pool(values), self.prediction_type, thread_count=threads)
        return found[:, 1] if self.gives_chances else found

    def _shapley_values(self, values: Array) -> Array:
        return self._model.get_feature_importance(self._pool(values), type="ShapValues")

    def _pool(self, values: Array) -> Any:
        return catboost_pool(values, self.texts)
