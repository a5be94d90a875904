"""Run fairgate, with default settings, on the benchmark's cases.

    FAIRGATE_DATA=... .venv/bin/python benchmarks/accuracy.py [CASE ...]

Each case, attribute use and seed adds a line to results/fairgate.jsonl; a second run skips those already
there. It calls the stages that the flow calls, and audits the stored model on the test rows.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from datasets import CASES, TEST_FROM, draw, load, measure

from fairness_lib.data.ingest import ingest
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline.order import select_and_audit
from fairness_lib.policy.loading import parse_policy

RESULTS = Path(__file__).parent / "results" / "fairgate.jsonl"
USES = ("decision", "training")
POLICY = """
name = "benchmark"
data = {{ source = "rows.parquet", label = "label", favourable = [1], row_id = "number", {split} }}
sensitive = {{ group = {{}} }}
rule = [{{ metric = "{case.metric}", by = ["group"], max_gap = {case.limit} }}]
model = {{ objective = "accuracy" }}
mitigation = {{ attribute_use = "{use}" }}
"""


def measured(name: str, seed: int, folder: Path, uses: list[str], planned: bool) -> list[dict]:
    """With `planned`, the peers' test rows are never seen, and the run plans its own test among the rest."""
    case, table = CASES[name], load(CASES[name].dataset)
    held = draw(len(table), seed) >= TEST_FROM
    rows = table[~held] if planned else table.assign(side=np.where(held, "test", "train"))
    rows.assign(number=rows.index + seed * len(table)).to_parquet(folder / "rows.parquet")
    split, test, lines = 'test_share = "auto"' if planned else 'split = "side"', table[held], []
    for use in uses:
        policy = parse_policy(POLICY.format(case=case, use=use, split=split), folder=folder)
        dataset, _ = ingest(policy, Snapshot.take(["rows.parquet"], folder))
        subject, evaluation = select_and_audit(dataset, policy)
        choice, final = subject.model, evaluation["final"]
        decisions = Decider.load(choice.files).decide(Table(test, "the test"))["favourable"]
        lines.append(
            {"case": name, "use": use, "seed": seed, "chosen": choice.record["chosen"]}
            | {"verdict": final["verdict"], "test_share": dataset.facts.get("test_share")}
            | measure(decisions, test["label"], test["group"], case.metric, case.limit)
            | {"candidates": choice.record["candidates"]}
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--uses", nargs="+", choices=USES, default=USES)
    parser.add_argument("--planned", action="store_true", help="plan the test share; give other --results")
    arguments = parser.parse_args()
    arguments.results.parent.mkdir(exist_ok=True)
    arguments.results.touch()
    done = {
        (line["case"], line["seed"]) for line in map(json.loads, arguments.results.read_text().splitlines())
    }
    for name in arguments.cases or CASES:
        for seed in (seed for seed in arguments.seeds if (name, seed) not in done):
            start = time.process_time()
            with tempfile.TemporaryDirectory() as folder:
                lines = measured(name, seed, Path(folder), arguments.uses, arguments.planned)
            with arguments.results.open("a") as results:
                results.writelines(f"{json.dumps(line)}\n" for line in lines)
            print(f"{name}: seed {seed} took {time.process_time() - start:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
