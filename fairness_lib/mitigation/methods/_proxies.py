"""Measures how much each feature gives the group away, and trains without some."""

from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorer import Masked, mask
from fairness_lib.models.scorers.dense import learn_design
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.sample import Sample

MOST_ROWS = 50_000


def between_groups(values: Array, sample: Sample) -> Array:
    """A row for each group: its mean less everyone's, times the root of its share."""
    return np.vstack([_deviations(values, division) for division in sample.divisions()])


def _deviations(values: Array, sample: Sample) -> Array:
    member = sample.groups[:, None] == np.arange(sample.group_count)
    sizes = member.sum(0)[:, None]
    means = member.T @ values / np.maximum(sizes, 1)
    return (means - (sizes * means).sum(0) / sizes.sum()) * np.sqrt(sizes / sizes.sum())


def proxy_strengths(problem: Problem) -> Array:
    """For each feature, the share of its variance that lies between groups; 0 if it may not be dropped."""
    sample = problem.sample.head(MOST_ROWS)
    design = learn_design(sample.matrix, sample.schema.levels)
    values, width = design.apply(sample.matrix), sample.matrix.shape[1]
    parts = (between_groups(values, sample) ** 2).sum(0), values.var(0)
    between, total = (np.bincount(design.source, part, width) for part in parts)
    return between / np.maximum(total, 1e-12) * problem.droppable


def strongest_first(strengths: Array) -> Array:
    """Return the positions of the proxies, the strongest first. One feature is always left."""
    order = np.argsort(-strengths, kind="stable")
    return order[strengths[order] > 0][: len(order) - 1]


def without(problem: Problem, hidden: list[int]) -> Train:
    """Return the function that trains the learner with these features hidden."""
    return lambda rows: Masked(problem.learner.fit(replace(rows, matrix=mask(rows.matrix, hidden))), hidden)
