"""Small boosted models, for what a linear fit cannot see."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.sample import Sample, halves
from fairness_lib.policy.decision_kind import DecisionKind

MAX_TRAINING_ROWS = 10_000
_MAX_LEVELS = 250

Scorer = Callable[[Array], Array]


@dataclass(frozen=True)
class QuickModel:
    """A model of the target: every row's score from a fit that never saw it, and one of those fits."""

    out_of_fold: Array
    score: Scorer


def fit_quick_model(sample: Sample) -> QuickModel:
    """Fit a boosted model of the target on each half of the rows, and score the other half with it."""
    out_of_fold = np.empty(len(sample))
    for train, test in halves(np.arange(len(sample))):
        score = boost(sample, train, sample.target, kind=sample.kind, most_trees=50)
        out_of_fold[test] = score(sample.matrix[test])
    return QuickModel(out_of_fold, score)


def boost(sample: Sample, rows: Array, outcome: Array, *, kind: DecisionKind, most_trees: int) -> Scorer:
    """Learn `outcome` from some rows, and return a function that scores rows of `sample.matrix`."""
    rows = rows[:MAX_TRAINING_ROWS]
    categorical = np.array([feature.levels is not None for feature in sample.features])
    present = ~np.isnan(sample.matrix[rows]).all(axis=0)
    if np.ptp(outcome[rows]) == 0 or not present.any():
        return lambda matrix: np.full(len(matrix), outcome[rows].mean())

    def prepare(matrix: Array) -> Array:
        return np.minimum(matrix, np.where(categorical, _MAX_LEVELS, np.inf))[:, present]

    model = kind.pick(yes_or_no=HistGradientBoostingClassifier, numeric=HistGradientBoostingRegressor)(
        # Fewer trees on fewer rows stand in for early stopping, which would cost rows and time.
        max_iter=int(np.clip(len(rows) // 40, 10, most_trees)),
        learning_rate=0.2,
        max_leaf_nodes=12,
        l2_regularization=5.0,
        categorical_features=categorical[present],
        early_stopping=False,
        random_state=0,
    ).fit(prepare(sample.matrix[rows]), outcome[rows])
    return kind.pick(
        yes_or_no=lambda matrix: model.predict_proba(prepare(matrix))[:, 1],
        numeric=lambda matrix: model.predict(prepare(matrix)),
    )
