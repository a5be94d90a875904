"""The development rows and the rules, as the search sees them. No test row gets this far."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.engine import Tallies, count_all
from fairness_lib.audit.rows import AuditRows, is_known
from fairness_lib.data.dataset import Dataset
from fairness_lib.models.decider import Grouping
from fairness_lib.models.objective import Objective
from fairness_lib.policy.schema import Policy
from fairness_lib.training.calibration import best_cutoff
from fairness_lib.training.development import Development, Trial
from fairness_lib.training.sample import Learner, Sample

MIN_GROUP_ROWS = 20


@dataclass(frozen=True)
class Problem:
    """All that a method is given: the policy, the development rows, the learner and the baseline.

    Methods improve on `base`, which is the baseline unless they are being combined.
    """

    policy: Policy
    development: Development
    rows: AuditRows
    population: Tallies
    grouping: Grouping
    objective: Objective
    test_rows: int
    learner: Learner
    baseline: Trial
    base: Trial

    @classmethod
    def of(
        cls, dataset: Dataset, policy: Policy, development: Development, learner: Learner, baseline: Trial
    ) -> "Problem":
        rows = replace(dataset.audit_rows(policy, development.positions), memberships={})
        grouping, codes = _training_groups(rows, policy)
        development = replace(development, sample=replace(development.sample, groups=codes))
        population = _population(dataset, policy)
        objective = Objective.of(policy, dataset)
        test_rows = dataset.audited_rows
        return cls(
            policy, development, rows, population, grouping, objective, test_rows, learner, baseline, baseline
        )

    @property
    def sample(self) -> Sample:
        return self.development.sample

    @property
    def seed(self) -> int:
        return self.policy.model.seed

    @property
    def all_folds(self) -> bool:
        """Whether the base model has an out-of-fold score for every row, and not for one fold only."""
        return not np.isnan(self.base.margins).any()

    @property
    def conditioning(self) -> list[tuple[int, ...]]:
        """For each rate that the rules compare, the labels of the rows that it is taken over."""
        over = {"tpr": (1,), "fpr": (0,), "selection_rate": (0, 1)}
        rates = [rate for rule in self.policy.rule for rate in rule.rates]
        return list(dict.fromkeys(over[rate] for rate in rates if rate in over)) or [(1,), (0,)]

    @cached_property
    def baseline_cutoff(self) -> float:
        """The baseline's best cut-off for the objective, in log-odds."""
        measured = self.baseline.measured
        return best_cutoff(self.baseline.margins[measured], self.sample.take(measured), self.objective)

    def outcomes(self, margins: Array, cutoffs: Array | float) -> Array:
        """Return the decisions at these cut-offs, which are log-odds; or, for a number, the predictions."""
        return self.sample.kind.pick(yes_or_no=margins >= cutoffs, numeric=margins)

    def baseline_objective(self, rows: Array) -> float:
        outcomes = self.outcomes(self.baseline.margins[rows], self.baseline_cutoff)
        return float(
            self.objective.gains(outcomes, self.sample.labels[rows], self.sample.weights[rows]).mean()
        )


def _population(dataset: Dataset, policy: Policy) -> Tallies:
    # Sizes are all that is needed here, so the test rows' labels stay unread.
    rows = replace(dataset.audit_rows(policy), memberships={}, labels=None, weights=None, clusters=None)
    return count_all(rows, policy.rule)


def _training_groups(rows: AuditRows, policy: Policy) -> tuple[Grouping, Array]:
    """Return the groups that methods work on, and each row's code, which is -1 for none.

    They are the intersection of the rules' attributes, coded by size so that their names change nothing.
    """
    ruled = dict.fromkeys(name for rule in policy.rule for name in rule.by)
    by = [name for name in ruled if not policy.sensitive[name].related]
    if not by:
        return Grouping({}, []), np.full(len(rows), -1)
    division = rows.divide(by)
    _, first, sizes = np.unique(division.codes, return_index=True, return_counts=True)
    usable = is_known(division.groups) & (sizes >= MIN_GROUP_ROWS)
    kept = [group for group in np.lexsort((first, -sizes)) if usable[group]]
    codes = np.full(len(sizes), -1)
    codes[kept] = np.arange(len(kept))
    grouping = Grouping({name: policy.sensitive[name] for name in by}, [division.groups[g] for g in kept])
    return grouping, codes[division.codes]
