"""Flips the least certain training labels, toward equal rates (Kamiran and Calders 2012)."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.linear import Linear
from fairness_lib.models.training.sample import Sample


@dataclass(eq=False, repr=False, kw_only=True)
class Relabel(Method):
    """Train with the least certain labels flipped, toward equal label rates in all groups.

    Strength 1 makes the label rates equal. The labels that models are scored on never change.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Relabel
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = Relabel(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    name = "relabel"
    strongest = 2.5

    def trainer(self, problem: Problem, strength: float) -> Train:
        return lambda sample: problem.learner.fit(relabelled(sample, strength))


def relabelled(sample: Sample, strength: float) -> Sample:
    margins = Linear().fit(sample).margin(sample.matrix, sample.groups)
    labels = sample.labels
    for division in sample.divisions():
        labels = _flipped(replace(division, labels=labels), margins, strength, labels == sample.labels)
    return replace(sample, labels=labels)


def _flipped(sample: Sample, margins: Array, strength: float, free: Array) -> Array:
    """Return the labels with some `free` ones flipped. So one set of groups cannot undo another's flips."""
    labels, known = sample.labels.copy(), sample.groups >= 0
    rate = np.average(labels[known], weights=sample.weights[known])
    for group in range(sample.group_count):
        own = sample.groups == group
        shortfall = strength * (sample.weights[own] * (rate - labels[own])).sum()
        rows = np.flatnonzero(own & free & (labels == (shortfall < 0)))
        rows = rows[np.argsort(-np.sign(shortfall) * margins[rows], kind="stable")]
        labels[rows[np.cumsum(sample.weights[rows]) <= abs(shortfall)]] = shortfall > 0
    return labels
