"""Counts monitoring's alarms on simulated loans: on unchanged windows, and with one group's feature shifted.

Run from the repository's root: python benchmarks/monitor_alarms.py
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from fairness_lib.data.columns import rows_of
from fairness_lib.data.simulation import loans
from fairness_lib.monitoring.judging import judge_window
from fairness_lib.tables.headers import Request
from fairness_lib.tables.reading import table_from_frame
from fairness_lib.training.linear import Linear

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.published import publish

MODELS, TRAINING_ROWS, POPULATION = 12, 10_000, 200_000
WINDOW_ROWS = (200, 2000, 20_000)
# Windows for each model and size, by the shift in women's credit scores, in standard deviations.
WINDOWS = {0.0: 25, 0.5: 5, 1.0: 5}
CREDIT_SCORE_SPREAD = 50


def alarms_of(seed: int, folder: Path) -> dict[tuple[float, int], list[bool]]:
    live = publish(folder, loans(rows=TRAINING_ROWS, seed=seed), learner=Linear() if seed % 2 else None)
    people, random = loans(rows=POPULATION, seed=MODELS + seed), np.random.default_rng(seed)
    labels, record, found = (people["repaid"] == "yes").to_numpy(float), live.policy.record(), {}
    for shift, windows in WINDOWS.items():
        scores = people["credit_score"] - shift * CREDIT_SCORE_SPREAD * (people["sex"] == "female")
        request = Request(others=True, skip=("applicant",))
        table = table_from_frame(people.assign(credit_score=scores), live.policy.data, request)
        outcomes = live.decider.decide(table)["favourable"].to_numpy()
        # Unchanged windows have labels, which adds comparisons; shifted ones must be caught without.
        rows = rows_of(table, live.policy, outcomes, None if shift else labels, None)
        for size in WINDOW_ROWS:
            drawn = (rows.take(random.integers(POPULATION, size=size)) for _ in range(windows))
            found[shift, size] = [judge_window(w, live.policy, live.audit, record)["alarm"] for w in drawn]
    return found


def main() -> None:
    alarms = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(MODELS):
            for case, found in alarms_of(seed, Path(scratch) / str(seed)).items():
                alarms[case].append(found)
    for (shift, size), found in alarms.items():
        table = np.array(found)
        print(
            f"shift {shift}, {size:>6,} rows: {table.sum()} alarms in {table.size} windows; "
            f"by model, {table.sum(1).min()} to {table.sum(1).max()} of {table.shape[1]}"
        )


if __name__ == "__main__":
    main()
