"""The table of groups against labels, which the methods that change the training rows work on."""

from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.training.sample import Sample

MOST_FACTOR = 50
RAKING_ROUNDS = 5


def cell_factors(sample: Sample, strength: float) -> Array:
    """Return the weight factor that parts each row's label from its group (Kamiran and Calders 2012).

    It is P(A)P(Y)/P(A,Y), raised to the strength. Unknown groups get 1. Several sets of groups are
    evened out in turns, as a survey's weights are raked.
    """
    if len(divisions := sample.divisions()) == 1:
        return _factors(divisions[0], strength)
    raked = np.ones(len(sample))
    for division in divisions * RAKING_ROUNDS:
        raked *= _factors(replace(division, weights=sample.weights * raked), 1)
    factors = np.clip(raked**strength, 1 / MOST_FACTOR, MOST_FACTOR)
    return factors / np.average(factors, weights=sample.weights)


def _factors(sample: Sample, strength: float) -> Array:
    known = sample.groups >= 0
    cells = 2 * sample.groups[known] + sample.labels[known].astype(np.intp)
    joint = np.bincount(cells, sample.weights[known], 2 * sample.group_count).reshape(-1, 2) + 1e-9
    sizes = joint.sum(1, keepdims=True)
    factors = np.clip((sizes * joint.sum(0) / joint.sum() / joint) ** strength, 1 / MOST_FACTOR, MOST_FACTOR)
    # Each group keeps its total weight at any strength.
    factors *= sizes / (factors * joint).sum(1, keepdims=True)
    each = np.ones(len(sample))
    each[known] = factors.ravel()[cells]
    return each
