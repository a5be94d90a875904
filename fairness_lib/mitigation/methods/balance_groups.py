"""The remedy for representation bias: the rows of a scarce group count for more."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._cell_weights import RAKING_ROUNDS
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.sample import Sample
from fairness_lib.text import match_key

# No row counts for more than this many of another, or a few dozen people would steer the whole model.
MOST_RATIO = 10


@dataclass(eq=False, repr=False, kw_only=True)
class BalanceGroups(Method):
    """Train on rows that are weighted so that a scarce group counts as much as a large one.

    Strength 1 gives an attribute's groups equal weight or, in a policy that has them, their `population`
    shares. No row counts for more than ten others. With one attribute, no group's label rate changes.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import BalanceGroups
    >>> rows = loans(rows=3000, representation=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "credit_score"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = BalanceGroups(strength=1).fit(X, y, sensitive_features=sex)
    >>> model.score(X[sex == "female"], y[sex == "female"]) > 0.65
    True
    """

    name = "balance_groups"
    strongest = 1.0

    def trainer(self, problem: Problem, strength: float) -> Train:
        def train(sample: Sample) -> Scorer:
            factors = group_factors(problem, sample, strength)
            return problem.learner.fit(replace(sample, weights=sample.weights * factors))

        return train


def group_factors(problem: Problem, sample: Sample, strength: float) -> Array:
    """Return the weight factor that gives each row's groups their due shares, raised to the strength.

    Several attributes are evened out in turns, as a survey's weights are raked.
    """
    attributes, factors = _attributes(problem, sample), np.ones(len(sample))
    for codes, stated in attributes * RAKING_ROUNDS:
        known = codes >= 0
        totals = np.bincount(codes[known], (sample.weights * factors)[known], len(stated))
        shares = totals / totals.sum()
        # A group that the population leaves out keeps the share that it has.
        due = np.where(np.isnan(stated), shares, stated) * (shares > 0)
        if due.any():
            factors[known] *= np.maximum(due / due.sum(), 1e-9)[codes[known]] / shares[codes[known]]
    # A stated share of next to nothing must not take the cap down with it.
    factors = np.maximum(factors**strength, 1 / MOST_RATIO)
    factors = np.minimum(factors, MOST_RATIO * factors.min())
    return factors / np.average(factors, weights=sample.weights)


def _attributes(problem: Problem, sample: Sample) -> list[tuple[Array, Array]]:
    """Return, for each attribute of the rules, every row's group and every group's due share or NaN."""
    found: dict[str, tuple[Array, Array]] = {}
    groupings = problem.rule_groupings or (problem.grouping,)
    for grouping, division in zip(groupings, sample.divisions(), strict=True):
        for place, (name, attribute) in enumerate(grouping.attributes.items()):
            keys = [match_key(group[place]) for group in grouping.names]
            groups = list(dict.fromkeys(keys))
            codes = np.array([*map(groups.index, keys), -1])[division.groups]
            population = {match_key(group): share for group, share in attribute.population.items()}
            stated = [population.get(group, np.nan) if population else 1 / len(groups) for group in groups]
            found.setdefault(name, (codes, np.array(stated)))
    return list(found.values())
