"""Time and peak memory of reading and checking a large table: python benchmarks/ingest.py [ROWS]."""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from fairness_lib.data.checks.representation import run_checks
from fairness_lib.data.ingest import ingest
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.policy.loading import parse_policy

POLICY = """
name = "large"
data = {{ source = "{name}", label = "label", favourable = 1 }}
sensitive = {{ sex = {{}} }}
rule = [{{ metric = "demographic_parity", by = "sex", max_gap = 0.1 }}]
"""


def write(folder: Path, rows: int) -> None:
    """Sixteen numeric features and four categorical ones."""
    random = np.random.default_rng(0)
    columns = {f"x{i}": random.standard_normal(rows).round(5) for i in range(16)}
    for name, levels in [*((f"c{i}", 12) for i in range(4)), ("sex", 2)]:
        columns[name] = pa.array([f"level{i}" for i in range(levels)]).take(
            random.integers(levels, size=rows)
        )
    table = pa.table(columns | {"label": random.integers(2, size=rows)})
    parquet.write_table(table, folder / "large.parquet")
    csv.write_csv(table, folder / "large.csv")


def measure(path: Path) -> str:
    start = time.process_time()
    policy = parse_policy(POLICY.format(name=path.name), folder=path.parent)
    dataset, _ = ingest(policy, Snapshot.take(policy.data.source, policy.folder))
    reading = time.process_time() - start
    import_module("great_expectations")
    start = time.process_time()
    run_checks(dataset, policy)
    checking = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    start = time.process_time()
    (pd.read_csv if path.suffix == ".csv" else pd.read_parquet)(path)
    plain = time.process_time() - start
    return (
        f"{path.suffix}: ingest {reading:.1f} CPU s, {reading / plain:.1f} times pandas' plain read; "
        f"checks {checking:.1f} CPU s after imports; peak {peak:.2f} GiB"
    )


if __name__ == "__main__":
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, fresh:
        fresh.submit(write, Path(name), int(sys.argv[1]) if sys.argv[1:] else 5_000_000).result()
        for line in fresh.map(measure, sorted(Path(name).iterdir())):
            print(line, flush=True)
