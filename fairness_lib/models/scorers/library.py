"""What the parts that run a model through its own library have in common."""

import importlib
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError, Unsupported, listing
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.scorers.portable import Columns

# Each of these packages comes with the extra of its name.
EXTRAS = ("catboost", "lightgbm", "mlflow", "xgboost")
# Below this many rows, starting threads costs more than it saves.
FEW_ROWS = 256
# What a model that reads text is given for an unseen category. No model was trained on it.
UNSEEN = "(unseen by fairgate)"
# For each column, how its categories are spelled, or None if it holds numbers.
Texts = list[list[str] | None]


def how_to_install(package: str) -> str:
    return f"Install the extra: pip install 'fairgate[{package}]'" if package in EXTRAS else "Install it."


def library(package: str) -> Any:
    """Import an optional package, or raise an error that names its extra."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise Unsupported(f"this model needs the package {package}. {how_to_install(package)}") from None


class LoadsOnUse:
    """A dataclass that keeps a loaded model beside its fields. Only the fields are pickled."""

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]


def recoding(tables: Sequence[Sequence[float] | None]) -> Columns:
    """Return columns that pass numbers on, and give each category its entry in its feature's table.

    A number's table is None. An unseen category is read as missing.
    """
    size = len(tables)
    full = [np.array([] if table is None else [*table, np.nan], float) for table in tables]
    return Columns(np.arange(size), full, np.ones(size), np.zeros(size), np.full(size, np.nan))


def by_feature(parts: Array, columns: Columns | Design, features: int) -> Array:
    """Return the parts of a model's columns, added up by the feature that each column reads."""
    summed = np.zeros((len(parts), features))
    np.add.at(summed.T, columns.source, parts.T)
    return summed


def spelled(codes: Array, texts: Sequence[object]) -> Array:
    """Return each code's entry in `texts`, whose last two are for an unseen and a missing value."""
    return np.array(texts, object)[np.fmin(codes, len(texts) - 1).astype(np.intp)]


def cannot_score(cause: object, names: Sequence[str], matrix: Array) -> InputError:
    """Return the error for rows that a model gives no score. Missing values are the usual reason."""
    blank = [names[int(at)] for at in np.flatnonzero(np.isnan(matrix).any(axis=0))]
    where = f" Values are missing in {listing(blank)}." if blank else ""
    return InputError(
        f"the model cannot score these rows: {str(cause).strip().splitlines()[0][:300].rstrip('.')}.{where} "
        "Correct the rows, or save the model with steps that take missing values and unknown categories."
    )
