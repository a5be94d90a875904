"""CatBoost's binary and JSON formats."""

import json
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.errors import InputError, listing
from fairness_lib.models.encodings import Columns, Design, recoding
from fairness_lib.models.formats.native import (
    CHANCES,
    FEW_ROWS,
    UNSEEN,
    Booster,
    ModelReader,
    Texts,
    are_names,
    library,
    saved,
    several_scores,
    spelled,
)
from fairness_lib.text import match_key

# CatBoost refuses a missing category, so people fill in one of these before they train.
_FILLERS = ("nan", "None", "", "<NA>", "NA", "N/A", "NaN", "null", "missing", "Missing", "MISSING", "?")
_TRUTHS = {"1": ("True", "1", "true", "TRUE"), "0": ("False", "0", "false", "FALSE")}
_SETTINGS, _TEXTS_AT_ONCE = 8, 500


class CatBoost(Booster):
    """`texts` spells each column's categories, then an unseen and a missing value. A number has None."""

    suffix = "cbm"
    texts: Texts
    prediction_type: str

    @cached_property
    def _model(self) -> Any:
        return _load(self.content)

    def _predict(self, values: Array) -> Array:
        rows, threads = catboost_pool(values, self.texts), 1 if len(values) < FEW_ROWS else -1
        return self._model.predict(rows, self.prediction_type, thread_count=threads)

    def _shapley_values(self, values: Array) -> Array:
        return self._model.get_feature_importance(catboost_pool(values, self.texts), type="ShapValues")


class CatBoostFile(ModelReader):
    """The file holds hashes of its categories and not their names, so those come from the data."""

    def __init__(self, content: bytes) -> None:
        self._content = content if content.startswith(b"CBM1") else _from_json(content)
        self._model = model = _load(self._content)
        names = model.feature_names_
        if free := [*model.get_text_feature_indices(), *model.get_embedding_feature_indices()]:
            raise InputError(
                f"the model reads {listing(names[at] for at in free)} as free text or embeddings, and "
                "fairgate gives it only numbers and categories. Fit it without them."
            )
        coded = model.get_cat_feature_indices()
        self.named = are_names(names)
        self.inputs = [ModelInput(n, "category" if at in coded else "number") for at, n in enumerate(names)]
        self.classes = list(model.classes_) or None
        if self._scorer([[UNSEEN] if at in coded else None for at in range(len(names))]).gives_chances:
            self.scoring = CHANCES
        if coded:
            self.notes = [
                "CatBoost's file does not name its categories. One that the audited data does not hold will "
                "be scored as one that the model has never seen."
            ]

    def native(self, schema: Schema) -> CatBoost:
        plain = [[*each.categories, UNSEEN] if each.kind == "category" else None for each in schema.features]
        return self._scorer([own and self._texts(at, plain) for at, own in enumerate(plain)])

    def _scorer(self, texts: Texts) -> CatBoost:
        return catboost_scorer(self._content, self._model, recoding([None] * len(texts)), texts)

    def _texts(self, position: int, plain: Texts) -> list[str]:
        """Return the spelling that the model knows of each category, then of an unseen and a missing one."""
        categories = (plain[position] or [])[:-1]
        taken = set(map(match_key, categories))
        options = [*map(_ways_to_spell, categories), [UNSEEN]]
        options.append([UNSEEN, *(text for text in _FILLERS if match_key(text) not in taken)])
        tried, known = list(dict.fromkeys(text for own in options for text in own)), set[str]()
        for start in range(0, len(tried), _TEXTS_AT_ONCE):
            known |= self._known(position, tried[start : start + _TEXTS_AT_ONCE], plain)
        return [next((text for text in own if text in known), own[0]) for own in options]

    def _known(self, position: int, texts: Sequence[str], plain: Texts) -> set[str]:
        """Return the texts that lead to other leaves than an unseen one does.

        Each is tried beside several values of the other categories, since a split may read two together.
        """
        tried = [UNSEEN, *texts]
        beside = np.arange(float(_SETTINGS))[:, None] % [len(own) if own else 1 for own in plain]
        rows = np.tile(beside, (len(tried), 1))
        rows[:, position] = np.repeat(range(len(tried)), _SETTINGS)
        spelling = [tried if at == position else own for at, own in enumerate(plain)]
        leaves = self._model.calc_leaf_indexes(catboost_pool(rows, spelling)).reshape(len(tried), -1)
        return {text for text, own in zip(tried, leaves, strict=True) if (own != leaves[0]).any()}


def catboost_scorer(content: bytes, model: Any, columns: Columns | Design, texts: Texts) -> CatBoost:
    """Return the scorer of a saved model, which predicts as CatBoostClassifier or CatBoostRegressor does."""
    row = catboost_pool(np.zeros((1, len(texts))), texts)
    params = json.loads(dict(model.get_metadata()).get("params", "{}"))
    loss = params.get("loss_function", {}).get("type", "")
    if (scores := model.predict(row, "RawFormulaVal").size) > (2 if loss == "MultiClass" else 1):
        raise several_scores(scores)
    if len(model.classes_) or loss.startswith(("Logloss", "CrossEntropy")):
        return CatBoost(content, columns, "logistic", texts, "Probability")
    if loss.startswith(("Poisson", "Tweedie")):
        return CatBoost(content, columns, "other", texts, "Exponent")
    return CatBoost(content, columns, "identity", texts, "RawFormulaVal")


def catboost_pool(values: Array, texts: Texts, **more: object) -> Any:
    """Return rows as CatBoost reads them, with each category as its text."""
    coded = [position for position, own in enumerate(texts) if own is not None]
    cells = values.astype(object) if coded else values
    for position in coded:
        cells[:, position] = spelled(values[:, position], texts[position] or ())
    return library("catboost").Pool(cells, cat_features=coded, thread_count=1, **more)


def _load(content: bytes) -> Any:
    return library("catboost").CatBoost().load_model(blob=content)


def _ways_to_spell(text: str) -> list[str]:
    """Return a category's text, and the likely others that training's own reader made of it."""
    decimal = [str(int(text)), f"{int(text)}.0"] if text.removeprefix("-").isdecimal() else []
    cases = [text.lower(), text.upper(), text.title(), text.capitalize()]
    return [text, *_TRUTHS.get(match_key(text), ()), *decimal, *cases, f" {text}", f"{text} "]


def _from_json(content: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "model.json")).write_bytes(content)
        return saved(library("catboost").CatBoost().load_model(str(path), format="json"), "cbm")
