"""A lender's policy on HMDA, through the real commands, measured on rows that the run never saw.

    FAIRGATE_DATA=... python benchmarks/lender.py [SEED ...]

Each seed draws 110,000 rows for the run. With `--fitted`, a LightGBM champion that was trained on the other
rows is judged as it is.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fairness_lib import load_model

ROWS = 110_000
REFERENCES = {"race": "White", "sex": "Male", "age": "under 62"}
MONOTONE = {"income": 1, "loan_to_value_ratio": -1, "debt_to_income_ratio": -1}
RULE = '{{ metric = "demographic_parity", by = "{}", reference = "{}", one_sided = true, min_ratio = 0.8 }}'
POLICY = f"""
name = "hmda"
data = {{ source = "rows.csv", label = "high_priced", favourable = [0], id = "row_id" }}
sensitive = {{ race = {{}}, sex = {{}}, age = {{}} }}
rule = [{", ".join(RULE.format(*each) for each in REFERENCES.items())}]
gate = {{ max_unknown_share = 0.6 }}
[model]
selection_rate = 0.8
"""
TRAINED = "".join(f'monotone.{k} = "{"in" if sign > 0 else "de"}creasing"\n' for k, sign in MONOTONE.items())
FITTED = 'fitted = "champion.txt"\nhigh_score = "unfavourable"\nown_scores = "risk"\nunseen = true\n'


def fairgate(folder: Path, *arguments: str) -> dict:
    command = [Path(sys.executable).with_name("fairgate"), *arguments, "--json"]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)


def breaking_rows(model, rows: pd.DataFrame) -> int:
    """Count the rows whose score moves the wrong way as a monotone feature goes through its deciles."""
    wrong = np.zeros(len(rows), bool)
    for name, sign in MONOTONE.items():
        values = rows[name].quantile(np.linspace(0.001, 0.999, 11))
        scores = [model.predict(rows.assign(**{name: value}))["score"] for value in values]
        wrong |= (sign * np.diff(scores, axis=0) < 0).any(0)
    return int(wrong.sum())


def measure(table: pd.DataFrame, seed: int, fitted: bool, folder: Path) -> str:
    table = table.sample(frac=1, random_state=seed)
    rows, unseen = table[:ROWS], table[ROWS:]
    (folder / "policy.toml").write_text(POLICY + (FITTED if fitted else TRAINED))
    if fitted:
        from lightgbm import LGBMClassifier

        features = unseen.drop(columns=["row_id", "high_priced", *REFERENCES])
        champion = LGBMClassifier(verbose=-1).fit(features, unseen["high_priced"])
        champion.booster_.save_model(folder / "champion.txt")
        rows = rows.assign(risk=champion.predict_proba(rows[features.columns])[:, 1])
    rows.to_csv(folder / "rows.csv", index=False)
    start = time.perf_counter()
    run = fairgate(folder, "run", "policy.toml", "--by", "author")
    said = f"| {seed} | {run['verdict']} | {time.perf_counter() - start:.0f} s |"
    if run["verdict"] != "pass":
        return f"{said} race: {run['final']['rules'][0]['observed']:.3f} |"
    fairgate(folder, "approve", run["run"], "--by", "reviewer", "--reason", "For a benchmark.")
    model, good = load_model("hmda", folder / ".fairgate"), 1 - unseen["high_priced"]
    answers = model.predict(unseen)
    approved = answers["favourable"] == 1
    rates = approved.groupby(unseen["race"]).mean()
    return (
        f"{said} {approved.mean():.1%} | {rates['Black'] / rates['White']:.3f} | "
        f"{roc_auc_score(good, answers['score']):.3f} | {1 - good[approved].mean():.2%} | "
        f"{answers['score'].mean() - good.mean():+.4f} | {breaking_rows(model, unseen)} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=int, metavar="SEED", default=[0])
    parser.add_argument("--fitted", action="store_true")
    options = parser.parse_args()
    hmda = pd.read_csv(Path(os.environ["FAIRGATE_DATA"], "hmda", "hmda.csv.gz"))
    for each in options.seeds:
        with tempfile.TemporaryDirectory() as name:
            print(measure(hmda, each, options.fitted, Path(name)), flush=True)
