"""Run Fairlearn, error-parity and OxonFair on the benchmark's cases.

    python -m venv .venv-peers
    .venv-peers/bin/pip install -r benchmarks/peers-requirements.txt
    FAIRGATE_DATA=... .venv-peers/bin/python benchmarks/peers.py [CASE ...]

Each case, peer, aim and seed adds a line to results/peers.jsonl; a second run skips those already there.
The aim is the gap that the peer was asked for, and null for no mitigation. A line's seconds include the base
models that its peer needs, although these are fitted only once for each split.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import CASES, TEST_FROM, TUNE_FROM, draw, load, measure
from error_parity import RelaxedThresholdOptimizer
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from oxonfair import DataDict, FairPredictor, group_metrics
from sklearn.ensemble import HistGradientBoostingClassifier

RESULTS = Path(__file__).parent / "results" / "peers.jsonl"
SEEDS = range(10)
SHARES_OF_LIMIT = (1, 0.75, 0.5, 0.25, 0)
# The reduction refits the model dozens of times, so it gets only a few settings.
REDUCTION_AIMS = {"compas-dp": (0.10, 0.06, 0.02), "law-dp": (0.10, 0.06, 0.02), "adult-dp": (0.06,)}

# Fairlearn and error-parity use the same names.
CONSTRAINTS = {
    "demographic_parity": "demographic_parity",
    "equal_opportunity": "true_positive_rate_parity",
    "equalized_odds": "equalized_odds",
}
OXONFAIR_CONSTRAINTS = {
    "demographic_parity": group_metrics.demographic_parity,
    "equal_opportunity": group_metrics.equal_opportunity,
    # OxonFair's plain `equalized_odds` averages the two gaps; the limit is on the larger.
    "equalized_odds": group_metrics.equalized_odds_max,
}


def clock() -> np.ndarray:
    """CPU and wall seconds."""
    return np.array([time.process_time(), time.perf_counter()])


def booster() -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(early_stopping=True, random_state=0)


@dataclass(frozen=True)
class Rows:
    features: pd.DataFrame
    label: np.ndarray
    group: np.ndarray

    def where(self, mask: np.ndarray) -> "Rows":
        return Rows(self.features[mask], self.label[mask], self.group[mask])


@cache
def encoded(dataset: str) -> Rows:
    table = load(dataset)
    features = table.drop(columns=["group", "label"])
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    # error-parity wants the groups numbered from 0.
    return Rows(features, table["label"].to_numpy(), pd.factorize(table["group"], sort=True)[0])


class Split:
    """One seed's rows, and the base models that its peers share."""

    def __init__(self, dataset: str, seed: int) -> None:
        rows = encoded(dataset)
        u = draw(len(rows.label), seed)
        self.seed = seed
        self.train = rows.where(u < TEST_FROM)
        self.tune = rows.where((u >= TUNE_FROM) & (u < TEST_FROM))
        self.test = rows.where(u >= TEST_FROM)
        fit = rows.where(u < TUNE_FROM)
        self._tasks = {
            "unmitigated": (self.train.features, self.train.label),
            "label": (fit.features, fit.label),
            "group": (fit.features, fit.group),
        }
        self.models: dict[str, HistGradientBoostingClassifier] = {}
        self._seconds: dict[str, np.ndarray] = {}

    def prepare(self, model: str) -> np.ndarray:
        """Fit a base model unless it is there already, and return the seconds that its fit took."""
        if model not in self.models:
            start = clock()
            self.models[model] = booster().fit(*self._tasks[model])
            self._seconds[model] = clock() - start
        return self._seconds[model]


def unmitigated(split: Split, metric: str, aim: None) -> np.ndarray:
    return split.models["unmitigated"].predict(split.test.features)


def threshold_optimizer(split: Split, metric: str, aim: float) -> np.ndarray:
    tune, test = split.tune, split.test
    peer = ThresholdOptimizer(
        estimator=split.models["label"],
        constraints=CONSTRAINTS[metric],
        prefit=True,
        predict_method="predict_proba",
        tol=aim or None,
    )
    peer.fit(tune.features, tune.label, sensitive_features=tune.group)
    return peer.predict(test.features, sensitive_features=test.group, random_state=0)


def error_parity(split: Split, metric: str, aim: float) -> np.ndarray:
    tune, test = split.tune, split.test
    peer = RelaxedThresholdOptimizer(
        predictor=lambda scores: scores, constraint=CONSTRAINTS[metric], tolerance=aim
    )
    tune_scores, test_scores = (split.models["label"].predict_proba(r.features)[:, 1] for r in (tune, test))
    peer.fit(tune_scores, tune.label, group=tune.group)
    return peer.predict(test_scores, group=test.group)


