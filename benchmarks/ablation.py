"""Which methods and which parts of the search earn their place.

    FAIRGATE_DATA=... OMP_NUM_THREADS=1 python benchmarks/ablation.py

Each case is run with every general method, and again without the one that won. Then it is run by default, and
without each part of the search. Accuracy is on people whom the run never saw: a fifth of a real data set, or
100,000 of a simulated population.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from unittest.mock import patch

import datasets
import numpy as np
import pandas as pd
import populations

from fairness_lib.data.ingest import prepare
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import table_from_frame
from fairness_lib.mitigation.runner import Search
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline.order import select_and_audit
from fairness_lib.policy.loading import parse_policy

METHODS = ["threshold", "constrained", "resample", "reweight", "relabel", "penalty", "adversarial"]
PARTS = {
    "the walk": ("mitigation.choice.tests_in_sequence", lambda _: False),
    "the walk from both ends": ("mitigation.search.fixed_sequence._may_have_two_ends", lambda _: False),
    "further strengths": ("mitigation.runner.tries_for_each", lambda _: 1),
    "the linear share": ("models.training.boosting.FEW_ROWS", 0),
    "the methods in reserve": ("mitigation.choice.ENOUGH", 0),
}
REAL = """name = "case"
data = {{ source = "rows.parquet", label = "y", favourable = [1] }}
sensitive = {{ group = {{}} }}
rule = [{{ metric = "{case.metric}", by = ["group"], max_gap = {case.limit} }}]
model = {{ objective = "accuracy" }}
"""


def cases() -> Iterator[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
    """Yield a policy, an attribute use, the rows of a run and the unseen people."""
    for seed, (case, use) in enumerate(product(datasets.CASES.values(), ("training", "decision")), 100):
        table = datasets.load(case.dataset).rename(columns={"label": "y"})
        held = datasets.draw(len(table), seed) >= datasets.TEST_FROM
        yield REAL.format(case=case), use, table[~held], table[held]
    for seed, (case, people) in enumerate(
        product(populations.CASES.values(), populations.POPULATIONS.values())
    ):
        random = np.random.default_rng(seed)
        yield case.policy(), "training", people.draw(random, case.rows), people.draw(random, 100_000)


def run(
    text: str, use: str, rows: pd.DataFrame, unseen: pd.DataFrame, methods: list[str] | None = None
) -> dict:
    listed = "" if methods is None else f", methods = {methods}"
    policy = parse_policy(f'{text}\nmitigation = {{ attribute_use = "{use}"{listed} }}', folder=Path())
    own, others = (table_from_frame(each, policy.data, Request(others=True)) for each in (rows, unseen))
    subject, evaluation = select_and_audit(prepare(policy, own)[0], policy, diagnose=False)
    decided = Decider.load(subject.model.files).decide(others)["favourable"].to_numpy()
    passed, accuracy = evaluation["final"]["verdict"] == "pass", np.mean(decided == unseen["y"])
    return {"chosen": subject.model.record["chosen"], "passes": int(passed), "points": 100 * accuracy}


def losses(case: tuple) -> Iterator[dict]:
    """Yield what one case loses without each method and each part."""

    def lost(name: str, full: dict, less: dict) -> dict:
        return {"without": name, "wins": full["chosen"] == name} | {
            key: full[key] - less[key] for key in ("passes", "points")
        }

    attempt, searches = Search.attempt, []
    once = cache(lambda method: attempt(searches[-1], method))
    with patch.object(Search, "attempt", lambda search, method: searches.append(search) or once(method)):
        every, usual = run(*case, METHODS), run(*case)
        for name in METHODS:
            others = [each for each in METHODS if each != name]
            yield lost(name, every, run(*case, others) if every["chosen"] == name else every)
        yield lost("all but the default plan", every, usual)
        for name, (place, value) in PARTS.items():
            retrains = name in ("further strengths", "the linear share")
            with (
                patch(f"fairness_lib.{place}", value),
                patch.object(Search, "attempt", attempt if retrains else Search.attempt),
            ):
                yield lost(name, usual, run(*case) if usual["chosen"] != "baseline" or retrains else usual)


if __name__ == "__main__":
    found = []
    for number, case in enumerate(cases(), 1):
        found += losses(case)
        print(
            number,
            [(e["without"], e["passes"], round(e["points"], 2)) for e in found[-13:] if e["points"]],
            flush=True,
        )
    table = pd.DataFrame(found).groupby("without", sort=False)
    print(table[["wins", "passes"]].sum().join(table["points"].agg(["mean", "sem", "max"]).round(2)))
