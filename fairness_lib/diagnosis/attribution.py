"""The gap in mean score between two groups, split among the features."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.boosting import Scorer
from fairness_lib.diagnosis.sample import Attribute, Sample
from fairness_lib.models.shapley import walk
from fairness_lib.records.diagnosis import Attribution

_SCORED_ROWS_PER_GROUP = 12_000


def attribute_gap(
    sample: Sample, attribute: Attribute, score: Scorer, scores: Array, seed: int
) -> Attribution:
    """Split the gap between the groups that score highest and lowest among the features.

    A feature's share is the difference between the two groups' mean Shapley values.
    """
    means = attribute.means(scores)
    ranked = attribute.main_groups[np.argsort(means[attribute.main_groups], kind="stable")]
    low, high = ranked[0], ranked[-1]
    gap = float(means[high] - means[low])

    random = np.random.default_rng(seed)
    features = len(sample.features)
    walks = int(np.clip(_SCORED_ROWS_PER_GROUP // features, 50, 2_000))
    # Both groups set out from the same rows in the same orders, so that this noise cancels.
    starts = sample.matrix[random.integers(len(sample), size=walks)]
    orders = np.argsort(random.random((walks, features)), axis=1)

    def mean_parts(group: int) -> Array:
        rows = _evenly_by_score(np.flatnonzero(attribute.codes == group), scores, walks)
        return walk(score, starts, sample.matrix[rows], orders).mean(axis=0)

    parts = mean_parts(high) - mean_parts(low)
    # The walks end at a sample of each group. What they miss of the whole gap is shared out by size.
    if parts.any():
        parts += (gap - parts.sum()) * np.abs(parts) / np.abs(parts).sum()
    return {
        "gap": gap,
        "groups": [attribute.groups[high], attribute.groups[low]],
        "features": [
            {"feature": sample.features[index].name, "share": float(parts[index])}
            for index in np.argsort(-np.abs(parts), kind="stable")
        ],
    }


def _evenly_by_score(rows: Array, scores: Array, count: int) -> Array:
    """Return rows at evenly spaced ranks of the score, so that their mean score is near that of all."""
    ranks = ((np.arange(count) + 0.5) * len(rows) / count).astype(int)
    return rows[np.argsort(scores[rows], kind="stable")][ranks]
