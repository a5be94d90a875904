"""Fits XGBoost's and CatBoost's estimators, and keeps them in those libraries' own formats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError, listing
from fairness_lib.models.fitted.catboost_file import catboost_scorer
from fairness_lib.models.fitted.reader import saved
from fairness_lib.models.fitted.xgboost_file import xgboost_scorer
from fairness_lib.models.scorers.boosters import CatBoost, XGBoost, catboost_pool, load_xgboost
from fairness_lib.models.scorers.library import UNSEEN, Texts, recoding
from fairness_lib.models.scorers.skops_estimator import Stored
from fairness_lib.models.training.estimator_parts import library_of, parts_of

# These differ from one fit to the next, and would give the same model another hash.
_UNSTEADY = ("model_guid", "train_finish_time", "training")


def require_plain(estimator: Any) -> None:
    """Raise an InputError for a way of using XGBoost or CatBoost that could not be stored faithfully."""
    for part in parts_of(estimator):
        if library_of(part) == "catboost" and part is not estimator:
            raise InputError(
                "model.estimator: CatBoost cannot be stored inside a pipeline or a search. "
                "Name it by itself: it takes categories and missing values as they are."
            )
        if library_of(part) == "xgboost" and not np.isnan(part.missing):
            raise InputError(
                f"model.params: XGBoost's format does not keep missing = {part.missing}. "
                "List that value under data.missing."
            )


def allow_categories(estimator: Any) -> None:
    for part in parts_of(estimator):
        if library_of(part) == "xgboost":
            part.set_params(enable_categorical=True)


def stored_xgboost(estimator: Any, shell: Stored) -> XGBoost:
    """Return a fitted estimator as a scorer. As in training, a rare category is missing."""
    content = saved(estimator, "ubj")
    codes = recoding([None if own is None else range(len(own)) for own in shell.categories])
    return xgboost_scorer(content, load_xgboost(content), shell.design or codes)


def fit_catboost(
    estimator: Any, shell: Stored, matrix: Array, labels: Array, weights: Mapping[str, Array], seed: int
) -> CatBoost:
    """Fit quietly, with no files. A rare category and a missing one are each a category of their own."""
    params = estimator.get_params()
    coded = [at for at, own in enumerate(shell.categories) if own is not None]
    allowed = {*coded, *(shell.names[at] for at in coded)}
    if others := [each for each in params.pop("cat_features", None) or () if each not in allowed]:
        raise InputError(
            f"model.params: cat_features has {listing(others)}. List those under data.categorical."
        )
    if not params.keys() & {"random_seed", "random_state"}:
        params["random_seed"] = seed
    if not params.keys() & {"verbose", "silent", "logging_level"}:
        params["logging_level"] = "Silent"
    model = type(estimator)(**params | {"allow_writing_files": False})
    columns = shell.design or recoding([None] * len(shell.names))
    texts: Texts = [None] * len(columns.source)
    if shell.design is None:
        texts = [None if own is None else [*own, UNSEEN, "nan"] for own in shell.categories]
    names = None if shell.design else shell.names
    weight = weights.get("sample_weight")
    model.fit(catboost_pool(columns.apply(matrix), texts, label=labels, weight=weight, feature_names=names))
    for key in set(_UNSTEADY) & set(metadata := model.get_metadata()):
        del metadata[key]
    return catboost_scorer(saved(model, "cbm"), model, columns, texts)
