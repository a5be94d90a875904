"""What a proved alternative to a lender's champion costs, on HMDA rows with a known race.

    FAIRGATE_DATA=... OMP_NUM_THREADS=1 python benchmarks/champion.py [--draws 10]

25,000 rows train a LightGBM champion, 25,000 others are gated, and the rest give the truth. The rule is a
one-sided ratio of 0.8 against White, at 80% approval.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.metrics import roc_auc_score

from fairness_lib import Rule, audit_decisions, run_policy

ROWS = 25_000
RULE = {
    "metric": "demographic_parity",
    "by": ["race"],
    "reference": "White",
    "one_sided": True,
    "min_ratio": 0.8,
}


def figures(rest: pd.DataFrame, scores: pd.Series, approved: pd.Series) -> dict:
    rates = approved.groupby(rest["race"].to_numpy()).mean()
    return {
        "ratio": rates["Black"] / rates["White"],
        "approved": approved.mean(),
        "high-priced": rest["high_priced"][approved.to_numpy()].mean(),
        "AUC": roc_auc_score(1 - rest["high_priced"], scores),
    }


def by_hand(gated: pd.DataFrame, rest: pd.DataFrame, features: list[str], own: pd.Series) -> dict:
    """A pupil of the champion's chance plus a price on race, walked back on the other half of the rows."""
    start, (taught, tested) = time.process_time(), (gated[: ROWS // 2], gated[ROWS // 2 :])
    black, white = (taught["race"] == name for name in ("Black", "White"))
    target = 1 - taught["risk"] + 0.14 * (black / black.mean() - 0.8 * white / white.mean())
    pupil = LGBMRegressor(n_estimators=200, num_leaves=10, learning_rate=0.03, verbose=-1, n_jobs=1)
    pupil.fit(taught[features], target)
    learnt = [(1 - rows["risk"], pupil.predict(rows[features])) for rows in (taught, tested)]
    kept, proved = (1.0, 0.0), False
    for share in np.linspace(1, 0, 41):
        on_taught, on_tested = ((1 - share) * old + share * new for old, new in learnt)
        cutoff = on_taught.quantile(0.2)
        holds = audit_decisions(on_tested >= cutoff, tested[["race"]], rules=[Rule(**RULE)]).verdict == "pass"
        if holds or share == 1:
            kept, proved = (share, cutoff), holds
        if not holds:
            break
    run = {"proved": proved, "CPU s": time.process_time() - start}
    scores = (1 - kept[0]) * own + kept[0] * pupil.predict(rest[features])
    return {"model": "by hand", **figures(rest, scores, scores >= kept[1]), **run}


def draw(table: pd.DataFrame, seed: int, folder: Path, mitigation: dict) -> list[dict]:
    table = table.sample(frac=1, random_state=seed)
    trained, gated, rest = table[:ROWS], table[ROWS : 2 * ROWS], table[2 * ROWS :]
    features = list(table.columns.difference(["row_id", "high_priced", "race"], sort=False))
    champion = LGBMClassifier(verbose=-1, n_jobs=1).fit(trained[features], trained["high_priced"])
    champion.booster_.save_model(folder / "champion.txt")
    model = {"fitted": str(folder / "champion.txt"), "high_score": "unfavourable", "selection_rate": 0.8}
    policy = {
        "name": "hmda",
        "data": {"label": "high_priced", "favourable": [0], "id": "row_id"},
        "sensitive": {"race": {}},
        "rule": [RULE],
        "model": {**model, "own_scores": "risk", "unseen": True},
        "mitigation": mitigation,
    }
    gated, start = gated.assign(risk=champion.predict_proba(gated[features])[:, 1]), time.process_time()
    result = run_policy(policy, data=gated.reset_index(drop=True))
    run = {"proved": result.verdict == "pass" and not result.refused, "CPU s": time.process_time() - start}
    answers, own = result.model.predict(rest), pd.Series(champion.predict_proba(rest[features])[:, 0])
    return [
        {"model": "champion", **figures(rest, own, own >= own.quantile(0.2))},
        by_hand(gated, rest, features, own),
        {"model": "fairgate", **figures(rest, answers["score"], answers["favourable"] == 1), **run},
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+")
    options = parser.parse_args()
    hmda = pd.read_csv(Path(os.environ["FAIRGATE_DATA"], "hmda", "hmda.csv.gz")).dropna(subset="race")
    hmda, found = hmda.drop(columns=["sex", "age"]), []
    for seed in range(options.first_seed, options.first_seed + options.draws):
        with tempfile.TemporaryDirectory() as name:
            found += draw(hmda, seed, Path(name), {"methods": options.methods} if options.methods else {})
        print(pd.DataFrame(found[-2:]).round(4).to_string(header=False), flush=True)
    print(pd.DataFrame(found).astype({"proved": float}).groupby("model").mean().round(4))
