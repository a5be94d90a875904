"""A user's own estimator, stored with skops. Only the types listed here are ever loaded."""

import zipfile
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Any

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import Feature, Schema
from fairness_lib.errors import Damaged, Unsupported, listing
from fairness_lib.models.scorer import Scorer, logit
from fairness_lib.models.scorers.dense import Design
from fairness_lib.policy.decision_kind import DecisionKind

# Besides what skops trusts by itself: scikit-learn's estimators, and NumPy's arrays.
TRUSTED = (
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
)
# A forest is often certain, and certainty has no log-odds.
SUREST = 1e-4


def untrusted_types(archive: bytes) -> list[str]:
    from skops import io

    return [name for name in io.get_untrusted_types(data=archive) if name not in TRUSTED]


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
        if not zipfile.is_zipfile(BytesIO(self.archive)):
            raise Damaged("the model's estimator is not a skops archive, so it was not loaded.")
        if untrusted := untrusted_types(self.archive):
            raise Damaged(f"the model holds the untrusted types {listing(untrusted)}, so it was not loaded.")
        from skops import io

        try:
            return io.loads(self.archive, trusted=list(TRUSTED))
        except ImportError as error:
            raise Unsupported(f"this model needs the package {error.name}. Install it.") from None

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
        kind = DecisionKind.of(regression=self.regression)
        answer = kind.pick(yes_or_no=self._log_odds, numeric=self.estimator.predict)
        return np.ravel(answer(self.inputs(matrix))).astype(float)

    def _log_odds(self, inputs: Any) -> Array:
        if not hasattr(self.estimator, "predict_proba"):
            return self.estimator.decision_function(inputs)
        return logit(SUREST + (1 - 2 * SUREST) * self.estimator.predict_proba(inputs)[:, 1].astype(float))
