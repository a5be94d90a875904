"""How far apart the two closest groups lie in feature space, and what that implies for guessing them."""

import numpy as np
from scipy.special import ndtr

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.design import Design, invert, within_groups
from fairness_lib.diagnosis.sample import Attribute, halves
from fairness_lib.records.diagnosis import Separation

# A feature that is constant within groups but differs between them must give a large distance;
# a pseudo-inverse would ignore it.
_RIDGE = 1e-6


def separation(design: Design, attribute: Attribute) -> Separation:
    """Return the Mahalanobis distance of the two closest groups, and the accuracy of telling them apart."""
    known = np.flatnonzero(attribute.codes >= 0)
    groups = attribute.main_groups
    means, within = within_groups(design.matrix[known], attribute.codes[known])
    products = means[groups] @ np.linalg.solve(_ridged(within), means[groups].T)
    squared = np.add.outer(np.diag(products), np.diag(products)) - 2 * products

    # Noise alone sets sample means apart, the more so with many columns and few rows: take that out.
    rank, noise = invert(within)[1], 1 / attribute.sizes[groups]
    squared *= max(len(known) - len(attribute.groups) - rank - 1, 0) / len(known)
    squared -= rank * np.add.outer(noise, noise)
    np.fill_diagonal(squared, np.inf)
    closest = np.unravel_index(np.argmin(squared), squared.shape)
    first, second = sorted(groups[list(closest)])
    distance = float(np.sqrt(max(squared[closest], 0)))
    return {
        "closest_groups": [attribute.groups[first], attribute.groups[second]],
        "mahalanobis": distance,
        "bayes_accuracy": float(ndtr(distance / 2)),
        "measured_accuracy": _measured_accuracy(design.matrix, attribute.codes, first, second),
    }


def _measured_accuracy(matrix: Array, codes: Array, first: int, second: int) -> float | None:
    """Return the balanced accuracy of a linear discriminant between two groups, out of fold."""
    recalls = []
    for train, test in halves(np.flatnonzero(codes >= 0)):
        if not all((codes[half] == group).any() for half in (train, test) for group in (first, second)):
            return None
        means, within = within_groups(matrix[train], codes[train])
        direction = np.linalg.solve(_ridged(within), means[first] - means[second])
        says_first = (matrix @ direction)[test] > direction @ (means[first] + means[second]) / 2
        recalls += [says_first[codes[test] == first].mean(), 1 - says_first[codes[test] == second].mean()]
    return float(np.mean(recalls))


def _ridged(within: Array) -> Array:
    return within + _RIDGE * np.eye(len(within))
