"""XGBoost's JSON and UBJSON formats."""

import json
from functools import cached_property
from typing import Any

from fairness_lib.arrays import Array
from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.errors import InputError
from fairness_lib.models.encodings import Columns, Design, recoding
from fairness_lib.models.formats.native import (
    CHANCES,
    Booster,
    LinkFunction,
    ModelReader,
    are_names,
    category,
    library,
    positions_in,
    several_scores,
)

_SOFTMAX = "multi:softprob"
_LOGISTIC = ("binary:logistic", "reg:logistic", _SOFTMAX)
_BENT = ("binary:hinge", "count:", "reg:gamma", "reg:tweedie", "survival:")


class XGBoost(Booster):
    """`rounds` is the number of boosting rounds that count, or 0 for all.

    The library predicts `in_place` or through a DMatrix, and for some boosters the last digits differ.
    """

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


class XGBoostFile(ModelReader):
    """An unseen category is missing. XGBoost itself refuses one, or takes it for the next in the alphabet."""

    def __init__(self, content: bytes) -> None:
        self._content, self._booster = content, (booster := load_xgboost(content))
        names = booster.feature_names or [f"f{at}" for at in range(booster.num_features())]
        self.named = are_names(names, "f")
        self.inputs = [ModelInput(name, "number") for name in names]
        if coded := [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]:
            stored = booster.get_categories(export_to_arrow=True)
            lists = [] if stored.empty() else [values for _, values in stored.to_arrow()]
            self.levels = {at: _levels(names[at], lists[at] if lists else None) for at in coded}
            for at, values in self.levels.items():
                self.inputs[at] = category(names[at], values)
        xgboost_scorer(content, booster, recoding([]))  # Refuses a model of several scores.
        if not (wrapper := booster.attr("scikit_learn")):
            column = "[:, 1]" if _SOFTMAX in booster.save_config() else ""
            self.scoring = f"model.predict(xgboost.DMatrix(X, enable_categorical=True)){column}"
        elif "classifier" in wrapper:
            self.scoring = CHANCES

    def native(self, schema: Schema) -> XGBoost:
        tables = [
            positions_in(own.categories, feature) if own.kind == "category" else None
            for own, feature in zip(self.inputs, schema.features, strict=True)
        ]
        return xgboost_scorer(self._content, self._booster, recoding(tables))


def xgboost_scorer(content: bytes, booster: Any, columns: Columns | Design) -> XGBoost:
    """Return the scorer of a saved model. `booster` is that model, loaded."""
    learner = json.loads(booster.save_config())["learner"]
    objective, grower = learner["objective"]["name"], learner["gradient_booster"]["name"]
    scores = max(int(learner["learner_model_param"][key]) for key in ("num_class", "num_target"))
    if scores > (2 if objective == _SOFTMAX else 1):
        raise several_scores(scores)
    link: LinkFunction = "logistic" if objective in _LOGISTIC else "identity"
    # After early stopping, XGBClassifier predicts with the best round, and a Booster with the last.
    wrapped = bool(booster.attr("scikit_learn")) and grower != "gblinear"
    rounds = int(best) + 1 if wrapped and (best := booster.attr("best_iteration")) else 0
    in_place = wrapped or grower == "gbtree"
    return XGBoost(content, columns, "other" if objective.startswith(_BENT) else link, rounds, in_place)


def load_xgboost(content: bytes) -> Any:
    return library("xgboost").Booster(model_file=bytearray(content))


def _levels(name: str, values: Any) -> list[Any]:
    if values is None:
        raise InputError(
            f"the model splits on the categories of {name!r}, and the file does not name them. "
            "Fit it on a DataFrame with XGBoost 3.1 or later, which stores their names."
        )
    # XGBoost measures a name in characters and stores that many bytes, which garbles every later name.
    if str(values.type) == "string" and not all(map(bytes.isascii, values.cast("binary").to_pylist())):
        raise InputError(
            f"a category of {name!r} has letters outside ASCII, and XGBoost does not store such names whole. "
            "Fit the model with ASCII names or with numbers for them, and use the same in the data."
        )
    return values.to_pylist()
