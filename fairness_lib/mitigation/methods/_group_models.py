"""Models that guess a person's group from the features."""

from dataclasses import replace

import numpy as np

from fairness_lib.data.features import Feature, Schema
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.decision_kind import DecisionKind

MOST_GROUPS = 12
MOST_ROWS = 60_000


def fit_guessers(sample: Sample, groups: int, seed: int) -> list[Scorer]:
    """Fit a scorer of membership for each group but the largest, as `group_chances` reads them."""
    known = replace(sample, monotone={}).take(sample.groups >= 0).head(MOST_ROWS)
    learner = Boosting(seed, depth=3, trees=40, rate=0.3 if len(known) > 10_000 else 0.12)
    return [
        learner.fit(replace(known, labels=(known.groups == group).astype(float), kind=DecisionKind.YES_OR_NO))
        for group in range(1, groups)
    ]


def with_label(sample: Sample, label: float | None = None) -> Sample:
    """Return the sample with its label, or one value for all rows, as a last feature."""
    column = sample.labels if label is None else np.full(len(sample), label)
    schema = Schema((*sample.schema.features, Feature("label", "number")))
    return replace(sample, matrix=np.column_stack([sample.matrix, column.astype(np.float32)]), schema=schema)
