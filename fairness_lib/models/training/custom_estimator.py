"""Trains a user's own scikit-learn-compatible estimator."""

import contextlib
import copy
import pkgutil
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError, listing
from fairness_lib.models.conversion.convert import convert, rows_to_check
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.scorers.dense import Design, learn_design
from fairness_lib.models.scorers.library import EXTRAS, how_to_install
from fairness_lib.models.scorers.skops_estimator import KEEP_ROWS, Stored, margins_of, untrusted_types
from fairness_lib.models.training.estimator_constraints import constrain
from fairness_lib.models.training.estimator_parts import (
    last_step,
    library_of,
    parts_of,
    reads_frames,
    settled,
    weight_key,
)
from fairness_lib.models.training.native_boosters import (
    allow_categories,
    fit_catboost,
    require_plain,
    stored_xgboost,
)
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.training import Model

TRIAL_ROWS = 300


def build_estimator(model: Model, folder: Path) -> Any:
    """Import and call `model.estimator` with its parameters. Its module may lie beside the policy."""
    assert model.estimator is not None
    sys.path.append(str(folder))
    try:
        return pkgutil.resolve_name(model.estimator)(**model.params)
    except Exception as error:
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        remedy = f". {how_to_install(absent)}" if absent and absent in EXTRAS else ""
        raise InputError(f"model.estimator {model.estimator!r} cannot be made: {error}{remedy}") from None
    finally:
        sys.path.remove(str(folder))


def require_usable(estimator: Any, kind: DecisionKind) -> None:
    """Raise an InputError unless the estimator suits this kind of decision and can be stored safely."""
    fits, role = kind.pick(yes_or_no=(is_classifier, "classifier"), numeric=(is_regressor, "regressor"))
    if not hasattr(estimator, "__sklearn_tags__") or not fits(estimator):
        raise InputError(f"model.estimator: {type(estimator).__name__} is not a scikit-learn {role}.")
    for part in (parts := list(parts_of(estimator))):
        if type(part).__name__.startswith(KEEP_ROWS):
            raise InputError(
                f"model.estimator: {type(part).__name__} keeps training rows, and a bundle holds none."
            )
    require_plain(estimator)
    if library_of(estimator) != "catboost":
        _archive([settled(copy.deepcopy(part)) for part in parts])


def _archive(estimator: Any) -> bytes:
    from skops import io

    try:
        untrusted = untrusted_types(archive := io.dumps(estimator))
    except (TypeError, io.exceptions.UnsupportedTypeException) as error:
        untrusted = [str(error)]
    if untrusted:
        raise InputError(
            f"model.estimator holds {listing(untrusted)}, which cannot be stored safely. "
            "Build it from scikit-learn's, LightGBM's and XGBoost's own classes."
        )
    return archive


def _features_first(design: Design) -> Design:
    """Return the design with a column of each feature in that feature's place, and the others after them."""
    flags_last = np.argsort(design.role == Design.MISSING, kind="stable")
    leading = flags_last[np.unique(design.source[flags_last], return_index=True)[1]]
    order = np.append(leading, np.setdiff1d(np.arange(len(design.source)), leading))
    return Design(design.source[order], design.role[order], design.low[order], design.span[order])


@dataclass(frozen=True)
class Fitted(Scorer):
    """A fitted estimator in memory. The search makes dozens, so only one that is kept is converted.

    `shell` says what it reads, and `rows` are the training rows that a conversion is checked on.
    """

    estimator: Any
    shell: Stored
    rows: Array

    def margin(self, matrix: Array, groups: Array) -> Array:
        if not len(matrix):
            return np.empty(0)
        return margins_of(self.estimator, self.shell.inputs(matrix), regression=self.shell.regression)

    def archived(self) -> Stored:
        return replace(self.shell, archive=_archive(self.estimator))

    def stored(self) -> Scorer:
        return self._stored

    @cached_property
    def _stored(self) -> Scorer:
        return convert(self.estimator, self.shell, self.rows) or self.archived()


@dataclass(frozen=True)
class Own:
    """A learner that fits clones of the user's estimator. `input` is the policy's `model.input`."""

    estimator: Any
    seed: int = 0
    input: str | None = None

    @property
    def stable(self) -> bool:
        return not type(last_step(self.estimator)).__name__.startswith("MLP")

    def try_out(self, sample: Sample) -> None:
        """Fit on a few rows, and raise an InputError if that fails or the result cannot be stored.

        Some parts of an estimator exist only once it is fitted.
        """
        rare_first = np.argsort(sample.labels != np.round(1 - sample.labels.mean()), kind="stable")
        rows = np.union1d(rare_first[: TRIAL_ROWS // 2], rare_first[-TRIAL_ROWS // 2 :])
        try:
            fitted = self.fit(sample.take(rows))
            stored = fitted.archived() if isinstance(fitted, Fitted) else fitted
            stored.margin(sample.matrix[:TRIAL_ROWS], sample.groups)
        except InputError:
            raise
        except Exception as error:  # Each library has its own family of errors.
            raise InputError(
                f'model.estimator fails on this data: {error}\nmodel.input chooses what it is given: "frame" '
                '(named columns, with categories and missing values) or "numbers".'
            ) from None

    def fit(self, sample: Sample) -> Scorer:
        estimator = self._fresh()
        frame = self.input == "frame" if self.input else reads_frames(estimator, sample.schema)
        categories = [list(f.categories) if f.kind == "category" else None for f in sample.schema.features]
        design = None if frame else _features_first(learn_design(sample.matrix, sample.schema.levels))
        shell = Stored(b"", sample.kind.regression, design, sample.schema.names, categories)
        sample, weights = self._weighted(estimator, sample)
        labels: Array = sample.labels.astype(sample.kind.pick(yes_or_no=int, numeric=float))
        # Standard output is kept for our JSON. The weights are addressed by name, which routing would refuse.
        with contextlib.redirect_stdout(sys.stderr), config_context(enable_metadata_routing=False):
            constrain(estimator, shell, sample)
            if library_of(estimator) == "catboost":
                return fit_catboost(estimator, shell, sample.matrix, labels, weights, self.seed)
            estimator.fit(shell.inputs(sample.matrix), labels, **weights)
        if library_of(estimator := settled(estimator)) == "xgboost":
            return stored_xgboost(estimator, shell)
        return Fitted(estimator, shell, rows_to_check(sample.matrix))

    def _fresh(self) -> Any:
        """Return an unfitted copy of the estimator, with our seed wherever it has none."""
        if library_of(self.estimator) == "catboost":
            # It copies a list among its parameters, for which scikit-learn refuses to clone it.
            return type(self.estimator)(**self.estimator.get_params())
        estimator = clone(self.estimator)
        allow_categories(estimator)
        unseeded = [k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None]
        return estimator.set_params(**dict.fromkeys(unseeded, self.seed))

    def _weighted(self, estimator: Any, sample: Sample) -> tuple[Sample, dict[str, Array]]:
        if (weights := sample.unequal_weights) is None:
            return sample, {}
        if key := weight_key(estimator):
            return sample, {key: weights}
        # An estimator that takes no weights gets each row about as often as it weighs.
        copies = np.floor(weights + np.random.default_rng(self.seed).random(len(weights))).astype(int)
        return sample.take(np.repeat(np.arange(len(sample)), copies)), {}
