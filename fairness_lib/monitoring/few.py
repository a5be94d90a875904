"""Finds the groups that are too small to be shown, in a window and in its pool."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairness_lib.data.dataset import STRATUM, columns_under
from fairness_lib.data.small_groups import SmallGroups, aliases_for
from fairness_lib.data.tables.values import TEXT
from fairness_lib.limits import MIN_PEOPLE_SHOWN
from fairness_lib.monitoring.window import WindowRows
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import AuditRecord
from fairness_lib.text import UNKNOWN


def small_groups(
    read: WindowRows, earlier: Sequence[pd.DataFrame], policy: Policy, published: AuditRecord
) -> tuple[SmallGroups, SmallGroups]:
    """Return those of a window, and of the pool. A name that the pool or the model's audit shows is known."""
    own = pd.DataFrame({**pd.DataFrame(read.rows.strata), **read.rows.groups})
    people = read.keys.units["person"]
    parts = [
        pd.DataFrame({**columns_under(each, STRATUM), **columns_under(each, "group:")}) for each in earlier
    ]
    pooled = pd.concat([*parts, own], ignore_index=True).astype(TEXT).fillna(UNKNOWN)
    everyone = np.concatenate([*(each["unit:person"] for each in earlier), people])
    public = [
        name for each in published["groups"] if each["rows"] >= MIN_PEOPLE_SHOWN for name in each["group"]
    ]
    aliases = aliases_for(pooled, everyone, policy, public)
    return SmallGroups(own, people, aliases), SmallGroups(pooled, everyone, aliases)
