"""The development rows in folds, and how a way of training is measured on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.splits import FOLDS
from fairness_lib.models.monotonicity import directions_of
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.schema import Policy

# With more development rows than this, one fold validates, and at most this many of its rows.
LARGE = 200_000
Train = Callable[[Sample], Scorer]


@dataclass(frozen=True)
class Trial:
    """A way to score: its margins on rows that it did not train on (else NaN), and the model to publish."""

    margins: Array
    build: Callable[[], Scorer]

    @property
    def measured(self) -> Array:
        return np.flatnonzero(~np.isnan(self.margins))


@dataclass(frozen=True)
class Development:
    """The development rows and their folds, in an order that does not depend on the file's.

    `positions` are their places in the data set.
    """

    sample: Sample
    folds: Array
    positions: Array

    @classmethod
    def of(cls, dataset: Dataset, policy: Policy) -> "Development":
        targets, positions = dataset.targets, dataset.development
        keys, labels = targets["key"].to_numpy()[positions], targets["label"].to_numpy()[positions]
        order = np.argsort(keys)
        if (np.diff(keys[order]) == 0).any():
            content = pd.util.hash_pandas_object(dataset.features, index=False).to_numpy()[positions]
            order = np.lexsort((labels, content, keys))
        positions = positions[order]
        folds = targets["fold"].to_numpy()[positions]
        if len(np.unique(folds[:10_000])) < FOLDS:
            folds = np.unique(folds, return_inverse=True)[1]
        folds = np.where((folds == 0) & (np.cumsum(folds == 0) > LARGE), 1, folds)
        sample = Sample(
            matrix=dataset.matrix(positions),
            labels=labels[order].astype(float),
            weights=dataset.weights[positions],
            groups=np.full(len(keys), -1),
            schema=dataset.schema,
            kind=policy.kind,
            monotone=directions_of(policy, dataset.schema),
        )
        return cls(sample, folds, positions)

    def without(self, fold: int) -> Sample:
        """Return the rows of the other folds that can train a model."""
        return self.sample.take((self.folds != fold) & self.sample.has_label)

    def on_first_fold(self, train: Train, most_rows: int | None = None) -> Trial:
        """Train on the other folds, and return that model with its margins on the first."""
        scorer = train(self.without(0).head(most_rows or len(self.folds)))
        return Trial(self._scored(scorer, 0, np.full(len(self.folds), np.nan)), lambda: scorer)

    def cross_validate(self, train: Train, first: Trial | None = None) -> Trial:
        """Return an out-of-fold margin for every row. The trial's model is refitted on all of them."""
        margins = (first or self.on_first_fold(train)).margins.copy()
        for fold in np.unique(self.folds)[1:]:
            self._scored(train(self.without(fold)), fold, margins)
        return Trial(margins, cache(lambda: train(self.sample.labelled())))

    def _scored(self, scorer: Scorer, fold: int, margins: Array) -> Array:
        rows = self.folds == fold
        margins[rows] = scorer.margin(self.sample.matrix[rows], self.sample.groups[rows])
        if not np.isfinite(margins[rows]).all():
            raise ArithmeticError("the model gave scores that are not finite")
        return margins
