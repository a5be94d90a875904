"""Time the commands and public functions, each against a floor or a peer, as ratios of CPU time in one run.

    OMP_NUM_THREADS=1 python benchmarks/speed.py [PART ...]

tables    whatever reads rows, on few and many, narrow and wide, without start-up
ledgers   whatever reads a ledger, on a long one against a short one
commands  each command as a process of its own, start-up included
methods   the estimators of fairness_lib.mitigation
"""

import argparse
import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import httpx
import ledgers
import numpy as np
import pandas as pd
import psutil
from sklearn.ensemble import HistGradientBoostingClassifier

import fairness_lib
from fairgate.deployments.cli import build
from fairness_lib import Rule, audit_decisions, audit_predictions, diagnose, load_model, run_policy, swapped
from fairness_lib.data.simulation import loans
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.governance.recording import commit, propose
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.run import retrain
from fairness_lib.mitigation import method_class
from fairness_lib.models.decider import MADE_UP_ROWS
from fairness_lib.policy.loading import load_policy
from fairness_lib.policy.methods import METHODS
from fairness_lib.storage.store import Store

Work = Callable[[], object]

FAIRGATE = Path(sys.executable).with_name("fairgate")
FEW = 2000
SHAPES = ((FEW, 10), (FEW, 100), (200_000, 10), (20_000, 100))
QUICK_SECONDS = 0.1
POLICY = """
name = "people"
data = { source = "rows.csv", label = "label", favourable = [1], row_id = "person" }
sensitive = { sex = {} }
rule = [{ metric = "demographic_parity", by = ["sex"], max_gap = 0.15 }]
mitigation = { methods = ["constrained"] }
gate = { waive = "any" }
"""
AUDIT = POLICY + 'decisions = { column = "label", favourable = [1] }'


