"""Tells rows that will never have a label, as the refused, from those whose outcome is still to come."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.records.data import UnlabelledShares

# Outcomes are taken to be in up to this quantile of the labelled rows' times. A few always come early.
SETTLED = 0.95


def settled(labelled: Array, days: Array | None) -> Array:
    """Return whether each row is old enough to have a label. One with no date may be."""
    if days is None or not len(known := days[labelled & ~np.isnan(days)]):
        return np.ones(len(labelled), bool)
    return ~(days > np.quantile(known, SETTLED, method="higher"))


def unlabelled_shares(
    labels: Array, days: Array | None, wanted: Array, usable: Array
) -> UnlabelledShares | None:
    """Return the unlabelled share of the settled rows read, and of those `wanted` by the policy's `exclude`.

    `usable` rows are those that were kept in the end.
    """
    unlabelled = np.isnan(labels)
    old = settled(~unlabelled, days)
    if not (unlabelled & old).any() or not (wanted := wanted & old).any():
        return None
    return {
        "read": float(unlabelled[old].mean()),
        "wanted": float(unlabelled[wanted].mean()),
        "rows": int(wanted.sum()),
        "left_out": int((unlabelled & wanted & ~usable).sum()),
    }
