"""The directions in which a score must follow its features, and a search for rows where it does not."""

from collections.abc import Callable, Mapping

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import Schema
from fairness_lib.errors import InputError
from fairness_lib.policy.schema import Policy

PROBED_ROWS = 1000
STEPS = 32
# Rounding may move a score by this much.
TOLERANCE = 1e-7


def directions_of(policy: Policy, schema: Schema) -> dict[str, int]:
    """Return `monotone` under the features' own names: 1 where the margin must rise, and -1 where fall."""
    flip = -1 if policy.data.better == "lower" else 1
    directions = {}
    for name, direction in policy.model.monotone.items():
        feature = schema.named(name, "model.monotone")
        if feature.kind == "category":
            raise InputError(f"model.monotone names {name!r}, whose values are categories and have no order.")
        directions[feature.name] = flip * (1 if direction == "increasing" else -1)
    return directions


def probed_rows(rows: int) -> Array:
    """Return the evenly spaced positions of the rows whose features `breaches` varies."""
    return np.linspace(0, rows - 1, min(rows, PROBED_ROWS)).astype(int)


def breaches(
    score: Callable[[Array, Array], Array],
    matrix: Array,
    groups: Array,
    schema: Schema,
    directions: Mapping[str, int],
) -> dict[str, int]:
    """Return, for each feature that has any, the number of probed rows whose score moves the wrong way.

    Each row's feature is stepped through its whole range. Every row meets other values, so that a narrow
    dip is seen too. `score` may give several columns.
    """
    rows, found = probed_rows(len(matrix)), {}
    for name, direction in directions.items():
        position = schema.names.index(name)
        values = np.sort(matrix[:, position][~np.isnan(matrix[:, position])])
        if not len(values):
            continue
        shifts = np.random.default_rng(0).random(len(rows))
        levels = np.clip((np.arange(-1, STEPS + 1)[:, None] + shifts) / STEPS, 0, 1)
        points, scores = matrix[rows], []
        for level in levels:
            points[:, position] = values[np.rint(level * (len(values) - 1)).astype(int)]
            scores.append(score(points, groups[rows]).reshape(len(rows), -1))
        wrong = (direction * np.diff(scores, axis=0) < -TOLERANCE).any(axis=(0, 2))
        if wrong.any():
            found[name] = int(wrong.sum())
    return found
