from itertools import combinations
from math import comb

import numpy as np
import pytest

from fairness_lib.models.reasons import marginal_contributions, shapley_values

ROWS = np.random.default_rng(0).normal(size=(6, 4))
BACKGROUND = np.random.default_rng(1).normal(size=(3, 4))


def tangled(x):
    x = np.nan_to_num(x, nan=2.0)
    return x[:, 0] * x[:, 1] * x[:, 2] + np.maximum(x[:, 0], x[:, 1])


def by_enumerating_subsets(score, row, background):
    def value(subset):
        return score(np.where(np.isin(range(len(row)), subset), row, background)).mean()

    return [
        sum(
            (value((*subset, feature)) - value(subset)) / (len(row) * comb(len(row) - 1, size))
            for size in range(len(row))
            for subset in combinations(set(range(len(row))) - {feature}, size)
        )
        for feature in range(len(row))
    ]


def test_estimates_approach_the_values_by_definition():
    exact = [by_enumerating_subsets(tangled, row, BACKGROUND) for row in ROWS]
    estimated = shapley_values(tangled, ROWS, np.tile(BACKGROUND, (2_000, 1)))
    assert estimated == pytest.approx(np.array(exact), abs=0.03)


def test_an_order_and_its_reverse_are_exact_for_interactions_of_two_features():
    def score(x):
        return x[:, 0] * x[:, 1] - 2 * x[:, 2] * x[:, 3] + x[:, 0]

    exact = [by_enumerating_subsets(score, row, BACKGROUND[:1]) for row in ROWS]
    starts, orders = np.tile(BACKGROUND[0], (6, 1)), np.tile([2, 0, 3, 1], (6, 1))
    parts = [marginal_contributions(score, starts, ROWS, each) for each in (orders, orders[:, ::-1])]
    assert np.mean(parts, axis=0) == pytest.approx(np.array(exact))


def test_parts_add_up_and_an_unused_feature_gets_nothing():
    rows, background = ROWS.copy(), BACKGROUND.copy()
    rows[0, 1] = rows[1, 0] = background[0, 1] = np.nan
    parts = shapley_values(tangled, rows, background)
    assert parts.sum(axis=1) == pytest.approx(tangled(rows) - tangled(background).mean(), abs=1e-12)
    assert not parts[:, 3].any()


def test_a_row_gets_the_same_parts_alone_as_in_a_batch_of_several_calls():
    rows = np.random.default_rng(2).normal(size=(300, 150))
    together = shapley_values(tangled, rows, rows[:3] + 1)
    for some in (slice(1), slice(299, 300), slice(10)):
        assert np.array_equal(shapley_values(tangled, rows[some], rows[:3] + 1), together[some])
