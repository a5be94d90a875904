"""The benchmark's cases, data, splits and scoring, shared by fairgate and its peers.

The peers run in an environment without fairgate, so this imports only NumPy and pandas.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

TUNE_FROM = 0.6
TEST_FROM = 0.8
Z_ONE_SIDED_95 = 1.645

ADULT_COLUMNS = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education_num",
    "marital_status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital_gain",
    "capital_loss",
    "hours_per_week",
    "native_country",
    "income",
]

# For each rate that a metric compares, the labels of the rows that it is taken over.
RATES = {
    "demographic_parity": [(0, 1)],
    "equal_opportunity": [(1,)],
    "equalized_odds": [(1,), (0,)],
}


@dataclass(frozen=True)
class Case:
    dataset: str
    metric: str
    limit: float


CASES = {
    "adult-dp": Case("adult", "demographic_parity", 0.10),
    "compas-dp": Case("compas", "demographic_parity", 0.10),
    "bank-dp": Case("bank", "demographic_parity", 0.10),
    "law-dp": Case("law", "demographic_parity", 0.10),
    "adult-eo": Case("adult", "equal_opportunity", 0.08),
    "compas-eo": Case("compas", "equal_opportunity", 0.10),
    "law-eo": Case("law", "equal_opportunity", 0.10),
    "adult-odds": Case("adult", "equalized_odds", 0.08),
    "compas-odds": Case("compas", "equalized_odds", 0.10),
    "law-odds": Case("law", "equalized_odds", 0.10),
}


def _adult(folder: Path) -> pd.DataFrame:
    parts = [
        pd.read_csv(folder / "adult" / name, names=ADULT_COLUMNS, skipinitialspace=True, comment="|")
        for name in ("adult.data", "adult.test")
    ]
    rows = pd.concat(parts, ignore_index=True)
    features = rows.drop(columns=["sex", "race", "fnlwgt", "income"])
    return features.assign(group=rows["sex"], label=rows["income"].str.startswith(">50K"))


def _compas(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "compas" / "compas-scores-two-years.csv")
    rows = rows[rows["race"].isin(["African-American", "Caucasian"])].reset_index(drop=True)
    features = rows[
        ["age", "juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count", "c_charge_degree"]
    ]
    return features.assign(group=rows["race"], label=rows["two_year_recid"] == 0)


def _bank(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "bank_marketing" / "bank-additional-full.csv", sep=";")
    # A call's duration is known only once its outcome is.
    features = rows.drop(columns=["duration", "age", "y"])
    group = np.where(rows["age"].between(25, 59), "25 to 59", "under 25 or 60+")
    return features.assign(group=group, label=rows["y"] == "yes")


def _law(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "law_school" / "law_data.csv")
    group = np.where(rows["race"] == "White", "White", "Non-White")
    return rows[["LSAT", "UGPA", "region_first"]].assign(group=group, label=rows["ZFYA"] > 0)


READERS = {"adult": _adult, "compas": _compas, "bank": _bank, "law": _law}


def load(dataset: str) -> pd.DataFrame:
    """Read the features, a text `group` and a 0/1 `label` (1 is favourable) from FAIRGATE_DATA."""
    folder = os.environ.get("FAIRGATE_DATA")
    if not folder:
        raise RuntimeError("Set FAIRGATE_DATA to the folder that holds the benchmark's data sets.")
    return READERS[dataset](Path(folder)).astype({"label": int})


def draw(rows: int, seed: int) -> np.ndarray:
    """Give each row a uniform number: it tests from TEST_FROM up, and tunes from TUNE_FROM to there."""
    return np.random.default_rng(seed).random(rows)


def measure(
    decisions: ArrayLike, labels: ArrayLike, groups: ArrayLike, metric: str, limit: float
) -> dict[str, float | bool]:
    """Score 0/1 decisions about two groups.

    `gap` is the largest among the metric's rates, and `over` says that it is beyond the limit.
    `proved` says that every rate's gap plus 1.645 standard errors is within the limit.
    """
    decisions, labels, groups = np.asarray(decisions), np.asarray(labels), np.asarray(groups)
    names = np.unique(groups)
    if len(names) != 2:
        raise ValueError(f"Expected two groups, got {names.tolist()}.")
    gaps, bounds = [], []
    for counted in RATES[metric]:
        samples = [decisions[np.isin(labels, counted) & (groups == name)] for name in names]
        if not all(len(sample) for sample in samples):
            raise ValueError(f"{metric} is undefined: a group has no rows with a label in {counted}.")
        gap = abs(samples[0].mean() - samples[1].mean())
        error = np.sqrt(sum(sample.var() / len(sample) for sample in samples))
        gaps.append(gap)
        bounds.append(gap + Z_ONE_SIDED_95 * error)
    return {
        "accuracy": float(np.mean(decisions == labels)),
        "gap": float(max(gaps)),
        "over": bool(max(gaps) > limit),
        "proved": bool(max(bounds) <= limit),
    }
