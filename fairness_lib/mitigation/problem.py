"""The development rows and the rules, as the search sees them. No test row gets this far."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.engine import Tallies
from fairness_lib.audit.rows import AuditRows, is_known
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.reading import Table
from fairness_lib.data.splits import FOLDS
from fairness_lib.models.decider import Grouping
from fairness_lib.models.objective import Objective
from fairness_lib.models.sample import Learner, Sample
from fairness_lib.models.scorer import Scorer
from fairness_lib.policy.schema import Policy

# With more development rows than this, one fold validates, and at most this many of its rows.
LARGE = 200_000
MIN_GROUP_ROWS = 20
Train = Callable[[Sample], Scorer]


@dataclass(frozen=True)
class Trial:
    """A way to score: its margins on rows that it did not train on (else NaN), and the model to publish."""

    margins: Array
    build: Callable[[], Scorer]

    @property
    def measured(self) -> Array:
        return np.flatnonzero(~np.isnan(self.margins))


@dataclass(frozen=True)
class Development:
    """Rows in an order that does not depend on the file's. `positions` are their places in the data set."""

    sample: Sample
    folds: Array
    positions: Array

    @classmethod
    def of(cls, dataset: Dataset, regression: bool) -> "Development":
        targets, positions = dataset.targets, dataset.development
        keys, labels = targets["key"].to_numpy()[positions], targets["label"].to_numpy()[positions]
        order = np.argsort(keys)
        if (np.diff(keys[order]) == 0).any():
            content = pd.util.hash_pandas_object(dataset.features, index=False).to_numpy()[positions]
            order = np.lexsort((labels, content, keys))
        positions = positions[order]
        folds = targets["fold"].to_numpy()[positions]
        if len(np.unique(folds[:10_000])) < FOLDS:
            folds = np.unique(folds, return_inverse=True)[1]
        folds = np.where((folds == 0) & (np.cumsum(folds == 0) > LARGE), 1, folds)
        sample = Sample(
            matrix=dataset.schema.encode(Table(dataset.features, "the data"), rows=positions),
            labels=labels[order].astype(float),
            weights=targets["weight"].to_numpy()[positions] if "weight" in targets else np.ones(len(keys)),
            groups=np.full(len(keys), -1),
            schema=dataset.schema,
            regression=regression,
        )
        return cls(sample, folds, positions)

    def without(self, fold: int) -> Sample:
        return self.sample.take(self.folds != fold)

    def on_first_fold(self, train: Train, most_rows: int | None = None) -> Trial:
        scorer = train(self.without(0).head(most_rows or len(self.folds)))
        return Trial(self._scored(scorer, 0, np.full(len(self.folds), np.nan)), lambda: scorer)

    def cross_validate(self, train: Train, first: Trial | None = None) -> Trial:
        """Every row gets an out-of-fold margin, and the model is then refitted on all of them."""
        margins = (first or self.on_first_fold(train)).margins.copy()
        for fold in np.unique(self.folds)[1:]:
            self._scored(train(self.without(fold)), fold, margins)
        return Trial(margins, cache(lambda: train(self.sample)))

    def _scored(self, scorer: Scorer, fold: int, margins: Array) -> Array:
        rows = self.folds == fold
        margins[rows] = scorer.margin(self.sample.matrix[rows], self.sample.groups[rows])
        if not np.isfinite(margins[rows]).all():
            raise ArithmeticError("the model gave scores that are not finite")
        return margins


@dataclass(frozen=True)
class Problem:
    """Methods improve on `base`, which is the baseline unless they are being combined."""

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
        test_rows = dataset.facts["rows"]["test"] or len(dataset)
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
        return not np.isnan(self.base.margins).any()

    @property
    def conditioning(self) -> list[tuple[int, ...]]:
        """For each rate that the rules compare, the labels of the rows that it is taken over."""
        over = {"tpr": (1,), "fpr": (0,), "selection_rate": (0, 1)}
        rates = [rate for rule in self.policy.rule for rate in rule.rates]
        return list(dict.fromkeys(over[rate] for rate in rates if rate in over)) or [(1,), (0,)]

    @cached_property
    def baseline_cutoff(self) -> float:
        from fairness_lib.mitigation.calibration import best_cutoff

        measured = self.baseline.measured
        return best_cutoff(self.baseline.margins[measured], self.sample.take(measured), self.objective)

    def baseline_objective(self, rows: Array) -> float:
        margins = self.baseline.margins[rows]
        outcomes = margins if self.sample.regression else margins >= self.baseline_cutoff
        return float(
            self.objective.gains(outcomes, self.sample.labels[rows], self.sample.weights[rows]).mean()
        )


def _population(dataset: Dataset, policy: Policy) -> Tallies:
    from fairness_lib.audit.engine import count_all

    # Sizes are all that is needed here, so the test rows' labels stay unread.
    rows = replace(dataset.audit_rows(policy), memberships={}, labels=None, weights=None, clusters=None)
    return count_all(rows, policy.rule)


def _training_groups(rows: AuditRows, policy: Policy) -> tuple[Grouping, Array]:
    """The intersection of the rules' attributes, coded by size so that the groups' names change nothing."""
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