def people(rows: int, features: int, seed: int) -> pd.DataFrame:
    """A fifth of the features are categories and one is a date. Two follow sex, and one has blanks."""
    random = np.random.default_rng(seed)
    male, numbers = random.random(rows) < 0.5, random.normal(size=(rows, features - features // 5 - 1))
    numbers[:, :2] += 0.5 * male[:, None]
    label = numbers[:, :6].sum(1) + numbers[:, 2] * numbers[:, 3] + random.normal(size=rows) > 0.5
    numbers[random.random(rows) < 0.05, -1] = np.nan
    columns = {f"number {n}": column.round(2) for n, column in enumerate(numbers.T)}
    columns |= {f"kind {n}": random.choice(list("abcdef"), rows) for n in range(features // 5)}
    columns["since"] = (np.datetime64("2020-01-01") + random.integers(0, 2000, rows)).astype(str)
    others = {"sex": np.where(male, "M", "F"), "label": 1 * label, "person": seed * 10**7 + np.arange(rows)}
    return pd.DataFrame(columns | others)


def as_matrix(features: pd.DataFrame) -> np.ndarray:
    coded = [each if each.dtype == float else pd.factorize(each)[0] for _, each in features.items()]
    return np.column_stack(coded)


def once(work: Work) -> float:
    """Return the CPU seconds of this work, with those of the processes that it waited for."""

    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = used()
    work()
    return used() - start


def seconds(work: Work) -> float:
    """Time slow work once. Repeat quick work, and return the median."""
    times = [once(work)]
    while sum(times) < QUICK_SECONDS:
        times.append(once(work))
    return statistics.median(times)


def cell(ours: float, floor: float) -> str:
    ratio, taken = ours / floor, f"{ours:.1f} s" if ours >= 1 else f"{1000 * ours:.3g} ms"
    return f"{ratio:.{0 if ratio >= 10 else 1}f} ({taken})"


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(words: list[str], figures: list[str]) -> None:
    print()
    line(*words, *figures)
    print("|" + "---|" * len(words) + "--:|" * len(figures))


@cache
def program() -> Callable[..., object]:
    import typer

    return typer.main.get_command(build())


def inline(*arguments: object) -> None:
    """Run a command in this process. Status 3, by which the gate says no, is as good as 0."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        status = program()(list(map(str, arguments)), standalone_mode=False)
    assert status in (None, 0, 3), (arguments, status)


def process(*command: object) -> None:
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert ended.returncode in (0, 3), (command, ended.stderr)


def publish(features: int) -> None:
    """Publish a mitigated model in the working folder. On so few rows it is a blend."""
    people(FEW, features, 0).to_csv("rows.csv", index=False)
    Path("policy.toml").write_text(POLICY)
    Path("audit.toml").write_text(AUDIT)
    store = Store.open(".fairgate", create=True)
    submission = replace(retrain(store, load_policy(Path("policy.toml")), "author"), draw=lambda run: "")
    approve(store, commit(store, propose(store, submission))["run"], Act("reviewer", "To time."), waive=True)


def on_rows(rows: pd.DataFrame) -> dict[str, tuple[Work, dict[str, Work]]]:
    """Return each floor by its name, with the work that is compared with it."""
    rows.to_csv("rows.csv", index=False)
    model, features = load_model("people"), rows.drop(columns=["sex", "label", "person"])
    matrix, labels, groups = as_matrix(features), rows["label"], rows[["sex"]]
    booster = HistGradientBoostingClassifier(early_stopping=False)
    peer = HistGradientBoostingClassifier(early_stopping=False).fit(matrix[:FEW], labels[:FEW])
    refused = rows[:FEW][model.predict(rows[:FEW])["favourable"] == 0][:20]
    person = refused.iloc[0].to_dict()
    # A reason changes one feature after another, from each of the model's made-up rows.
    steps = np.resize(matrix, (MADE_UP_ROWS * matrix.shape[1], matrix.shape[1]))
    all_steps, variants = np.tile(steps, (len(refused), 1)), pd.DataFrame({"sex": ["F", "M"]})
    parity, means = (
        Rule(name, by=["sex"], max_gap=0.1) for name in ("demographic_parity", "mean_prediction")
    )

    def script() -> None:
        read = pd.read_csv("rows.csv")
        read[["person"]].assign(score=peer.predict_proba(as_matrix(read[list(features)]))[:, 1]).to_csv(
            "a.csv"
        )

    init = ("init", "rows.csv", "--label", "label", "--favourable", 1, "--sensitive", "sex", "-o", "new.toml")
    learning: dict[str, Work] = {
        "`diagnose`": lambda: diagnose(features.drop(columns="since"), labels, groups)
    }
    if len(rows) == FEW:
        learning["`run_policy`"] = partial(run_policy, "policy.toml")
    return {
        "The booster, on one row": (
            lambda: peer.predict_proba(matrix[:1]),
            {"`decide`": lambda: model.decide(person)},
        ),
        "The booster, on as many variants": (
            lambda: peer.predict_proba(steps),
            {"`decide`, with reasons": lambda: model.decide(person, reasons=True)},
        ),
        "The same, for 20 people": (
            lambda: peer.predict_proba(all_steps),
            {"`predict`, with reasons": lambda: model.predict(refused, reasons=True)},
        ),
        "The booster, on all rows": (
            lambda: peer.predict_proba(matrix),
            {"`predict`": lambda: model.predict(rows)},
        ),
        "A pandas script, CSV to CSV": (
            script,
            {
                "`fairgate predict`": partial(
                    inline, "predict", "people", "rows.csv", "-o", "b.csv", "--force"
                )
            },
        ),
        "`read_csv`": (
            lambda: pd.read_csv("rows.csv"),
            {
                "`fairgate init`": partial(inline, *init, "--force"),
                "`fairgate check`": partial(inline, "check", "policy.toml"),
                "`fairgate audit`": partial(inline, "audit", "audit.toml"),
                "`fairgate monitor`": partial(inline, "monitor", "policy.toml", "rows.csv"),
            },
        ),
        "One fit of the booster": (lambda: booster.fit(matrix, labels), learning),
        "A grouped mean": (
            lambda: labels.groupby(rows["sex"]).mean(),
            {
                "`audit_decisions`": lambda: audit_decisions(labels, groups, rules=[parity]),
                "`audit_predictions`": lambda: audit_predictions(
                    rows["number 0"], groups, rules=[means], better="higher"
                ),
            },
        ),
        "A cross join": (
            lambda: features.merge(variants, how="cross"),
            {"`swapped`": lambda: swapped(features, variants, by="sex")},
        ),
    }


def tables(folder: Path) -> None:
    cells: dict[tuple[str, str], list[str]] = {}
    for seed, (rows, features) in enumerate(SHAPES, 1):
        (home := folder / str(features)).mkdir(exist_ok=True)
        with chdir(home):
            if rows == FEW:
                publish(features)
            if seed == 1:
                # This round pays for the imports.
                for _, works in on_rows(people(FEW + 1, features, len(SHAPES) + 1)).values():
                    for work in works.values():
                        work()
            for against, (floor, works) in on_rows(people(rows, features, seed)).items():
                least = seconds(floor)
                for name, work in works.items():
                    cells.setdefault((name, against), [""] * len(SHAPES))[seed - 1] = cell(
                        seconds(work), least
                    )
    heading(["Work", "Against"], [f"{rows:,} × {features}" for rows, features in SHAPES])
    for names, figures in cells.items():
        line(*names, *figures)


def methods(_folder: Path) -> None:
    """The first network also pays for starting torch."""
    rows = people(FEW, 10, 0)
    features, labels = rows.filter(like="number").fillna(0), rows["label"]
    floor = seconds(lambda: HistGradientBoostingClassifier(early_stopping=False).fit(features, labels))
    heading(["`fit` of"], ["Against one fit of the booster"])
    for name in METHODS:
        estimator = method_class(name)(rules=[Rule("demographic_parity", by=["sex"], max_gap=0.15)])
        fit = partial(estimator.fit, features, labels, sensitive_features=rows[["sex"]])
        line(f"`{type(estimator).__name__}`", cell(seconds(fit), floor))


@cache
def short_ledger(folder: Path) -> Store:
    return ledgers.one_model(folder)


def page_seconds(store: Store, pages: list[str], visits: int = 50) -> list[float]:
    """Return the CPU time that a real console spends on each page, after its first visit."""
    command = [
        FAIRGATE,
        "console",
        "--port",
        "0",
        "--json",
        "--invite",
        "reviewer",
        "--store",
        store.location,
    ]
    with ExitStack() as stack:
        server = stack.enter_context(psutil.Popen(command, stdout=subprocess.PIPE))
        stack.callback(server.terminate)
        said = json.loads(b"".join([*iter(server.stdout.readline, b"}\n"), b"}"]))
        client = stack.enter_context(httpx.Client(base_url=said["url"], trust_env=False, timeout=60))
        client.get(said["invitation"]["url"])
        times = []
        for page in pages:
            client.get(page)
            start = sum(server.cpu_times()[:2])
            for _ in range(visits):
                client.get(page).raise_for_status()
            times.append((sum(server.cpu_times()[:2]) - start) / visits)
        return times


def long_ledgers(folder: Path) -> None:
    short = short_ledger(folder)
    models, versions = ledgers.many_models(short, folder), ledgers.many_versions(short, folder)
    heading(["Work", "On 20,000 entries of"], ["Against 11 entries"])
    works: dict[str, tuple[Store, Callable[[str], object]]] = {
        "`load_model`": (versions, lambda store: load_model("loans", store)),
        "`fairgate status`": (models, lambda store: inline("status", "--store", store)),
        "`fairgate history`": (models, lambda store: inline("history", "loans", "--store", store)),
    }
    for name, (long, work) in works.items():
        work(short.location)
        times = (seconds(partial(work, each.location)) for each in (long, short))
        line(name, "One model" if long is versions else "200 models", cell(*times))
    pages = {"inbox": "/", "page of a model": "/models/loans", "inventory": "/models"}
    for name, *times in zip(
        pages, *(page_seconds(each, [*pages.values()]) for each in (models, short)), strict=True
    ):
        line(f"The console's {name}", "200 models", cell(*times))


def commands(folder: Path) -> None:
    store = short_ledger(folder)
    (folder / "policy.toml").write_text(ledgers.POLICY)
    (folder / "audit.toml").write_text(
        ledgers.POLICY + 'decisions = { column = "repaid", favourable = ["yes"] }'
    )
    loans(rows=4000, seed=8).to_csv(folder / "rows.csv", index=False)
    waiting, signed = model_of(store, "loans").entries[6].run, "--by reviewer --reason timing"
    typed = [
        "simulate --rows 4000", "init rows.csv --label repaid --favourable yes --sensitive sex -o new.toml",
        "check policy.toml", "diagnose policy.toml", "audit audit.toml", "predict loans rows.csv -o out.csv",
        "monitor policy.toml rows.csv", "status", "history loans", f"report {waiting}", "verify",
        f"acknowledge loans {signed}", f"approve {waiting} {signed}", f"rollback loans {signed}",
        "run policy.toml --trial", "run policy.toml", f"suspend loans {signed}", "export loans",
        f"erase loans {signed}", "gc", "sessions",
    ]  # fmt: skip
    os.environ["FAIRGATE_STORE"] = store.location
    with chdir(folder):
        floor = min(once(partial(process, sys.executable, "-c", "import pandas")) for _ in range(3))
        heading(["Command"], [f"Against `import pandas` ({floor:.2f} s)"])
        for words in map(str.split, ["--help", *typed]):
            name = words[0] + " --trial" * ("--trial" in words)
            line(f"`{name}`", cell(once(partial(process, FAIRGATE, *words)), floor))


PARTS = {"tables": tables, "ledgers": long_ledgers, "commands": commands, "methods": methods}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    # The benchmark's own stores and servers only.
    for name in [name for name in os.environ if name.startswith(("FAIRGATE_", "PREFECT_"))]:
        del os.environ[name]
    warnings.simplefilter("ignore", fairness_lib.InputWarning)
    with tempfile.TemporaryDirectory() as folder:
        # In their own order, since the commands change the short ledger.
        total = sum(once(partial(part, Path(folder))) for name, part in PARTS.items() if name in parts)
    print(f"\nIn all, {total:.0f} CPU seconds.")


if __name__ == "__main__":
    main()
