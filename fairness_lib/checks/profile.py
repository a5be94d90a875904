"""Small tables that describe a data set, for the checks to validate."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import z_of
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.splits import uniform
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.data import Profile
from fairness_lib.tables.dates import day_text
from fairness_lib.tables.values import is_numeric
from fairness_lib.text import UNKNOWN, match_key

EVERYONE = "everyone"
DRIFT_FALSE_ALARMS = 0.01
PERIODS = 4
LEAK_ROWS = 50_000
LEAK_BINS = 32
MIN_COMMON_ROWS = 10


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
    if "label_values" in dataset.facts:
        profile["label_values"] = dataset.facts["label_values"]
    return profile


def label_scale(dataset: Dataset, kind: DecisionKind) -> float:
    """Return the unit in which differences in the label are measured.

    A numeric label is measured in two standard deviations, the span of an even yes-or-no label.
    """
    return kind.pick(yes_or_no=1.0, numeric=2 * float(dataset.targets["label"].std()) or 1.0)


def drift_table(dataset: Dataset, live: Profile | None, kind: DecisionKind) -> pd.DataFrame:
    """Return changes in label rate since the live model's data, and from period to period.

    A change that is not significant counts as 0.
    """
    labels, days = dataset.targets["label"], dataset.context["time"].where(dataset.labelled)
    pairs = []
    if live is not None:
        pairs.append(
            (pd.DataFrame(live["labels"]), label_table(labels, dataset.groups), "since the live model's data")
        )
    edges = np.unique(days.dropna().quantile(np.arange(PERIODS) / PERIODS, interpolation="higher").dropna())
    for start, end in zip(edges[1:], [*edges[2:], np.inf], strict=False):
        before, during = days < start, (days >= start) & (days < end)
        tables = [label_table(labels[rows], dataset.groups[rows]) for rows in (before, during)]
        pairs.append((tables[0], tables[1], f"in the period from {day_text(start)}"))
    if not pairs:
        return pd.DataFrame({"what": [], "value": []})
    keyed = [[part.assign(key=part["what"].map(match_key)) for part in pair[:2]] for pair in pairs]
    table = pd.concat(
        [
            old.merge(new, on="key", suffixes=("_old", "")).assign(when=pair[2])
            for (old, new), pair in zip(keyed, pairs, strict=True)
        ],
        ignore_index=True,
    )
    change, rows = table["mean"] - table["mean_old"], table["rows"] + table["rows_old"]
    within = (table["variance"] * table["rows"] + table["variance_old"] * table["rows_old"]) / rows
    pooled = within + change**2 * table["rows"] * table["rows_old"] / rows**2
    error = np.sqrt(pooled * (1 / table["rows"] + 1 / table["rows_old"]))
    significant = change.abs() > -z_of(DRIFT_FALSE_ALARMS / 2 / len(table)) * error
    style = kind.pick(yes_or_no=".1%", numeric=".3g")
    what = [f"{r.what}: {r.mean_old:{style}} to {r.mean:{style}} {r.when}" for r in table.itertuples()]
    return pd.DataFrame({"what": what, "value": change.abs() * significant / label_scale(dataset, kind)})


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


def label_leaks(dataset: Dataset, kind: DecisionKind) -> pd.Series:
    """Return how well each feature alone gives the label, from 0 to 1."""
    return leak_strengths(dataset, dataset.targets["label"], numeric=kind.pick(yes_or_no=False, numeric=True))


def leak_strengths(dataset: Dataset, target: pd.Series, *, numeric: bool = False) -> pd.Series:
    """How well each feature alone gives the target: balanced accuracy on held-out rows, or correlation."""
    draw = uniform(dataset.targets["key"].to_numpy(), 4)
    use = (draw < LEAK_ROWS / max(len(draw), 1)) & (target.notna() & (target != UNKNOWN)).to_numpy()
    features, target = dataset.features[use], target[use]
    if numeric:
        numbers = features.select_dtypes("number")
        return numbers.loc[:, numbers.nunique() > 1].corrwith(target).abs().fillna(0)
    learn, classes = uniform(dataset.targets["key"].to_numpy()[use], 5) < 0.5, pd.factorize(target)[0]
    return pd.Series({name: _recall(_levels(column), classes, learn) for name, column in features.items()})


def _levels(column: pd.Series) -> Array:
    if is_numeric(column) and column.nunique() > LEAK_BINS:
        # A common value, such as 0, is told from its neighbours in the bin.
        sizes = column.value_counts()
        common = column.isin(sizes.index[sizes > max(len(column) / LEAK_BINS, MIN_COMMON_ROWS)])
        column = (-1 - column.rank(method="dense")).where(
            common, pd.qcut(column, LEAK_BINS, labels=False, duplicates="drop")
        )
    return pd.factorize(column, use_na_sentinel=False)[0]


def _recall(levels: Array, classes: Array, learn: Array) -> float:
    if learn.all() or not learn.any() or len(np.unique(classes[~learn])) < 2:
        return 0.0
    table = np.zeros((levels.max() + 1, classes.max() + 1))
    np.add.at(table, (levels[learn], classes[learn]), 1)
    guess = (table / np.maximum(table.sum(0), 1)).argmax(1)[levels[~learn]]
    return float(pd.Series(guess == classes[~learn]).groupby(classes[~learn]).mean().mean())
