"""Small tables that describe a data set, for the checks to validate."""

import numpy as np
import pandas as pd

from fairness_lib.data.dataset import Dataset
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.data import Profile
from fairness_lib.text import UNKNOWN

EVERYONE = "everyone"


def label_table(labels: pd.Series, groups: pd.DataFrame) -> pd.DataFrame:
    """Rows, and the label's mean and variance, for everyone and each known group, among labelled rows."""
    if labels.hasnans:
        labels, groups = labels.dropna(), groups[labels.notna()]
    everyone = pd.Series(pd.Categorical.from_codes(np.zeros(len(labels), np.int8), [EVERYONE]), labels.index)
    parts = []
    for attribute, column in [("", everyone), *groups.items()]:
        part = (
            labels.astype(float).groupby(column, observed=True).agg(rows="size", mean="mean", variance="var")
        )
        parts.append(part.fillna(0).assign(attribute=attribute, group=part.index.astype(str)))
    table = pd.concat(parts, ignore_index=True)
    table = table[table["group"] != UNKNOWN].reset_index(drop=True)
    return table.assign(what=(table["attribute"] + " " + table["group"]).str.strip())


def profile_of(dataset: Dataset) -> Profile:
    """Return the summary that later runs compare their data with. It holds no person's row."""
    profile: Profile = {
        "labels": label_table(dataset.targets["label"], dataset.groups).to_dict("records"),
        "features": {feature.name: feature.kind for feature in dataset.schema.features},
    }
    if len(days := dataset.context["time"][dataset.labelled].dropna()):
        profile["newest_day"] = float(days.max())
    if "label_values" in dataset.facts:
        profile["label_values"] = dataset.facts["label_values"]
    return profile


def label_scale(dataset: Dataset, kind: DecisionKind) -> float:
    """Return the unit in which differences in the label are measured.

    A numeric label is measured in two standard deviations, the span of an even yes-or-no label.
    """
    return kind.pick(yes_or_no=1.0, numeric=2 * float(dataset.targets["label"].std()) or 1.0)


def missing_gaps(dataset: Dataset, min_rows: int) -> pd.DataFrame:
    """Return, for each feature and attribute, the widest gap between groups in the share that is missing."""
    absent, rows = dataset.features.isna(), []
    absent = absent.loc[:, absent.any()]
    for _, column in dataset.groups.items():
        sizes = column.value_counts().drop(UNKNOWN, errors="ignore")
        shares = absent.groupby(column, observed=False).mean().loc[sizes.index[sizes >= max(min_rows, 1)]]
        for feature, share in shares.items() if len(shares) > 1 else ():
            most = f"{share.max():.0%} missing for {share.idxmax()}"
            what = f"{feature}: {most}, {share.min():.0%} for {share.idxmin()}"
            rows.append((what, share.max() - share.min()))
    return pd.DataFrame(rows, columns=["what", "value"])
