"""The development rows and the rules, as the search sees them. No test row gets this far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.counts import Tallies
from fairness_lib.audit.rows import AuditRows, intersect, is_known
from fairness_lib.audit.tallies import count_all
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.small_groups import common_values
from fairness_lib.limits import MAX_GROUPS
from fairness_lib.mitigation.planning import MIN_GROUP_ROWS
from fairness_lib.models.decider import Cutoffs, Grouping
from fairness_lib.models.formats.native import External
from fairness_lib.models.monotonicity import breaches
from fairness_lib.models.objective import Objective
from fairness_lib.models.training.baseline import fitted_cutoffs
from fairness_lib.models.training.calibration import best_cutoff
from fairness_lib.models.training.sample import Development, Learner, Sample, Validated
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.training import AttributeUse
from fairness_lib.text import match_key

MOST_GROUPINGS = 2
# Once a method's scarcest rate rests on this many rows, another fold would cost more than it tells.
ENOUGH_FOR_A_RATE = 4000
# An intersection is too thin if it has no place for more than this share of one rule's rows.
MOST_LEFT_OUT = 0.05
Found = TypeVar("Found")


@dataclass(frozen=True)
class Problem:
    """All that a method is given: the policy, the development rows, the learner and the baseline.

    `grouping` names the sample's `groups`, and `rule_groupings` its `rule_groups`.
    """

    policy: Policy
    development: Development
    rows: AuditRows
    population: Tallies
    objective: Objective
    test_rows: int
    learner: Learner
    baseline: Validated
    grouping: Grouping = field(default_factory=lambda: Grouping({}, []))
    rule_groupings: tuple[Grouping, ...] = ()
    # The cut-off of a baseline that was fitted elsewhere, and the features that it fails to follow.
    fitted_cutoffs: Cutoffs | None = None
    not_monotone: tuple[str, ...] = ()
    # An estimator that is given a strength and no rules trains none.
    has_baseline: bool = True
    _found: dict[object, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, dataset: Dataset, policy: Policy, development: Development, learner: Learner, baseline: Validated
    ) -> "Problem":
        if policy.model.refuse:
            sample = replace(development.sample, standing=dataset.standing(policy)[development.positions])
            development = replace(development, sample=sample)
        problem = cls(
            policy=policy,
            development=development,
            rows=dataset.audit_rows(policy, development.positions),
            # It settles which groups the audit will judge. The test rows' labels stay unread.
            population=count_all(replace(dataset.audit_rows(policy), labels=None), policy.rule),
            objective=Objective.of(policy, dataset),
            test_rows=dataset.audited_rows,
            learner=learner,
            baseline=baseline,
        ).for_use("audit")
        sample = problem.sample.labelled()
        by_label = any(rule.info.needs_labels for rule in policy.rule) and not policy.kind.regression
        cells = np.unique(2 * sample.groups + by_label * sample.labels, return_counts=True)[1]
        enough = ENOUGH_FOR_A_RATE * len(problem.sample) / cells.min(initial=len(problem.sample))
        problem = replace(problem, development=replace(problem.development, enough=enough))
        return problem._for_fitted(dataset) if dataset.fitted else problem

    def for_use(self, use: AttributeUse) -> "Problem":
        """Return the problem with the groups of only those attributes that the policy lets be used so."""
        policy, usable = self.policy, self.policy.usable_in(use)
        grouping, joint = groups_by(usable, self.rows, policy)
        # A term for each rule does better than terms for the intersection, whose cells are small.
        kept = ([name for name in rule.by if name in usable] for rule in policy.rule)
        distinct = {frozenset(by): by for by in kept if by}.values()
        own = [groups_by(by, self.rows, policy) for by in distinct] if len(distinct) > 1 else []
        own = [(each, codes) for each, codes in own if len(each.names) > 1]
        sample = replace(self.sample, groups=joint, rule_groups=tuple(codes for _, codes in own))
        return replace(self.with_sample(sample), grouping=grouping, rule_groupings=tuple(e for e, _ in own))

    def _for_fitted(self, dataset: Dataset) -> "Problem":
        """Return the problem with a fitted model's own cut-off, whose selection rate all must keep."""
        scorer, sample, objective = self.baseline.build(), self.sample, self.objective
        assert isinstance(scorer, External)
        cutoffs = fitted_cutoffs(scorer, dataset, self.policy)
        if cutoffs and cutoffs.model_cutoff and objective.follows_baseline:
            outputs = scorer.model.output(sample.matrix)
            reached = sample.unless_refused(cutoffs.reached(outputs, sample.matrix, sample.groups, outputs))
            objective = objective.beside(reached, sample.weights, len(cutoffs.lower) + 1)
        wrong = breaches(scorer.margin, sample.matrix, sample.groups, sample.schema, sample.monotone)
        return replace(self, objective=objective, fitted_cutoffs=cutoffs, not_monotone=tuple(wrong))

    def once(self, find: Callable[["Problem"], Found]) -> Found:
        """Return what this function finds, which is worked out once for all strengths and folds."""
        if find not in self._found:
            self._found[find] = find(self)
        return self._found[find]

    def with_sample(self, sample: Sample) -> "Problem":
        return replace(self, development=replace(self.development, sample=sample))

    @property
    def droppable(self) -> Array:
        """For each feature, whether a method may drop it."""
        kept = set(map(match_key, (*self.policy.data.legitimate, *self.policy.model.keep)))
        return np.array([match_key(name) not in kept for name in self.sample.schema.names])

    @property
    def reads_scores(self) -> bool:
        """Whether the policy takes a score for a chance, so that it is calibrated before it is judged."""
        by_calibration = any(rule.metric == "calibration" for rule in self.policy.rule)
        return by_calibration or self.objective.cutoff is not None

    @property
    def has_groups(self) -> bool:
        """Whether there are two groups large enough to be evened out."""
        return len(self.grouping.names) > 1 or bool(self.rule_groupings)

    def with_one_grouping(self) -> list["Problem"]:
        """Return the problem once for each grouping that a model could keep its settings by, best first.

        That is the intersection, unless it is thin. Each costs a search, so of the others only those are
        offered whose groups differ most in their labels.
        A model's flips are counted over the attributes of its grouping, so that must hold every attribute
        which is also a feature.
        """
        features = set(map(match_key, self.sample.schema.names))
        read = {n for n, each in self.grouping.attributes.items() if match_key(each.column or n) in features}
        sample, joint = self.sample, self.sample.groups
        options = [(self.grouping, joint)]
        is_thin = any(np.mean(joint[codes >= 0] < 0) > MOST_LEFT_OUT for codes in sample.rule_groups)
        if is_thin or len(self.grouping.names) < 2:
            options += zip(self.rule_groupings, sample.rule_groups, strict=True)
        problems = [
            replace(self.with_sample(sample.grouped(codes)), grouping=grouping, rule_groupings=())
            for grouping, codes in options
            if len(grouping.names) > 1 and read <= set(grouping.attributes)
        ]
        return sorted(problems, key=lambda each: -_unevenness(each.sample))[:MOST_GROUPINGS]

    @property
    def sample(self) -> Sample:
        return self.development.sample

    @property
    def seed(self) -> int:
        return self.policy.model.seed

    @property
    def refits(self) -> bool:
        return self.development.refits(self.learner)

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

    @cached_property
    def baseline_objective(self) -> float:
        sample = self.sample.take(rows := self.baseline.measured)
        outcomes = sample.outcomes(self.baseline.margins[rows], self.baseline_cutoff)
        return float(self.objective.gains(outcomes, sample.labels, sample.weights).mean())


