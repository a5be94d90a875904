"""Times predicting against the bare scikit-learn booster that the published model was made from.

Run from the repository's root: OMP_NUM_THREADS=1 python benchmarks/predict_speed.py [ROWS]
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairness_lib import load_model
from fairness_lib.data.simulation import loans
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.sample import Sample

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.published import publish

SIZES = {"small": Boosting(depth=2, trees=100, rate=0.15), "large": Boosting(depth=5, trees=150, rate=0.15)}
# What a user of the bare estimator runs from file to file.
BARE_SCRIPT = """
import sys, joblib, pandas as pd
booster, codes = joblib.load(sys.argv[1])
rows = pd.read_csv(sys.argv[2])
features = pd.DataFrame({name: rows[name].map(own) if own else rows[name] for name, own in codes.items()})
score = booster.predict_proba(features.to_numpy("float32"))[:, 1]
answers = rows[["applicant"]].assign(score=score.round(12), favourable=1 * (score >= 0.5))
answers.to_csv(sys.argv[3], index=False)
"""


@dataclass
class Kept:
    """A learner that also keeps the estimator behind its model."""

    boosting: Boosting
    stable: bool = True
    booster: Any = None
    codes: dict[str, dict[str, float]] = field(default_factory=dict)

    def fit(self, sample: Sample) -> Scorer:
        self.booster, ranks = self.boosting.grow(sample)
        for feature, table in zip(sample.schema.features, ranks.tables, strict=True):
            self.codes[feature.name] = dict(zip(feature.categories, table.tolist(), strict=False))
        return self.boosting.fit(sample)


def cpu_seconds(work: Callable[[], object]) -> float:
    """The least of two tries, child processes included."""

    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    tries = []
    for _ in range(2):
        start = used()
        work()
        tries.append(used() - start)
    return min(tries)


def compare(size: str, rows: pd.DataFrame, folder: Path) -> None:
    import joblib

    live = publish(folder / size, loans(rows=40_000), learner=(kept := Kept(SIZES[size])))
    model = load_model("loans", live.store.location)
    coded = {name: rows[name].map(own) if own else rows[name] for name, own in kept.codes.items()}
    matrix = np.ascontiguousarray(pd.DataFrame(coded), np.float32)
    distance = np.abs(kept.booster.predict_proba(matrix)[:, 1] - model.predict(rows)["score"]).max()
    print(f"{size}: {kept.boosting.trees} trees of depth {kept.boosting.depth}; scores within {distance:.0e}")

    joblib.dump((kept.booster, kept.codes), bare := folder / "bare.joblib")
    data, output = folder / "rows.csv", folder / "out.csv"
    command = [
        Path(sys.executable).with_name("fairgate"),
        "predict",
        "loans",
        data,
        "-o",
        output,
        *live.options,
    ]
    cases: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "frame, against a ready matrix": (
            lambda: model.predict(rows),
            lambda: kept.booster.predict_proba(matrix),
        ),
        "CSV to CSV, against a script": (
            lambda: subprocess.run(command, check=True, capture_output=True),
            lambda: subprocess.run(
                [sys.executable, "-c", BARE_SCRIPT, bare, data, f"{bare}.csv"], check=True
            ),
        ),
    }
    for name, works in cases.items():
        ours, theirs = map(cpu_seconds, works)
        print(f"  {name}: {ours:.2f} and {theirs:.2f} CPU seconds, ratio {ours / theirs:.2f}", flush=True)


def main() -> None:
    rows = loans(rows=int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000, seed=1)
    with tempfile.TemporaryDirectory() as scratch:
        rows.to_csv(Path(scratch) / "rows.csv", index=False)
        for size in SIZES:
            compare(size, rows, Path(scratch))


if __name__ == "__main__":
    main()
