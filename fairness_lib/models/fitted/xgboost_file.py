"""Reads XGBoost's JSON and UBJSON formats."""

import json
from typing import Any

from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.errors import InputError
from fairness_lib.models.fitted.reader import Reader, are_names, category, positions_in, several_scores
from fairness_lib.models.scorers.boosters import Link, XGBoost, load_xgboost
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.scorers.library import recoding
from fairness_lib.models.scorers.portable import Columns

_LOGISTIC = ("binary:logistic", "reg:logistic")
_BENT = ("binary:hinge", "count:", "reg:gamma", "reg:tweedie", "survival:")


def xgboost_scorer(content: bytes, booster: Any, columns: Columns | Design) -> XGBoost:
    """Return the scorer of a saved model. `booster` is that model, loaded."""
    learner = json.loads(booster.save_config())["learner"]
    if (scores := max(int(learner["learner_model_param"][key]) for key in ("num_class", "num_target"))) > 1:
        raise several_scores(scores)
    objective, grower = learner["objective"]["name"], learner["gradient_booster"]["name"]
    link: Link = "logistic" if objective in _LOGISTIC else "identity"
    # After early stopping, XGBClassifier predicts with the best round, and a Booster with the last.
    wrapped = bool(booster.attr("scikit_learn")) and grower != "gblinear"
    rounds = int(best) + 1 if wrapped and (best := booster.attr("best_iteration")) else 0
    in_place = wrapped or grower == "gbtree"
    return XGBoost(content, columns, "other" if objective.startswith(_BENT) else link, rounds, in_place)


class XGBoostFile(Reader):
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
        rounds = xgboost_scorer(content, booster, recoding([])).rounds
        if (best := booster.attr("best_iteration")) and int(best) + 1 < (
            last := booster.num_boosted_rounds()
        ):
            saver = "XGBoost's scikit-learn interface" if rounds else "Booster.predict"
            self.notes = [
                f"The model stopped early, and its best round was {int(best) + 1}. "
                f"It is scored with {rounds or last} of its {last} rounds, as {saver} scores it."
            ]

    def native(self, schema: Schema) -> XGBoost:
        tables = [
            positions_in(own.categories, feature) if own.kind == "category" else None
            for own, feature in zip(self.inputs, schema.features, strict=True)
        ]
        return xgboost_scorer(self._content, self._booster, recoding(tables))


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
