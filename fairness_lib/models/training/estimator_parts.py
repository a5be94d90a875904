"""Looks inside a user's estimator, through its pipelines and its searches over parameters."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fairness_lib.data.features import Schema

_READS_FRAMES = ("CatBoost", "HistGradientBoosting", "LGBM", "XGB")
_PREPARES_COLUMNS = ("ColumnTransformer", "FunctionTransformer", "Encoder")


def library_of(estimator: Any) -> str:
    """Return the name of the package that an estimator's class comes from."""
    return type(estimator).__module__.partition(".")[0]


def parts_of(value: Any) -> Iterator[Any]:
    """Yield every estimator in this one: itself, its steps, and those that a search may choose."""
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from parts_of(each)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield value
        yield from parts_of(value.get_params(deep=False))


def settled(value: Any) -> Any:
    """Return the estimator, changed in place, with each search replaced by what it chose or would tune.

    Only that gives scores. The search's scorers, splits and distributions need then never be stored.
    """
    if isinstance(value, BaseSearchCV):
        return settled(getattr(value, "best_estimator_", value.estimator))
    if isinstance(value, TunedThresholdClassifierCV):
        return settled(getattr(value, "estimator_", value.estimator))
    if type(value) in (list, tuple):
        return type(value)(map(settled, value))
    # A calibrated classifier keeps its fitted estimators in objects of its own.
    if isinstance(value, BaseEstimator) or hasattr(value, "calibrators"):
        settled(vars(value))
    elif isinstance(value, dict):
        value.update({key: settled(each) for key, each in value.items()})
    return value


def last_step(estimator: Any) -> Any:
    """Return the part that makes the predictions."""
    estimator = _searched(estimator)
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def weight_key(estimator: Any) -> str | None:
    """Return the name under which `fit` hands weights to the last step, or None if that takes none."""
    if isinstance(estimator, BaseSearchCV):
        rivals = [part for part in parts_of(estimator) if part is not estimator and hasattr(part, "predict")]
        return weight_key(estimator.estimator) if all(map(weight_key, rivals)) else None
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (key := weight_key(last)) and f"{name}__{key}"
    takes_weights = hasattr(estimator, "fit") and has_fit_parameter(estimator, "sample_weight")
    return "sample_weight" if takes_weights else None


def reads_frames(estimator: Any, schema: Schema) -> bool:
    """Return whether the estimator is given named columns, and not standardised numbers.

    A pipeline is, unless the data has categories or missing values that none of its steps can take.
    """
    if not isinstance(estimator := _searched(estimator), Pipeline):
        return type(estimator).__name__.startswith(_READS_FRAMES)
    steps = [part for part in parts_of(estimator) if not isinstance(part, Pipeline)]
    names = [type(step).__name__ for step in steps]
    if names[0].startswith(_READS_FRAMES) or any(name.endswith(_PREPARES_COLUMNS) for name in names):
        return True
    if any(schema.levels):
        return False
    return (
        not any(feature.seen and feature.seen.blank for feature in schema.features)
        or any(name.endswith("Imputer") for name in names)
        or all(get_tags(step).input_tags.allow_nan for step in steps)
    )


def _searched(estimator: Any) -> Any:
    return _searched(estimator.estimator) if isinstance(estimator, BaseSearchCV) else estimator