def oxonfair(split: Split, metric: str, aim: float) -> np.ndarray:
    tune, test = split.tune, split.test
    peer = FairPredictor(split.models["label"], DataDict(tune.label, tune.features, tune.group))
    peer.fit(group_metrics.accuracy, OXONFAIR_CONSTRAINTS[metric], aim)
    # OxonFair insists on a target even to predict.
    return peer.predict({"data": test.features, "target": np.zeros(len(test.label)), "groups": test.group})


def oxonfair_inferred(split: Split, metric: str, aim: float) -> np.ndarray:
    tune = split.tune
    peer = FairPredictor(
        split.models["label"],
        DataDict(tune.label, tune.features, tune.group),
        inferred_groups=split.models["group"],
    )
    peer.fit(group_metrics.accuracy, OXONFAIR_CONSTRAINTS[metric], aim)
    return peer.predict(split.test.features)


def fit_reduction(split: Split, aim: float) -> ExponentiatedGradient:
    train = split.train
    # Fairlearn bounds each group's distance from the overall rate, not from the other group. The smaller
    # group is the further one, by the gap times the larger group's share.
    bound = aim * np.bincount(train.group).max() / len(train.group)
    peer = ExponentiatedGradient(booster(), DemographicParity(difference_bound=bound))
    return peer.fit(train.features, train.label, sensitive_features=train.group)


def reduction(split: Split, metric: str, aim: float) -> np.ndarray:
    return fit_reduction(split, aim).predict(split.test.features, random_state=0)


@dataclass(frozen=True)
class Peer:
    name: str
    decide: Callable[..., np.ndarray]
    needs_attribute: bool
    models: tuple[str, ...]


UNMITIGATED = Peer("No mitigation", unmitigated, False, ("unmitigated",))
THRESHOLD_OPTIMIZER = Peer("Fairlearn ThresholdOptimizer", threshold_optimizer, True, ("label",))
POST_PROCESSORS = (
    THRESHOLD_OPTIMIZER,
    Peer("error-parity", error_parity, True, ("label",)),
    Peer("OxonFair", oxonfair, True, ("label",)),
    Peer("OxonFair, inferred groups", oxonfair_inferred, False, ("label", "group")),
)
REDUCTION = Peer("Fairlearn ExponentiatedGradient", reduction, False, ())

Setting = tuple[Peer, float | None]


def quick_settings(name: str) -> list[Setting]:
    case = CASES[name]
    settings: list[Setting] = [(UNMITIGATED, None)]
    for peer in POST_PROCESSORS:
        # ThresholdOptimizer takes no tolerance for equalized odds.
        exact_only = peer is THRESHOLD_OPTIMIZER and case.metric == "equalized_odds"
        settings += [
            (peer, round(case.limit * share, 4)) for share in ((0,) if exact_only else SHARES_OF_LIMIT)
        ]
    return settings


def evaluate(name: str, split: Split, peer: Peer, aim: float | None) -> dict:
    case = CASES[name]
    shared = sum(split.prepare(model) for model in peer.models)
    start = clock()
    decisions = peer.decide(split, case.metric, aim)
    cpu, wall = clock() - start + shared
    return {
        "case": name,
        "peer": peer.name,
        "needs_attribute": peer.needs_attribute,
        "aim": aim,
        "seed": split.seed,
        **measure(decisions, split.test.label, split.test.group, case.metric, case.limit),
        "cpu_seconds": round(cpu, 3),
        "wall_seconds": round(wall, 3),
    }


def run(names: list[str]) -> None:
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.touch()
    rows = map(json.loads, RESULTS.read_text().splitlines())
    done = {(row["case"], row["peer"], row["aim"], row["seed"]) for row in rows}
    plan = [(name, quick_settings(name)) for name in names]
    plan += [
        (name, [(REDUCTION, aim) for aim in aims]) for name, aims in REDUCTION_AIMS.items() if name in names
    ]
    split_of = cache(Split)
    for name, settings in plan:
        for seed in SEEDS:
            for peer, aim in settings:
                if (name, peer.name, aim, seed) not in done:
                    row = evaluate(name, split_of(CASES[name].dataset, seed), peer, aim)
                    with RESULTS.open("a") as results:
                        print(json.dumps(row), file=results)
            print(f"{name}: seed {seed} done", flush=True)


def time_reduction() -> dict[str, float]:
    split = Split("adult", seed=0)
    start = clock()
    fit_reduction(split, *REDUCTION_AIMS["adult-dp"])
    cpu, wall = clock() - start
    return {"wall_seconds": round(wall, 3), "cpu_seconds": round(cpu, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument(
        "--time-reduction", action="store_true", help="only time one ExponentiatedGradient fit on Adult"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"unknown case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if arguments.time_reduction:
        print(json.dumps(time_reduction()))
    else:
        run(list(dict.fromkeys(arguments.cases or CASES)))


if __name__ == "__main__":
    main()
