"""Drops the features that most give the group away, or shrinks their part in a linear model."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorer import Masked, mask
from fairness_lib.models.scorers.dense import Design, learn_design
from fairness_lib.records.search import Settings
from fairness_lib.text import match_key
from fairness_lib.training.development import Train
from fairness_lib.training.linear import Linear
from fairness_lib.training.sample import Sample

MOST_ROWS = 50_000


@dataclass(eq=False, repr=False, kw_only=True)
class DropProxies(Method):
    """Train without the features that most give the group away, or with their part shrunk.

    The strength, up to 1, is the share of all proxy strength that is dropped, or the force of shrinking.
    Features that the policy calls legitimate are neither dropped nor shrunk.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    how : {"drop", "shrink", "between"}, default "drop"
        "shrink" fits a linear model with an L2 penalty on the proxies' coefficients, and "between" with one
        on the variance of the groups' mean scores.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import DropProxies
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = DropProxies(strength=0.97).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    how: Literal["drop", "shrink", "between"] = "drop"

    name = "drop_proxies"
    first = 0.7
    ladder = (0.7, 0.4, 0.9, 0.97)

    def trainer(self, problem: Problem, strength: float) -> Train:
        if self.how == "drop":
            hidden = _dropped(problem, strength)
            return lambda rows: Masked(
                problem.learner.fit(replace(rows, matrix=mask(rows.matrix, hidden))), hidden
            )
        if problem.policy.mitigation.attribute_use == "audit":
            raise ValueError('shrinking shapes the loss by group, so it needs attribute_use = "training".')
        force, strengths = 10 ** (4 * min(strength, 1.5) - 2), _proxy_strengths(problem)

        def penalty(design: Design, values: Array, sample: Sample) -> Array:
            if self.how == "shrink":
                return np.diag(force * strengths[design.source] * values.var(0))
            deviations = _between(values, sample)
            return force * deviations.T @ deviations

        return Linear(penalty).fit

    def evidence(self, candidate: Candidate) -> Settings:
        problem = candidate.forecast.problem
        hidden = _dropped(problem, candidate.strength or 0) if self.how == "drop" else []
        return {"how": self.how, "dropped": [problem.sample.schema.names[position] for position in hidden]}


def _between(values: Array, sample: Sample) -> Array:
    """A row for each group: its mean less everyone's, times the root of its share."""
    return np.vstack([_deviations(values, division) for division in sample.divisions()])


def _deviations(values: Array, sample: Sample) -> Array:
    member = sample.groups[:, None] == np.arange(sample.group_count)
    sizes = member.sum(0)[:, None]
    means = member.T @ values / np.maximum(sizes, 1)
    return (means - (sizes * means).sum(0) / sizes.sum()) * np.sqrt(sizes / sizes.sum())


def _proxy_strengths(problem: Problem) -> Array:
    """For each feature, the share of its variance that lies between groups."""
    sample = problem.sample.head(MOST_ROWS)
    design = learn_design(sample.matrix, sample.schema.levels)
    values, width = design.apply(sample.matrix), sample.matrix.shape[1]
    between, total = (
        np.bincount(design.source, v, width) for v in ((_between(values, sample) ** 2).sum(0), values.var(0))
    )
    kept = set(map(match_key, problem.policy.data.legitimate))
    return between / np.maximum(total, 1e-12) * [match_key(name) not in kept for name in sample.schema.names]


def _dropped(problem: Problem, strength: float) -> list[int]:
    strengths = _proxy_strengths(problem)
    order = np.argsort(-strengths, kind="stable")
    before = np.cumsum(strengths[order]) - strengths[order]
    return order[(before < strength * strengths.sum()) & (strengths[order] > 0)][: len(order) - 1].tolist()
