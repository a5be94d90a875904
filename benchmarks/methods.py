"""Measure the methods that see no group labels, on Adult, and time the exact threshold solver.

FAIRGATE_DATA=... .venv/bin/python benchmarks/methods.py
"""

import time

import numpy as np
from datasets import TEST_FROM, draw, load, measure

from fairness_lib import Rule
from fairness_lib.mitigation import ARL, LatentGroups, Related
from fairness_lib.mitigation.search.solvers import CutoffCurve, solve

RELATED = ("relationship", "marital_status")
WITHOUT_LABELS = {
    "the same network, unmitigated": Related(related=RELATED, strength=0),
    "related": Related(related=RELATED),
    "latent_groups, on the related features": LatentGroups(related=RELATED),
    "latent_groups, on all features": LatentGroups(),
    "arl": ARL(),
}


def without_labels() -> None:
    table = load("adult")
    features = table.drop(columns=["group", "label"])
    for name, method in WITHOUT_LABELS.items():
        figures = []
        for seed in range(3):
            test = draw(len(table), seed) >= TEST_FROM
            decisions = method.fit(features[~test], table["label"][~test]).predict(features[test])
            found = measure(decisions, table["label"][test], table["group"][test], "demographic_parity", 0.1)
            figures.append((found["gap"], found["accuracy"]))
        print("{}: gap {:.3f}, accuracy {:.4f}".format(name, *np.mean(figures, axis=0)), flush=True)


def solver_speed(rows: int = 1_000_000, groups: int = 10) -> None:
    random, size = np.random.default_rng(0), rows // groups
    margins = random.normal(np.linspace(-1, 1, groups)[:, None], 1.5, (groups, size))
    labels = random.logistic(size=margins.shape) < margins
    for metric in ("demographic_parity", "equal_opportunity", "equalized_odds"):
        start, rule = time.process_time(), Rule(metric, by=["group"], max_gap=0.05)
        curves = [
            CutoffCurve.of(m, y, np.ones(size), 2.0 * y - 1) for m, y in zip(margins, labels, strict=True)
        ]
        solve(curves, [rule], [[np.zeros(groups)] * len(rule.rates)])
        print(f"exact solver, {metric}: {time.process_time() - start:.2f} CPU s", flush=True)


if __name__ == "__main__":
    solver_speed()
    without_labels()
