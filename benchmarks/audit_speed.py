"""What an audit costs beside DuckDB, plain counting and Fairlearn, and the command's peak memory.

Run as: OMP_NUM_THREADS=1 python benchmarks/audit_speed.py [ROWS IN THE PARQUET FILE] [CASE ...]
The file is written to a temporary folder and removed. Exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROWS, GROUPS = 1_000_000, 10
# The time of the same audit on so few rows is its start-up.
START_UP_ROWS = 1000
NAMES = [f"group {number}" for number in range(GROUPS)]
POLICY = """
name = "large"
data = {{ source = "{source}", label = "repaid", favourable = [1]{data} }}
sensitive = {{ origin = {{}}, sex = {{}} }}
decisions = {{ {decisions} }}
rule = [{{ metric = "equalized_odds", by = ["origin", "sex"], max_gap = 0.1 }}]
"""
DECIDED, SCORED = 'column = "approved", favourable = [1]', 'column = "score", favourable_from = 0.5'
GROUPED = "SELECT origin, sex, approved, repaid, count(*) FROM '{source}' GROUP BY ALL"
BY_PERSON = """
SELECT origin, sex, n, approved, repaid, right_ones, count(*) FROM (
    SELECT first(origin) AS origin, first(sex) AS sex, count(*) AS n, sum(approved) AS approved,
        sum(repaid) AS repaid, sum(approved * repaid) AS right_ones
    FROM '{source}' GROUP BY person
) GROUP BY ALL
"""
COUNTING = """
import duckdb, sys, time
database, start = duckdb.connect(config={"threads": 1}), time.process_time()
database.execute("SET enable_progress_bar = false").execute(sys.argv[1]).fetchall()
print(time.process_time() - start)
"""


class Case(NamedTuple):
    """A policy's keys, the query that it is timed against, and how many times as long it may take."""

    data: str
    query: str
    target: float | None = None
    decisions: str = DECIDED
    # The narrow file has only the four audited columns, so there is nothing to search for people or slices.
    file: str = "wide"


CASES = {
    "narrow": Case("", GROUPED, 2, file="narrow"),
    "plain": Case("", GROUPED, 2),
    "row_id": Case(', row_id = "row"', BY_PERSON, 2),
    "id": Case(', id = "person"', BY_PERSON, 3),
    "time": Case(', time = "day", weight = "weight"', BY_PERSON),
    "id-time": Case(', id = "person", time = "day"', BY_PERSON),
    "id-scores": Case(', id = "person"', BY_PERSON, decisions=SCORED),
}


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def in_memory(kind: str) -> bool:
    import numpy as np
    import pandas as pd
    from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate

    from fairness_lib import Rule, audit_decisions

    random = np.random.default_rng(0)
    codes, (labels, decisions) = random.integers(0, GROUPS, ROWS), random.integers(0, 2, (2, ROWS))
    groups = pd.DataFrame(
        {"g": codes if kind == "int64" else pd.Series(NAMES).take(codes).astype(kind).array}
    )
    rules = [Rule("equalized_odds", by=["g"], max_gap=0.1)]
    metrics = {"rate": selection_rate, "tpr": true_positive_rate, "fpr": false_positive_rate}
    jobs = (
        lambda: audit_decisions(decisions, groups, labels=labels, rules=rules),
        lambda: np.bincount(pd.factorize(groups.g)[0] * 4 + labels * 2 + decisions),
    )
    ours, counting = map(median, zip(*([cpu_seconds(job) for job in jobs] for _ in range(21)), strict=True))
    theirs = cpu_seconds(
        lambda: MetricFrame(metrics=metrics, y_true=labels, y_pred=decisions, sensitive_features=groups.g)
    )
    print(
        f"Groups as {kind}: {1000 * ours:.1f} ms, {ours / counting:.1f} times counting, "
        f"{theirs / ours:.0f} times as fast as MetricFrame"
    )
    return ours <= 3 * counting and theirs >= 100 * ours


def write_rows(folder: Path, rows: int) -> None:
    """Write the two files in shuffled order, with about three rows to a person."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    random, writers = np.random.default_rng(0), {}
    for start in range(0, rows, ROWS):
        size = min(ROWS, rows - start)
        score, person = random.random(size, np.float32), random.integers(0, rows * 3 // 8, size)
        narrow = {
            "origin": pa.array(NAMES).take(person % GROUPS),
            "sex": pa.array(["F", "M"]).take(person // GROUPS % 2),
            "approved": (score >= 0.5).astype(np.int64),
            "repaid": (random.random(size) < score).astype(np.int64),
        }
        wide = narrow | {
            "row": (start + np.arange(size)) * 2_654_435_761 % 2**32,
            "person": person,
            "score": score,
            "day": np.datetime64("2024-01-01") + random.integers(0, 730, size),
            "weight": random.uniform(0.5, 2, size),
        }
        for name, piece in (("narrow", pa.table(narrow)), ("wide", pa.table(wide))):
            if name not in writers:
                writers[name] = parquet.ParquetWriter(folder / f"{name}-{rows}.parquet", piece.schema)
            writers[name].write_table(piece)
    for writer in writers.values():
        writer.close()


def audit(folder: Path, case: Case, rows: int) -> tuple[float, float]:
    """Return the command's CPU seconds, and its peak memory in MiB."""
    policy = POLICY.format(source=f"{case.file}-{rows}.parquet", data=case.data, decisions=case.decisions)
    (folder / "policy.toml").write_text(policy)
    command = [Path(sys.executable).with_name("fairgate"), "audit", "policy.toml", "--json"]
    with (folder / "audit.json").open("w") as output:
        child = subprocess.Popen(command, cwd=folder, stdout=output)
        usage = os.wait4(child.pid, 0)[2]
    assert json.loads((folder / "audit.json").read_text())["rows"] == rows
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def on_disk(rows: int, names: list[str]) -> Iterator[bool]:
    """Runs while this process is still small, since a child's peak memory starts from its parent's."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for size in (START_UP_ROWS, rows):
            writer = get_context("spawn").Process(target=write_rows, args=(folder, size))
            writer.start()
            writer.join()

        @cache
        def duckdb_seconds(query: str) -> float:
            return float(subprocess.check_output([sys.executable, "-c", COUNTING, query], cwd=folder))

        for name in names:
            case = CASES[name]
            floor = duckdb_seconds(case.query.format(source=f"{case.file}-{rows}.parquet"))
            start_up = min(audit(folder, case, START_UP_ROWS)[0] for _ in range(2))
            seconds, peak = audit(folder, case, rows)
            ratio = (seconds - start_up) / floor
            print(
                f"{name}, {rows:,} rows: {seconds - start_up:.2f} s beyond {start_up:.2f} s of start-up, "
                f"{ratio:.1f} times DuckDB's {floor:.2f} s, {peak:.0f} MiB at most"
            )
            yield peak < 2048 and ratio <= (case.target or ratio)


if __name__ == "__main__":
    met = list(on_disk(int(sys.argv[1]) if sys.argv[1:] else 20_000_000, sys.argv[2:] or list(CASES)))
    met += [in_memory(kind) for kind in ("str", "category", "int64") if not sys.argv[2:]]
    sys.exit(not all(met))
