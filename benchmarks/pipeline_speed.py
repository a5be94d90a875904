"""Time whole runs of `fairgate run`, Prefect's start included, as ratios within one sitting.

adult   a cold run on Adult, against one Fairlearn ExponentiatedGradient fit (needs FAIRGATE_DATA)
scale   a cold run on --rows simulated rows of 20 features, against one on a tenth of them
huge    a cold run on --huge-rows such rows, which works on a sample of them
jobs    a cold run on 20,000 rows, under a rule within each of 100 and 2,000 jobs
cached  a fully cached run, against an empty Prefect flow and against a trial
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import parquet

ROOT = Path(__file__).parents[1]
FAIRGATE = Path(sys.executable).with_name("fairgate")
EMPTY_FLOW = "from prefect import flow\n\n@flow\ndef empty():\n    pass\n\n"
ON_OUR_SERVER = (
    "from fairgate.deployments.servers import any_server\n\n"
    "with any_server() as wait:\n    from empty import empty\n    wait()\n    empty()\n"
)
POLICY = """
name = "simulated"
data = { source = "rows.parquet", label = "label", favourable = [1] }
sensitive = { group = {} }
rule = [{ metric = "demographic_parity", by = ["group"], max_gap = 0.10 }]
"""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak: int
    output: str

    def __str__(self) -> str:
        return f"{self.wall:7.1f} s wall {self.cpu:7.1f} s CPU {self.peak / 2**30:6.2f} GiB"


def measure(*command: object, cwd: Path, home: Path) -> Cost:
    """The peak is the biggest process's own, or the whole tree's as sampled ten times a second."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
        "DO_NOT_TRACK": "true",
    }
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), cwd=cwd, env=environment, stdout=out, stderr=err)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
                )
            time.sleep(0.1)
        wall, usage = time.perf_counter() - started, ended[2]
        out.seek(0), err.seek(0)
        if os.waitstatus_to_exitcode(ended[1]) not in (0, 3):
            sys.exit(err.read())
        return Cost(wall, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024), out.read())


def run(policy: Path, title: str) -> Cost:
    cost = measure(FAIRGATE, "run", policy, "--json", cwd=policy.parent, home=policy.parent / "prefect")
    document = json.loads(cost.output)
    print(f"{title:34}{cost}  {document['verdict']}, {document['chosen']}")
    print(
        "   ",
        ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in document["stages"]),
        flush=True,
    )
    return cost


def simulated(rows: int, seed: int) -> pa.Table:
    """Sixteen numbers and four categories, some of which follow the group, so that the baseline fails."""
    random = np.random.default_rng(seed)
    group = random.random(rows) < 0.4
    shifts, weights = np.r_[0.9, 0.5, np.zeros(14)], np.r_[1.0, 0.6, np.linspace(0.8, 0, 14)]
    numbers = random.standard_normal((rows, 16), np.float32) + np.outer(group, shifts).astype(np.float32)
    codes = random.integers(6, size=(rows, 4), dtype=np.int8)
    merit = numbers @ weights + 0.5 * numbers[:, 2] * numbers[:, 3] + 0.2 * (codes[:, 0] - 2.5)
    frame = pd.DataFrame(numbers, columns=[f"x{i}" for i in range(16)]).assign(
        **{f"kind{i}": pd.Categorical.from_codes(codes[:, i], list("abcdef")) for i in range(4)},
        group=pd.Categorical.from_codes(group.astype(np.int8), ["first", "second"]),
        label=(merit + random.logistic(size=rows) > 0.5).astype(np.int8),
    )
    return pa.Table.from_pandas(frame)


def simulate(folder: Path, rows: int, part: int = 5_000_000) -> Path:
    folder.mkdir()
    with parquet.ParquetWriter(
        folder / "rows.parquet", simulated(1, 0).schema, use_dictionary=False
    ) as writer:
        for seed, start in enumerate(range(0, rows, part)):
            writer.write_table(simulated(min(part, rows - start), seed))
    (folder / "policy.toml").write_text(POLICY)
    return folder / "policy.toml"