def groups_by(attributes: Sequence[str], rows: AuditRows, policy: Policy) -> tuple[Grouping, Array]:
    """Return the groups that are known and large enough to work on, and each row's code, or -1 for none.

    Groups are coded by size, so their names change nothing.
    """
    by = [name for name in dict.fromkeys(attributes) if not policy.sensitive[name].related]
    if not by:
        return Grouping({}, []), np.full(len(rows), -1)
    places, names = intersect(rows.groups, by, len(rows))
    _, first, sizes = np.unique(places, return_index=True, return_counts=True)
    usable = is_known(names) & (sizes >= MIN_GROUP_ROWS)
    if rows.clusters is not None and not policy.data.cluster:
        usable &= common_values(pd.Series(places), rows.clusters).to_numpy()  # The bundle names them.
    kept = [group for group in np.lexsort((first, -sizes)) if usable[group]][:MAX_GROUPS]
    codes = np.full(len(sizes), -1)
    codes[kept] = np.arange(len(kept))
    grouping = Grouping({name: policy.sensitive[name] for name in by}, [names[group] for group in kept])
    return grouping, codes[places]


def _unevenness(sample: Sample) -> float:
    """Return the labels' sum of squares between the groups."""
    known = sample.has_label & (sample.groups >= 0)
    groups, deviations = sample.groups[known], sample.labels[known] - sample.label_rate
    return float((np.bincount(groups, deviations) ** 2 / np.bincount(groups).clip(1)).sum())
