"""Shapley values of any scoring function, estimated by changing features one at a time in random orders."""

from collections.abc import Callable

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError

_CELLS_PER_CALL = 4_000_000


def contributions(
    score: Callable[[Array], Array], rows: Array, background: Array, *, permutations: int, seed: int
) -> Array:
    """What each feature adds to each row's score, with shape (rows, features).

    A row's parts add up to its score minus the mean score of `background`. For that, every background row
    is used equally often: `permutations` is rounded up to a multiple of their number. All rows meet the
    same orders, so a row's result does not depend on the rows beside it. NaN is passed on to `score`.
    """
    rows, background = np.asarray(rows), np.atleast_2d(background)
    if rows.ndim != 2 or background.shape[1:] != rows.shape[1:] or len(background) == 0:
        raise InputError(
            "rows and background must be matrices with the same columns, and background needs a row; "
            f"their shapes are {rows.shape} and {background.shape}."
        )
    if permutations < 1:
        raise InputError(f"permutations must be at least 1, not {permutations}.")

    random = np.random.default_rng(seed)
    rounds = -(-permutations // len(background))
    total = np.zeros(rows.shape)
    for start in background:
        drawn = [random.permutation(rows.shape[1]) for _ in range(0, rounds, 2)]
        # An order and its reverse share out every interaction of two features exactly.
        for order in [one[::direction] for one in drawn for direction in (1, -1)][:rounds]:
            total += walk(score, np.broadcast_to(start, rows.shape), rows, np.broadcast_to(order, rows.shape))
    return total / (rounds * len(background))


def walk(score: Callable[[Array], Array], starts: Array, ends: Array, orders: Array) -> Array:
    """The change in score that each feature causes on the way from `starts[i]` to `ends[i]`.

    `orders[i]` lists the features in the order in which they change.
    """
    count, features = ends.shape
    parts = np.zeros((count, features))
    batch = max(1, _CELLS_PER_CALL // (features + 1) ** 2)
    for first in range(0, count, batch):
        some = slice(first, first + batch)
        parts[some] = _walk_batch(score, starts[some], ends[some], orders[some])
    return parts


def _walk_batch(score: Callable[[Array], Array], starts: Array, ends: Array, orders: Array) -> Array:
    step_of_feature = np.argsort(orders, axis=1)
    unchanged = (starts == ends) | (np.isnan(starts) & np.isnan(ends))
    # A step that changes nothing is not scored: it takes the score of the step before.
    scored = np.column_stack([np.ones(len(ends), dtype=bool), ~np.take_along_axis(unchanged, orders, axis=1)])
    row, step = np.nonzero(scored)
    points = np.where(step_of_feature[row] < step[:, None], ends[row], starts[row])
    scores = np.asarray(score(points), dtype=float)
    if scores.shape != (len(points),):
        raise InputError(
            f"score must give one number a row, but gave shape {scores.shape} for {len(points)}."
        )
    path = scores[np.cumsum(scored).reshape(scored.shape) - 1]
    return np.take_along_axis(np.diff(path, axis=1), step_of_feature, axis=1)
