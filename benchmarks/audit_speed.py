"""What an audit costs beside plain counting and beside Fairlearn, and the command's peak memory.

Run as: OMP_NUM_THREADS=1 python benchmarks/audit_speed.py [ROWS IN THE PARQUET FILE]
The file is written to a temporary folder and removed. Exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from statistics import median

ROWS, GROUPS = 1_000_000, 10
NAMES = [f"group {number}" for number in range(GROUPS)]
POLICY = """
name = "large"
data = { source = "rows.parquet", label = "repaid", favourable = [1] }
sensitive = { origin = {}, sex = {} }
decisions = { column = "score", favourable_from = 0.5 }
rule = [{ metric = "equalized_odds", by = ["origin", "sex"], max_gap = 0.1 }]
"""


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


def write_rows(path: Path, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    random, writer = np.random.default_rng(0), None
    for start in range(0, rows, ROWS):
        size = min(ROWS, rows - start)
        score = random.random(size, np.float32)
        piece = pa.table(
            {
                "origin": pa.array(NAMES).take(random.integers(0, GROUPS, size)),
                "sex": pa.array(["F", "M"]).take(random.integers(0, 2, size)),
                "score": score,
                "repaid": (random.random(size) < score).astype(np.int64),
            }
        )
        writer = writer or parquet.ParquetWriter(path, piece.schema)
        writer.write_table(piece)
    if writer:
        writer.close()


def on_disk(rows: int) -> bool:
    """Runs while this process is still small, since a child's peak memory starts from its parent's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.toml").write_text(POLICY)
        writer = get_context("spawn").Process(target=write_rows, args=(folder / "rows.parquet", rows))
        writer.start()
        writer.join()
        command = [Path(sys.executable).with_name("fairgate"), "audit", "policy.toml", "--json"]
        with (folder / "audit.json").open("w") as output:
            child = subprocess.Popen(command, cwd=folder, stdout=output)
            usage = os.wait4(child.pid, 0)[2]
        audited = json.loads((folder / "audit.json").read_text())["rows"]
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"{audited:,} Parquet rows: {peak:.0f} MiB at most, {usage.ru_utime + usage.ru_stime:.0f} CPU seconds"
    )
    return audited == rows and peak < 1024


if __name__ == "__main__":
    met = [on_disk(int(sys.argv[1]) if sys.argv[1:] else 100_000_000)]
    met += [in_memory(kind) for kind in ("str", "category", "int64")]
    sys.exit(not all(met))
