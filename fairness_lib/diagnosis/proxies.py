"""How well the features reveal a sensitive attribute, as an AUC on rows that the guesser has not seen."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.boosting import MAX_TRAINING_ROWS, boost
from fairness_lib.diagnosis.design import Design, covariance
from fairness_lib.diagnosis.features import Feature
from fairness_lib.diagnosis.sample import Attribute, Sample, halves
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.diagnosis import Proxy, ProxyStrengths

MAX_GROUPS = 8
_BINS = 32
_PRIOR_ROWS = 10
_WEAKEST_PROXY = 0.55


def proxy_strengths(sample: Sample, design: Design, attribute: Attribute) -> ProxyStrengths:
    """Return the AUC of guessing the group from all features together, and from each alone.

    Each AUC is the mean, over the largest groups, of telling that group from all other known rows.
    """
    # With two groups, telling one from the other is the same task both ways.
    guessed = attribute.comparable[: 1 if len(attribute.groups) == 2 else MAX_GROUPS]
    member = (attribute.codes[:, None] == guessed).astype(float)
    folds = halves(np.flatnonzero(attribute.codes >= 0))
    singly = [(feature.name, _auc_of_feature(feature, member, folds)) for feature in sample.features]
    ranked = sorted(((name, auc) for name, auc in singly if auc is not None), key=lambda pair: -pair[1])
    return {
        "proxy_auc": _auc_of_all(sample, design, member, folds),
        "proxies": [{"feature": name, "strength": auc} for name, auc in ranked],
    }


def main_proxies(proxies: list[Proxy]) -> list[str]:
    """Return the features that are clearly above chance, and at least half as far as the strongest."""
    strongest = max((proxy["strength"] for proxy in proxies), default=0.5)
    least = max(_WEAKEST_PROXY, (0.5 + strongest) / 2)
    return [proxy["feature"] for proxy in proxies if proxy["strength"] >= least]


def _auc_of_feature(feature: Feature, member: Array, folds: list[tuple[Array, Array]]) -> float | None:
    bins, count = feature.bins(int(np.clip(len(member) // 100, 4, _BINS)))
    aucs = []
    for train, test in folds:
        train_bins, test_bins = bins[train], bins[test]
        train_rows, test_rows = (np.bincount(some, minlength=count) for some in (train_bins, test_bins))
        for in_train, in_test in zip(member[train].T, member[test].T, strict=True):
            members = np.bincount(train_bins, in_train, count)
            rate = (members + _PRIOR_ROWS * in_train.mean()) / (train_rows + _PRIOR_ROWS)
            inside = np.bincount(test_bins, in_test, count)
            aucs.append(_auc(rate, inside, test_rows - inside))
    return _mean(aucs)


def _auc_of_all(
    sample: Sample, design: Design, member: Array, folds: list[tuple[Array, Array]]
) -> float | None:
    """Return the AUC of a guess from all features.

    It averages a linear guess, steady for small groups, and a boosted one, which sees interactions.
    """
    aucs = []
    for train, test in folds[:1] if len(folds[0][1]) >= MAX_TRAINING_ROWS else folds:
        test = test[: 2 * MAX_TRAINING_ROWS]
        seen = design.matrix[train]
        ridge = _PRIOR_ROWS / len(train) * np.eye(seen.shape[1])
        centred = member[train] - member[train].mean(axis=0)
        linear = design.matrix[test] @ np.linalg.solve(
            covariance(seen) + ridge, seen.T @ centred / len(train)
        )
        for column, inside in enumerate(member.T):
            boosted = boost(sample, train, inside, kind=DecisionKind.YES_OR_NO, most_trees=20)
            aucs.append(
                _auc(linear[:, column] + boosted(sample.matrix[test]), inside[test], 1 - inside[test])
            )
    return _mean(aucs)


def _auc(scores: Array, positives: Array, negatives: Array) -> float | None:
    """Return the AUC where each score stands for some positive and some negative rows. Ties count half."""
    if positives.sum() == 0 or negatives.sum() == 0:
        return None
    rank = np.unique(scores, return_inverse=True)[1]
    positives, negatives = np.bincount(rank, positives), np.bincount(rank, negatives)
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / (positives.sum() * negatives.sum()))


def _mean(aucs: list[float | None]) -> float | None:
    defined = [auc for auc in aucs if auc is not None]
    return float(np.mean(defined)) if defined else None