def adult(folder: Path, arguments: argparse.Namespace) -> None:
    data = Path(os.environ["FAIRGATE_DATA"]).resolve()
    policy = folder / "adult.toml"
    policy.write_text((ROOT / "examples" / "adult.toml").read_text().replace('"data/', f'"{data}/'))
    ours = run(policy, "cold run on Adult")
    command = [arguments.peers, ROOT / "benchmarks" / "peers.py", "--time-reduction"]
    fit = json.loads(measure(*command, cwd=Path.cwd(), home=folder).output)
    print(f"{'one Fairlearn fit':34}{fit['wall_seconds']:7.1f} s wall {fit['cpu_seconds']:7.1f} s CPU")
    print(f"ratio: {ours.wall / fit['wall_seconds']:.2f} wall, {ours.cpu / fit['cpu_seconds']:.2f} CPU")


def scale(folder: Path, arguments: argparse.Namespace) -> None:
    sizes = (arguments.rows // 10, arguments.rows)
    small, large = (run(simulate(folder / str(rows), rows), f"cold run on {rows:,} rows") for rows in sizes)
    print(f"ratio: {large.wall / small.wall:.2f} wall, {large.cpu / small.cpu:.2f} CPU")


def huge(folder: Path, arguments: argparse.Namespace) -> None:
    cost = run(simulate(folder / "huge", arguments.huge_rows), f"cold run on {arguments.huge_rows:,} rows")
    print(json.loads(cost.output)["notes"][0])


def jobs(folder: Path, arguments: argparse.Namespace) -> None:
    for count in (2000, 100):
        policy = simulate(folder / str(count), 20_000)
        rows = pd.read_parquet(source := policy.with_name("rows.parquet"))
        rows.assign(job=[f"job {at % count}" for at in range(len(rows))]).to_parquet(source)
        policy.write_text(POLICY.replace("max_gap", 'within = ["job"], max_gap'))
        run(policy, f"cold run within {count:,} jobs")


def cached(folder: Path, arguments: argparse.Namespace) -> None:
    policy = simulate(folder / "cached", arguments.cached_rows)
    (folder / "empty.py").write_text(EMPTY_FLOW)
    run(policy, f"cold run on {arguments.cached_rows:,} rows")
    again = [FAIRGATE, "run", policy, "--json", "--store", policy.parent / ".fairgate"]
    commands = {
        "cached run": again,
        "cached trial": [*again, "--trial"],
        "empty flow, Prefect's own server": [sys.executable, "-c", "from empty import empty; empty()"],
        "empty flow, fairgate's server": [sys.executable, "-c", ON_OUR_SERVER],
    }
    # The first round is left out: in it Prefect makes its database.
    rounds = [
        {title: measure(*command, cwd=folder, home=folder / "prefect") for title, command in commands.items()}
        for _ in range(arguments.repeats + 1)
    ][1:]
    runs = [json.loads(each[title].output) for each in rounds for title in ("cached run", "cached trial")]
    if not all(stage["cached"] for each in runs for stage in each["stages"]):
        sys.exit("A stage was not cached.")
    wall = {title: statistics.median(each[title].wall for each in rounds) for title in commands}
    cpu = {title: statistics.median(each[title].cpu for each in rounds) for title in commands}
    for title in commands:
        ratios = f"{wall['cached run'] / wall[title]:.2f} wall, {cpu['cached run'] / cpu[title]:.2f} CPU"
        print(f"{title:34}{wall[title]:7.1f} s wall {cpu[title]:7.1f} s CPU   cached run over this: {ratios}")


PARTS = {"adult": adult, "scale": scale, "huge": huge, "jobs": jobs, "cached": cached}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--rows", type=int, default=5_000_000, help="the larger size for scale")
    parser.add_argument("--huge-rows", type=int, default=50_000_000)
    parser.add_argument("--cached-rows", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3, help="rounds for cached; the median is shown")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers" / "bin" / "python")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder), arguments)


if __name__ == "__main__":
    main()
