"""What a diagnosis costs beside cross-validating a baseline on Adult, and how often it is right.

Run as: FAIRGATE_DATA=<folder holding adult/> OMP_NUM_THREADS=1 python benchmarks/diagnosis.py
Exits with 1 if the diagnosis is the slower.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict

from fairness_lib import diagnose
from fairness_lib.data.simulation import loans

COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)
SOURCES = ("historical", "representation", "measurement", "aggregation")
REPEATS = 5


def read_adult(folder: Path) -> pd.DataFrame:
    parts = [
        pd.read_csv(folder / name, names=COLUMNS.split(), skipinitialspace=True, na_values="?", comment="|")
        for name in ("adult.data", "adult.test")
    ]
    data = pd.concat(parts, ignore_index=True)
    return data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), "category"))


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def time_on_adult(data: pd.DataFrame) -> float:
    """Prints the timings, and returns the worst ratio to cross-validation."""
    features, groups = data.drop(columns=["fnlwgt", "race", "sex", "income"]), data[["sex", "race"]]
    target = data.income.str.startswith(">").to_numpy()
    baseline = HistGradientBoostingClassifier(random_state=0).fit(features, target)
    decisions = cross_val_predict(baseline, features, target, cv=5)
    jobs: dict[str, Callable[[], object]] = {
        "five-fold cross-validation": lambda: cross_val_predict(baseline, features, target, cv=5),
        "diagnose, with its own model": lambda: diagnose(features, target, groups),
        "diagnose, with the baseline": lambda: diagnose(
            features,
            target,
            groups,
            score=lambda rows: baseline.predict_proba(rows)[:, 1],
            decisions=decisions,
        ),
    }
    # Taking turns spreads any other load on the machine over all the jobs.
    rounds = [[cpu_seconds(job) for job in jobs.values()] for _ in range(REPEATS)]
    seconds = [median(times) for times in zip(*rounds, strict=True)]
    for name, spent in zip(jobs, seconds, strict=True):
        print(f"{name:30} {spent:5.2f} CPU s   ratio {spent / seconds[0]:.2f}")
    return max(seconds[1:]) / seconds[0]


def sources_named(rows: int, seed: int, strengths: dict[str, float]) -> str:
    data = loans(rows=rows, seed=seed, **strengths)
    features = data.drop(columns=["applicant", "sex", "repaid"])
    result = diagnose(features, data.repaid == "yes", data[["sex"]], seed=seed)
    return " + ".join(finding["source"] for finding in result["findings"]) or "nothing"


def main() -> int:
    if "FAIRGATE_DATA" not in os.environ:
        sys.exit("Set FAIRGATE_DATA to the folder that holds adult/adult.data and adult/adult.test.")
    ratio = time_on_adult(read_adult(Path(os.environ["FAIRGATE_DATA"], "adult")))
    for rows in (2_000, 20_000):
        for strengths in [{}, *({source: 1.0} for source in SOURCES)]:
            named = Counter(sources_named(rows, seed, strengths) for seed in range(10))
            print(f"{rows:6,} rows, {next(iter(strengths), 'none'):14} on: named {dict(named)}")
    return int(ratio > 1)


if __name__ == "__main__":
    sys.exit(main())
