"""The remedy for aggregation bias: each group gets a model of its own."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.diagnosis.aggregation import MAX_GROUPS, MIN_ROWS
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.scorers.by_group import ByGroup
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.sample import Sample

# A group needs this many rows that differ from its commonest label, or its model learns only that label.
MIN_OTHER_LABELS = 10


@dataclass(eq=False, repr=False, kw_only=True)
class GroupModels(Method):
    """Train a model for each group, so that the features may count differently in each.

    The strength, up to 1, is the share of a group's own model beside one for everyone. A group that is
    unknown, has under 100 rows or is not among the 12 largest gets that one alone. `predict` needs
    `sensitive_features`.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import GroupModels
    >>> rows = loans(rows=3000, aggregation=1)
    >>> X, y, sex = rows[["income", "years_employed", "savings"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = GroupModels(strength=1).fit(X, y, sensitive_features=sex)
    >>> model.score(X, y, sensitive_features=sex) > 0.7
    True
    """

    name = "group_models"
    sets_by_group = True
    strongest = 1.0

    def trainer(self, problem: Problem, strength: float) -> Train:
        def train(sample: Sample) -> Scorer:
            rows = {
                code: sample.take(sample.groups == code)
                for code in range(min(sample.group_count, MAX_GROUPS))
            }
            codes = [code for code, own in rows.items() if _can_train(own)]
            models = [problem.learner.fit(rows[code]) for code in codes]
            return ByGroup(codes, models, problem.learner.fit(sample), float(min(strength, 1)))

        return train


def _can_train(group: Sample) -> bool:
    if len(group) < MIN_ROWS:
        return False
    return bool(len(group) - np.unique(group.labels, return_counts=True)[1].max() >= MIN_OTHER_LABELS)
