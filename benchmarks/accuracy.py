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

from fairness_lib import audit_decisions
from fairness_lib.data.ingest import ingest
from fairness_lib.models.decider import Decider
from fairness_lib.policy.loading import parse_policy
from fairness_lib.tables.sources import Snapshot
from fairness_lib.workflows.train import select_model

RESULTS = Path(__file__).parent / "results" / "fairgate.jsonl"
USES = ("decision", "training")
POLICY = """
name = "benchmark"
data = {{ source = "rows.parquet", label = "label", favourable = [1], split = "side" }}
sensitive = {{ group = {{}} }}
rule = [{{ metric = "{case.metric}", by = ["group"], max_gap = {case.limit} }}]
model = {{ objective = "accuracy" }}
mitigation = {{ attribute_use = "{use}" }}
"""


def evaluate(name: str, seed: int, folder: Path) -> list[dict]:
    case, table = CASES[name], load(CASES[name].dataset)
    sides = np.where(draw(len(table), seed) >= TEST_FROM, "test", "train")
    table.assign(side=sides).to_parquet(folder / "rows.parquet")
    policies = {use: parse_policy(POLICY.format(case=case, use=use), folder=folder) for use in USES}
    dataset, _ = ingest(policies["training"], Snapshot.take(["rows.parquet"], folder))
    test, lines = table[sides == "test"], []
    for use, policy in policies.items():
        choice = select_model(dataset, policy, diagnose=False).choice
        decisions = Decider.load(choice.files).decide(dataset.inputs(dataset.test))["favourable"]
        audit = audit_decisions(decisions, test[["group"]], labels=test["label"], rules=policy.rule)
        lines.append(
            {
                "case": name,
                "use": use,
                "seed": seed,
                "chosen": choice.record["chosen"],
                "verdict": audit.verdict,
            }
            | measure(decisions, test["label"], test["group"], case.metric, case.limit)
            | {"candidates": choice.record["candidates"]}
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--results", type=Path, default=RESULTS)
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
                lines = evaluate(name, seed, Path(folder))
            with arguments.results.open("a") as results:
                results.writelines(f"{json.dumps(line)}\n" for line in lines)
            print(f"{name}: seed {seed} took {time.process_time() - start:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
