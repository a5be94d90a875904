"""Lets the methods work on plain frames and arrays, through the same code as the pipeline."""

import warnings
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import type_of_target

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import intersect
from fairness_lib.data.dataset import STRATUM, Dataset
from fairness_lib.data.features import Schema, type_features
from fairness_lib.data.splits import content_keys, folds_of
from fairness_lib.data.tables.arguments import as_flags, as_groups, as_numbers, as_table, as_weights
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import table_from_frame
from fairness_lib.errors import InputError
from fairness_lib.mitigation.planning import MIN_GROUP_ROWS
from fairness_lib.mitigation.search.problem import Grouped, Problem
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.decider import Decider, make_up_rows
from fairness_lib.models.scorer import Blend, Scorer
from fairness_lib.models.training.baseline import fit_baseline, tuned_learner
from fairness_lib.models.training.development import Development, Trial
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.methods import objection
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import DataFacts
from fairness_lib.text import UNKNOWN

LABEL = "the label"


def as_features(X: Any) -> pd.DataFrame:
    """Return the features as a DataFrame. An array's columns are named by their positions."""
    frame = as_table(X, "X")
    if frame.empty:
        lacking = "0 feature(s)" if len(frame) else "0 sample(s)"
        raise InputError(f"X has {lacking} (shape={frame.shape}) while a minimum of 1 is required.")
    if any(map(pd.api.types.is_complex_dtype, frame.dtypes)):
        raise InputError("Complex data not supported in X.")
    return frame


def as_labels(y: Any, kind: DecisionKind, rows: int) -> Array:
    """Return the labels as numbers.

    Two classes other than 0 and 1 are refused, because their order does not say which helps the person.
    """
    if y is None:
        raise InputError("the estimator requires y to be passed, but the target y is None.")
    try:
        return kind.pick(yes_or_no=as_flags, numeric=as_numbers)(y, "y", rows).astype(float)
    except InputError as error:
        values = np.asarray(y)
        if kind.regression or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise
        advice = {
            "multiclass": "Only binary classification is supported.",
            "continuous": "For a continuous target, set regression=True.",
        }
        raise InputError(f"{error}. {advice.get(type_of_target(values), '')}".strip()) from None


def warn_of_lone_groups(problem: Problem) -> None:
    """Warn of each rule's attributes that leave no two groups to even out."""
    for by in dict.fromkeys(rule.by for rule in problem.policy.rule):
        if not Grouped.by(by, problem.rows, problem.policy).comparable:
            warnings.warn(
                f"sensitive_features has at most one group of {MIN_GROUP_ROWS} or more rows by "
                f"{' and '.join(by)}, so nothing is mitigated for that.",
                stacklevel=3,
            )


def problem_of(
    method: Any, X: pd.DataFrame, y: Any, sensitive: Any, weights: Any, *, baseline: bool
) -> Problem:
    """Return the search problem for the arguments of `fit`.

    The search aims to pass on a test a quarter the size of these rows.
    Without `baseline`, no unmitigated model is trained.
    """
    kind, rules = method.kind, method.rule_list
    if why := objection(method.name, "decision", kind):
        raise InputError(why)
    table = table_from_frame(X, FileFormat(), Request(others=True))
    features, dates = type_features(table, list(table.frame), in_order=method.estimator is not None)
    labels = as_labels(y, kind, len(table))
    if np.ptp(labels) == 0:
        raise InputError("y has one value only: one class, or 1 sample.")
    named = {name for rule in rules for name in (*rule.by, *rule.within, *rule.given)}
    groups = as_groups([UNKNOWN] * len(table) if sensitive is None else sensitive, len(table))
    if len(named) == 1 and list(groups) in (["0"], [""]):
        groups.columns = list(named)
    policy = _policy(method, groups, rules)
    keys = content_keys(features.assign(**{LABEL: labels, f"{LABEL}'s group": _nameless(groups, features)}))
    targets = pd.DataFrame({"label": labels, "test": False, "fold": folds_of(keys), "key": keys})
    if weights is not None:
        targets["weight"] = as_weights(weights, len(table))
    facts: DataFacts = {
        "rows": {"read": len(table), "excluded": 0, "development": len(table), "test": len(table) // 4},
        "excluded": {},
        "schema": Schema.learn(features, dates).to_document(),
        "keyed_by": None,
        "notes": [],
    }
    dataset = Dataset(features, targets, groups, groups.add_prefix(STRATUM), facts)
    development = Development.of(dataset, policy)
    model = policy.model.model_copy(update={"input": method.input})
    learner = tuned_learner(model, Path.cwd(), development, method.estimator)
    if baseline:
        return Problem.of(dataset, policy, development, learner, fit_baseline(development, learner))
    untrained = Trial(np.zeros(len(table)), lambda: Blend([], []))
    return replace(Problem.of(dataset, policy, development, learner, untrained), has_baseline=False)


def plain_decider(problem: Problem, scorer: Scorer) -> Decider:
    """Return a model with no tuned cut-off: it cuts where the objective would if scores were true chances."""
    sample = problem.sample
    tn, fp, fn, tp = problem.objective.payoffs(sample.labels.mean())
    cutoffs = sample.kind.pick(yes_or_no=Cutoffs(float((tn - fp) / (tn - fp + tp - fn))), numeric=None)
    return Decider(sample.schema, scorer, cutoffs, problem.grouping, make_up_rows(sample.matrix))


def decide(decider: Decider, X: pd.DataFrame, sensitive: Any) -> pd.DataFrame:
    """Return the model's answers for the arguments of `predict`."""
    matrix = decider.schema.encode(table_from_frame(X, FileFormat(), Request(tuple(decider.schema.names))))
    codes = np.full(len(matrix), -1)
    if decider.reads_groups:
        groups = None if sensitive is None else as_groups(sensitive, len(matrix))
        wanted = list(decider.grouping.attributes)
        if groups is not None and len(wanted) == groups.shape[1] == 1:
            groups.columns = wanted
        if groups is None or not set(wanted) <= set(groups):
            raise InputError(
                f"this model decides by group, so it needs sensitive_features with {wanted}. To pass them "
                "to score inside a cross-validation, call sklearn.set_config(enable_metadata_routing=True)."
            )
        codes = decider.grouping.codes(groups)
    return decider.decide_coded(matrix, codes)


def _policy(method: Any, groups: pd.DataFrame, rules: list[Rule]) -> Policy:
    metric = method.kind.pick(yes_or_no="demographic_parity", numeric="mean_prediction")
    outcome = method.kind.pick(yes_or_no={"favourable": [1]}, numeric={"better": "higher"})
    return Policy.model_validate(
        {
            "name": method.name,
            "data": {"source": "frame", "label": LABEL, **outcome},
            "sensitive": {name: {} for name in groups},
            # With a fixed strength there is no search, and the rules only name the groups.
            "rule": rules or [Rule(metric, by=[name], max_gap=0) for name in groups],
            "model": {"objective": method.objective, "seed": _seed(method.random_state)},
            "mitigation": {"attribute_use": "decision"},
        }
    )


def _seed(state: Any) -> int:
    return int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))


def _nameless(groups: pd.DataFrame, features: pd.DataFrame) -> Array:
    """Return a mark for each row's group that depends on the group's rows, not on its name."""
    codes = intersect(groups, list(groups), len(groups))[0]
    return np.bincount(codes, pd.util.hash_pandas_object(features, index=False).to_numpy() % 2**20)[codes]
