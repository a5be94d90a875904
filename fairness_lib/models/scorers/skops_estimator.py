"""A user's own estimator, stored with skops where it has no portable form. Only listed types are loaded."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Any

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import Feature, Schema
from fairness_lib.errors import Damaged, Unsupported, listing
from fairness_lib.models.scorer import Scorer, log_odds
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.scorers.library import how_to_install

# Besides what skops trusts by itself: scikit-learn's estimators, and NumPy's arrays.
TRUSTED = (
    "builtins.object",
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "numpy.dtype",
    "numpy.mean",
    "numpy.number",
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn._loss.loss.HalfTweedieLossIdentity",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._mutual_info.mutual_info_classif",
    "sklearn.feature_selection._mutual_info.mutual_info_regression",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.feature_selection._univariate_selection.r_regression",
    "sklearn.impute._iterative._ImputerTriplet",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.RepeatedKFold",
    "sklearn.model_selection._split.RepeatedStratifiedKFold",
    "sklearn.model_selection._split.ShuffleSplit",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.model_selection._split.StratifiedShuffleSplit",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRegressor",
)
# How the names start of the classes that keep training rows, of which a bundle holds none.
KEEP_ROWS = (
    "GaussianProcess", "Isomap", "KNN", "KNeighbors", "Kernel", "LabelPropagation", "LabelSpreading",
    "LocallyLinearEmbedding", "NuSV", "Nystroem", "RadiusNeighbors", "SVC", "SVR",
)  # fmt: skip
# Modules that an older scikit-learn knew by another name. Up to 1.8, its compiled losses had no package.
MOVED = {"_loss": "sklearn._loss._loss"}
_SCHEMA = "schema.json"


def untrusted_types(archive: bytes) -> list[str]:
    from skops import io

    return [name for name in io.get_untrusted_types(data=archive) if name not in TRUSTED]


def classes_in(archive: bytes) -> set[str]:
    """Return the names of the classes in an archive, without loading it."""
    with zipfile.ZipFile(BytesIO(archive)) as opened:
        return set(re.findall(r'"__class__":\s*"(\w+)"', opened.read(_SCHEMA).decode()))


def with_present_names(archive: bytes) -> bytes:
    """Return the archive with each moved module under its present name. Trust is judged after this."""

    def renamed(node: dict[str, Any]) -> dict[str, Any]:
        module = node.get("__module__")
        return node | {"__module__": MOVED[module]} if isinstance(module, str) and module in MOVED else node

    with zipfile.ZipFile(BytesIO(archive)) as old:
        schema = old.read(_SCHEMA)
        if not any(json.dumps(name).encode() in schema for name in MOVED):
            return archive
        with zipfile.ZipFile(rewritten := BytesIO(), "w") as new:
            new.writestr(_SCHEMA, json.dumps(json.loads(schema, object_hook=renamed)))
            for name in set(old.namelist()) - {_SCHEMA}:
                new.writestr(name, old.read(name))
    return rewritten.getvalue()


def load_archive(archive: bytes) -> Any:
    """Return the estimator in a skops archive, if it holds only trusted types."""
    if not zipfile.is_zipfile(BytesIO(archive)):
        raise Damaged("the model's estimator is not a skops archive, so it was not loaded.")
    try:
        from sklearn.exceptions import InconsistentVersionWarning
        from skops import io

        if untrusted := untrusted_types(archive := with_present_names(archive)):
            raise Damaged(
                f"the model holds the untrusted types {listing(untrusted)}, so it was not loaded. If the "
                "libraries have changed, install the versions in its versions.json, or retrain."
            )
        # The bundle's check rows show whether another version matters.
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            return io.loads(archive, trusted=list(TRUSTED))
    except ImportError as error:
        package = str(error.name).partition(".")[0]
        raise Unsupported(f"this model needs the package {package}. {how_to_install(package)}") from None


@contextmanager
def running_estimator() -> Iterator[None]:
    """Explain the error of an estimator that another version of its library stored."""
    try:
        yield
    except AttributeError as error:
        raise Unsupported(
            f"the installed libraries cannot run the model's estimator: {error}. "
            "Install the versions in its versions.json, or retrain."
        ) from None


def margins_of(estimator: Any, inputs: Any, *, regression: bool) -> Array:
    """Return a fitted estimator's log-odds of the favourable label, or its predictions."""
    if regression:
        return np.ravel(estimator.predict(inputs)).astype(float)
    if not hasattr(estimator, "predict_proba"):
        return np.ravel(estimator.decision_function(inputs)).astype(float)
    return log_odds(estimator.predict_proba(inputs)[:, 1].astype(float))


@dataclass(frozen=True)
class Stored(Scorer):
    """A fitted estimator of the user's, which is loaded from its archive on first use.

    Without a design, it reads a frame with these names, whose categories are those listed.
    """

    kind = "skops"
    suffix = "skops"
    archive: bytes
    regression: bool
    design: Design | None
    names: list[str]
    categories: list[list[str] | None]

    @cached_property
    def estimator(self) -> Any:
        return load_archive(self.archive)

    def inputs(self, matrix: Array) -> Any:
        if self.design is not None:
            return self.design.apply(matrix)
        features = (
            Feature(name, "number") if own is None else Feature(name, "category", tuple(own))
            for name, own in zip(self.names, self.categories, strict=True)
        )
        return Schema(tuple(features)).decode(matrix)

    def margin(self, matrix: Array, groups: Array) -> Array:
        if not len(matrix):
            return np.empty(0)
        with running_estimator():
            return margins_of(self.estimator, self.inputs(matrix), regression=self.regression)
