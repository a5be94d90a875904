"""Reads a scikit-learn estimator that was saved with skops."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.errors import InputError, listing
from fairness_lib.models.fitted.lightgbm_file import LightGBMFile
from fairness_lib.models.fitted.pickles import SAVING
from fairness_lib.models.fitted.reader import (
    Reader,
    as_codes,
    category,
    positions_in,
    saved,
    several_scores,
    spellings,
)
from fairness_lib.models.fitted.xgboost_file import XGBoostFile
from fairness_lib.models.scorers.foreign import Estimator
from fairness_lib.models.scorers.library import UNSEEN, Texts, recoding
from fairness_lib.models.scorers.skops_estimator import (
    KEEP_ROWS,
    classes_in,
    load_archive,
    untrusted_types,
    with_present_names,
)

_METHODS = ("predict_proba", "decision_function", "predict")
_UNSEEN_CODE = -(2.0**31)


def open_skops(content: bytes) -> Reader:
    """Open an archive. A booster that is alone in it is read in its own format, which outlives versions."""
    if keeping := sorted(name for name in classes_in(content) if name.startswith(KEEP_ROWS)):
        raise InputError(f"{keeping[0]} keeps training rows, and a bundle holds none. Use another estimator.")
    if untrusted := untrusted_types(with_present_names(content)):
        remedy = "Use scikit-learn's own classes, or export it to ONNX. Of a search, save best_estimator_."
        if any(name.startswith("catboost.") for name in untrusted):
            remedy = f"Save a CatBoost model by itself, with:\n{SAVING['CatBoost']}"
        raise InputError(f"the model holds the untrusted types {listing(untrusted)}. {remedy}")
    estimator = load_archive(content)
    if (reader := _booster_in(estimator)) is None:
        return SkopsFile(content, estimator)
    reader.classes = getattr(estimator, "classes_", None)
    return reader


def _booster_in(estimator: Any) -> Reader | None:
    package = type(estimator).__module__.partition(".")[0]
    if package == "lightgbm":
        return LightGBMFile(getattr(estimator, "booster_", estimator).model_to_string().encode())
    if package == "xgboost" and np.isnan(getattr(estimator, "missing", np.nan)):
        return XGBoostFile(saved(estimator, "ubj"))
    return None


@dataclass(frozen=True)
class _Listed:
    """The values of a column that an encoder lists, or a booster."""

    values: list[Any]
    by_booster: bool = False

    def input(self, name: str) -> ModelInput:
        """Return the input. An encoder takes numbers as they are, so the data may say what those are."""
        own = [value for value in self.values if self.by_booster or isinstance(value, str)]
        return category(name, own) if own else ModelInput(name)


class SkopsFile(Reader):
    def __init__(self, content: bytes, estimator: Any) -> None:
        methods = [method for method in _METHODS if hasattr(estimator, method)]
        if not methods or not hasattr(estimator, "n_features_in_"):
            raise InputError(f"it holds a {type(estimator).__name__}, which is not a fitted model.")
        self.classes = getattr(estimator, "classes_", None)
        if self.classes is not None and len(self.classes) != 2:
            raise several_scores(len(self.classes))
        if self.classes is not None and methods[0] == "predict":
            raise InputError("the model gives labels and no scores. Save one that has predict_proba.")
        self._content, self._method = content, methods[0]
        self.named = hasattr(estimator, "feature_names_in_")
        unnamed = [f"x{at}" for at in range(estimator.n_features_in_)]
        names = list(map(str, getattr(estimator, "feature_names_in_", unnamed)))
        # The first step that lists a column's values is the one that reads them as the data has them.
        found = dict(reversed(list(_categories_in(estimator, names))))
        self._listed = [found.get(name, _Listed([])) for name in names]
        self.inputs = [own.input(name) for name, own in zip(names, self._listed, strict=True)]

    def native(self, schema: Schema) -> Estimator:
        tables: list[list[float] | None] = [None] * len(self.inputs)
        texts: Texts = [None] * len(self.inputs)
        for at, (own, feature) in enumerate(zip(self.inputs, schema.features, strict=True)):
            if feature.kind != "category":
                continue
            if self._listed[at].by_booster:
                tables[at] = positions_in(own.categories, feature)
            elif self._listed[at].values and not own.categories:
                # An encoder knows by numbers what the policy lists as categorical.
                tables[at] = [*as_codes(feature), _UNSEEN_CODE]
            else:
                texts[at] = [*spellings(own.categories, feature), UNSEEN]
        return Estimator(
            self._content,
            self._method,
            names=[own.name for own in self.inputs] if self.named else schema.names,
            framed=self.named,
            columns=recoding(tables),
            texts=texts,
            with_none=[at for at, own in enumerate(self._listed) if None in own.values],
            levels=[own.values if own.by_booster else None for own in self._listed],
        )


def _categories_in(step: Any, names: Sequence[str]) -> Iterator[tuple[str, _Listed]]:
    """Yield the columns whose values a fitted step lists, with those values. It reads the columns `names`."""
    if hasattr(step, "categories_"):
        yield from zip(names, (_Listed(values.tolist()) for values in step.categories_), strict=False)
    elif hasattr(step, "steps"):
        for _, each in step.steps:
            yield from _categories_in(each, names)
            if each not in (None, "passthrough"):
                names = _names_after(each, names)
    elif hasattr(step, "transformers_"):
        for name, each, _ in step.transformers_:
            positions = step._transformer_to_input_indices.get(name, ()) if names else ()
            yield from _categories_in(each, [names[at] for at in positions])
    elif len(names) == getattr(step, "n_features_in_", None) and (booster := _booster_in(step)):
        yield from ((names[at], _Listed(values, by_booster=True)) for at, values in booster.levels.items())
    else:
        for each in _inner(step):
            yield from _categories_in(each, names)


def _names_after(step: Any, names: Sequence[str]) -> list[str]:
    """Return the names of the columns that a step gives, or none if it does not tell."""
    with suppress(AttributeError, ValueError):
        given = step.get_feature_names_out(names if len(names) == step.n_features_in_ else None)
        return [name if name in names else name.partition("__")[2] for name in given]
    return []


def _inner(step: Any) -> list[Any]:
    """Return the fitted parts of a step that read the same columns as it does."""
    if hasattr(step, "calibrated_classifiers_"):
        return [each.estimator for each in step.calibrated_classifiers_]
    if hasattr(step, "named_estimators_"):
        return list(step.estimators_)
    return [getattr(step, name) for name in ("_preprocessor", "estimator_") if hasattr(step, name)]
