"""How often a whole run proves a policy, how often wrongly, and at what cost, where the truth is known.

    OMP_NUM_THREADS=1 python benchmarks/cheaper_proof.py CASE [--runs 200] [--population usual] [--one-audit]

Each run draws its own rows. The stored model then decides on fresh people, which gives its true gap and
accuracy. `--one-audit --tables "mitigation = { methods = [] }"` gives the accuracy of the baseline.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
from populations import CASES, POPULATIONS

from fairness_lib.data.ingest import prepare
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import table_from_frame
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline.order import select_and_audit
from fairness_lib.policy.loading import parse_policy

TRUTH_ROWS, LIMIT = 100_000, 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--population", choices=POPULATIONS, default="usual")
    parser.add_argument("--one-audit", action="store_true", help="no walk, and a test share of 20%%")
    parser.add_argument("--tables", default="", help="more tables for the policy, as TOML")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    case, population = CASES[options.case], POPULATIONS[options.population]
    share, gate = ("0.2", "gate = { walk = false }\n") if options.one_audit else ('"auto"', "")
    policy = parse_policy(case.policy(f", test_share = {share}", gate + options.tables), folder=Path())
    people = population.draw(np.random.default_rng(2**32), TRUTH_ROWS)
    everyone = table_from_frame(people, policy.data, Request(others=True))
    results, kinds, start = [], Counter(), time.process_time()
    for seed in range(options.first_seed, options.first_seed + options.runs):
        rows = population.draw(np.random.default_rng(seed), case.rows)
        dataset, _ = prepare(policy, table_from_frame(rows, policy.data, Request(others=True)))
        subject, evaluation = select_and_audit(dataset, policy, diagnose=policy.mitigation.methods is None)
        final = evaluation["final"]
        selected = Decider.load(subject.model.files).decide(everyone)["favourable"].to_numpy()
        results.append(
            (final["verdict"] == "pass", case.gap(people, selected), np.mean(selected == people["y"]))
        )
        kinds[final.get("walk", {}).get("kind", "none")] += 1
        if options.verbose:
            print(seed, results[-1], subject.model.record["chosen"], subject.model.record["reason"])
    passed, gaps, accuracies = map(np.array, zip(*results, strict=True))
    wrong, seconds = passed & (gaps > LIMIT), (time.process_time() - start) / options.runs
    print(f"{options.case}, {options.population}: {passed.mean():.1%} pass, {wrong.mean():.1%} wrongly.")
    for name, among in (("When passing", passed), ("In all", np.ones(len(passed), bool))):
        print(
            f"{name}, the true gap is {gaps[among].mean():.3f}, and accuracy {accuracies[among].mean():.4f}."
        )
    print(f"{options.runs} runs of {seconds:.1f} CPU s. Walks: {dict(kinds)}.")


if __name__ == "__main__":
    main()
