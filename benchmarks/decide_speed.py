"""How long it takes to decide on one person, and to load the live model from a long ledger.

    OMP_NUM_THREADS=1 python benchmarks/decide_speed.py

Each figure is the median CPU time of many calls. The things compared take turns, so they meet the same load.
"""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from fairness_lib import load_model
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.governance.recording import commit, propose
from fairness_lib.governance.state import changing, model_of
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import parse_policy
from fairness_lib.storage.store import Store

POLICY = """
name = "loans"
data = { source = "rows.parquet", label = "y", favourable = [1] }
sensitive = { sex = {} }
rule = [{ metric = "demographic_parity", by = ["sex"], max_gap = 0.2 }]
mitigation = { methods = [] }
"""


def people(features: int, rows: int = 3000) -> pd.DataFrame:
    """A fifth of the features are categories, one is a date, and the rest are numbers."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, features - features // 5 - 1)).round(2)
    columns = {f"number {n}": column for n, column in enumerate(numbers.T)}
    columns |= {f"kind {n}": random.choice(list("abcdef"), rows) for n in range(features // 5)}
    columns["since"] = (np.datetime64("2020-01-01") + random.integers(0, 2000, rows)).astype(str)
    label = numbers[:, :8].sum(1) + numbers[:, 0] * numbers[:, 1] + random.normal(size=rows) > 0
    return pd.DataFrame(columns | {"sex": random.choice(["F", "M"], rows), "y": 1 * label})


def published(folder: Path, rows: pd.DataFrame) -> Store:
    folder.mkdir()
    rows.to_parquet(folder / "rows.parquet")
    store = Store.open(folder / "store", create=True)
    submission = replace(retrain(store, parse_policy(POLICY, folder=folder), "author"), draw=lambda run: "")
    approve(store, commit(store, propose(store, submission))["run"], Act("reviewer", "For a benchmark."))
    return store


def lengthen(store: Store, entries: int, *, versions: bool) -> None:
    """Add further versions of the model, or else monitoring windows after its one version."""
    run, approval, publication = model_of(store, "loans").entries
    window = replace(
        publication,
        kind="monitor",
        details={"data": "a window", "alarms": [], "findings": json.dumps(run.details)},
    )
    with changing(store, "loans") as change:
        while (length := len(change.links)) < entries:
            if versions and entries - length >= 3:
                hashes = run.details["hashes"] | {"data": f"{length:064x}"}
                for entry in (run, approval, replace(publication, version=change.model.live + 1)):
                    change.add(
                        replace(entry, run=f"{length:012x}", details=entry.details | {"hashes": hashes})
                    )
            else:
                change.add(window)


def medians(calls: dict[str, Callable[[int], object]], turns: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(turns):
        for name, call in calls.items():
            start = time.process_time()
            call(turn)
            times[name].append(time.process_time() - start)
    return {name: 1000 * float(np.median(own)) for name, own in times.items()}


def deciding(folder: Path) -> None:
    calls = {}
    for features in (50, 600):
        rows = people(features, 3000 if features == 50 else 1000)
        model, records = (
            load_model("loans", published(folder / str(features), rows).location),
            rows.to_dict("records"),
        )
        calls[f"decide, {features} features"] = lambda n, model=model, records=records: model.decide(
            records[n]
        )
        if features == 50:
            matrix = (
                rows.iloc[:, :features]
                .apply(lambda c: c if c.dtype == float else pd.factorize(c)[0])
                .to_numpy(float)
            )
            booster = HistGradientBoostingClassifier(early_stopping=False).fit(matrix, rows["y"])
            calls["scikit-learn's 100 trees, ready array"] = lambda n, b=booster, m=matrix: b.predict_proba(
                m[n : n + 1]
            )
    report(medians(calls, 1000))


def loading(folder: Path) -> None:
    calls, rows = {}, people(50, 1000)
    for entries, versions in ((20, True), (20_000, True), (20_000, False)):
        store = published(folder / f"{entries} {versions}", rows)
        lengthen(store, entries, versions=versions)
        name = f"load_model, {entries:,} entries, {len(model_of(store, 'loans').versions):,} versions"
        calls[name] = lambda _, store=store: load_model("loans", store.location)
    report(medians(calls, 30))


def report(times: dict[str, float]) -> None:
    first = next(iter(times.values()))
    for name, taken in times.items():
        print(f"{name}: {taken:.3f} ms, {taken / first:.2f} times the first", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        deciding(Path(scratch))
        loading(Path(scratch))
