"""Chooses the test rows, as a policy asks."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data import splits
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.values import is_among
from fairness_lib.policy.schema import Policy


@dataclass(frozen=True)
class Sides:
    """Masks of the test rows, and of the rows that are kept at all.

    `trained` marks those that the policy declares to have trained a fitted model, if it declares any.
    """

    test: Array
    kept: Array
    trained: Array | None


def day_number(day: date) -> int:
    """Return a date as the data's times have it, in days from 1970."""
    return (day - date(1970, 1, 1)).days


def choose_sides(
    policy: Policy,
    table: Table,
    keys: Array,
    together: Array,
    days: Array | None,
    unlabelled: Array,
    share: float,
) -> Sides:
    """Divide the rows. Those that are equal in `together` are drawn as one."""
    test, trained = (
        _drawn(policy, table, keys, together, days, unlabelled, share),
        _trained(policy, table, days),
    )
    if trained is not None:
        # A fitted model would recognise these people in their later rows too.
        trained = np.isin(keys, keys[trained])
        test = test & ~trained
    if policy.data.id and policy.data.test == "latest" and policy.trains:
        # A tested person's earlier rows would let the model recognise them.
        return Sides(test, test | ~np.isin(keys, keys[test]), trained)
    return Sides(test, np.ones(len(keys), bool), trained)


def _drawn(
    policy: Policy,
    table: Table,
    keys: Array,
    together: Array,
    days: Array | None,
    unlabelled: Array,
    share: float,
) -> Array:
    data = policy.data
    if policy.gate.evidence == "cross_fit" or not len(keys):
        return np.zeros(len(keys), bool)
    if data.split:
        stated = ~unlabelled | table[data.split].notna().to_numpy()
        return splits.by_column(table[data.split], keys, stated)
    if data.test == "latest" and days is not None:
        if data.test_from:
            return days >= day_number(data.test_from)
        return splits.by_time(days, share, ~unlabelled)
    return splits.by_hash(together, share) if policy.trains else np.ones(len(keys), bool)


def _trained(policy: Policy, table: Table, days: Array | None) -> Array | None:
    """Return the rows that may have trained a fitted model, by the policy's word. An undated one may."""
    declared = []
    if policy.model.fitted and policy.data.split:
        declared.append(is_among(table[policy.data.split], ["train"]))
    if policy.model.fitted and policy.decisions and (until := policy.decisions.trained_until):
        assert days is not None
        declared.append(~(days >= day_number(until) + 1))
    return np.logical_or.reduce(declared) if declared else None
