"""How far apart groups lie in feature space, and what that implies for guessing a person's group."""

import numpy as np
from scipy.special import ndtr, softmax

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.design import Design, invert, within_groups
from fairness_lib.diagnosis.sample import Attribute, halves
from fairness_lib.records.diagnosis import Separation

# A feature that is constant within groups but differs between them must give a large distance;
# a pseudo-inverse would ignore it.
_RIDGE = 1e-6
_DRAWS = 20_000


def separation(design: Design, attribute: Attribute) -> Separation:
    """Return the distance of the two closest groups, and the accuracy of telling them, and all, apart."""
    groups, shares = attribute.comparable, attribute.sizes / attribute.sizes.sum()
    squared = _squared_distances(design, attribute)
    is_main = np.isin(groups, attribute.main_groups)
    among_main = np.where(np.outer(is_main, is_main), squared, np.inf)
    np.fill_diagonal(among_main, np.inf)
    closest = np.unravel_index(np.argmin(among_main), squared.shape)
    first, second = sorted(groups[list(closest)])
    distance = float(np.sqrt(max(squared[closest], 0)))
    of_pair, of_all = _measured_accuracies(design.matrix, attribute, first, second)
    return {
        "closest_groups": [attribute.groups[first], attribute.groups[second]],
        "mahalanobis": distance,
        "bayes_accuracy": float(ndtr(distance / 2)),
        "measured_accuracy": of_pair,
        "largest_share": float(shares.max()),
        "overall_bayes_accuracy": bayes_accuracy(squared, shares[groups]),
        "overall_measured_accuracy": of_all,
    }


def bayes_accuracy(squared: Array, shares: Array) -> float:
    """Return the best accuracy of guessing among Gaussian groups with these squared distances and shares.

    Beyond two groups it has no closed form, so it is the mean of the largest posterior over fixed draws.
    Any share that is not listed is never guessed.
    """
    weights = shares / shares.sum()
    # Classical scaling gives points that lie so far apart, in a space where each group has variance 1.
    centring = np.eye(len(shares)) - weights
    sizes, axes = np.linalg.eigh(-centring @ squared @ centring.T / 2)
    centres = axes[:, sizes > 0] * np.sqrt(sizes[sizes > 0])
    members = np.searchsorted(np.cumsum(weights), (np.arange(_DRAWS) + 0.5) / _DRAWS)
    noise = np.random.default_rng(0).standard_normal((_DRAWS, centres.shape[1]))
    noise[1::2] = -noise[::2]
    scores = (centres[members] + noise) @ centres.T - (centres**2).sum(axis=1) / 2 + np.log(weights)
    return float(max(softmax(scores, axis=1).max(axis=1).mean() * shares.sum(), shares.max()))


def _squared_distances(design: Design, attribute: Attribute) -> Array:
    """Return the squared Mahalanobis distances between comparable groups. Noise can make one negative."""
    known, groups = np.flatnonzero(attribute.codes >= 0), attribute.comparable
    means, within = within_groups(design.matrix[known], attribute.codes[known])
    products = means[groups] @ np.linalg.solve(_ridged(within), means[groups].T)
    squared = np.add.outer(np.diag(products), np.diag(products)) - 2 * products

    # Noise alone sets sample means apart, the more so with many columns and few rows: take that out.
    rank, noise = invert(within)[1], 1 / attribute.sizes[groups]
    squared *= max(len(known) - len(attribute.groups) - rank - 1, 0) / len(known)
    squared -= rank * np.add.outer(noise, noise)
    np.fill_diagonal(squared, 0)
    return squared


def _measured_accuracies(
    matrix: Array, attribute: Attribute, first: int, second: int
) -> tuple[float, float] | tuple[None, None]:
    """Return a linear discriminant's out-of-fold accuracy: balanced on two groups, and plain on all."""
    codes, recalls, hits = attribute.codes, [], []
    for train, test in halves(np.flatnonzero(codes >= 0)):
        if not all((codes[half] == group).any() for half in (train, test) for group in (first, second)):
            return None, None
        means, within = within_groups(matrix[train], codes[train])
        seen = np.intersect1d(attribute.comparable, codes[train])
        directions = np.linalg.solve(_ridged(within), means[seen].T)
        scores = (matrix @ directions)[test] - (means[seen] * directions.T).sum(axis=1) / 2
        says_first = scores[:, np.searchsorted(seen, first)] > scores[:, np.searchsorted(seen, second)]
        recalls += [says_first[codes[test] == first].mean(), 1 - says_first[codes[test] == second].mean()]
        hits.append(seen[(scores + np.log(attribute.sizes[seen])).argmax(axis=1)] == codes[test])
    return float(np.mean(recalls)), float(np.concatenate(hits).mean())


def _ridged(within: Array) -> Array:
    return within + _RIDGE * np.eye(len(within))
