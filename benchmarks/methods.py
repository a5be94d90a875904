"""Measure the methods that see no group labels, on Adult.

FAIRGATE_DATA=... .venv/bin/python benchmarks/methods.py
"""

import numpy as np
from datasets import TEST_FROM, draw, load, measure

from fairness_lib.mitigation import ARL, LatentGroups, Related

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


if __name__ == "__main__":
    without_labels()
