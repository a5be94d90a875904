"""Print the table of fairgate against the best peer setting, from the results of accuracy.py and peers.py.

A peer's setting is picked in hindsight: the most accurate among those that are proved at least as often
as fairgate and over the limit at most as often. Under "training", a peer may not read the attribute.
"""

from pathlib import Path

import pandas as pd
from datasets import CASES

RESULTS = Path(__file__).parent / "results"
FIGURES = {"accuracy": "mean", "over": "sum", "proved": "sum", "seed": "count"}


def main() -> None:
    ours = pd.read_json(RESULTS / "fairgate.jsonl", lines=True)
    ours = (
        ours.assign(passed=ours["verdict"] == "pass")
        .groupby(["case", "use"])
        .agg(FIGURES | {"passed": "sum"})
    )
    peers = pd.read_json(RESULTS / "peers.jsonl", lines=True)
    peers = peers.groupby(["case", "peer", "aim", "needs_attribute"], dropna=False, as_index=False).agg(
        FIGURES
    )
    print("| Case | Use | Accuracy | Over | Proved | `pass` | Best peer setting as good | Its accuracy |")
    print("|---|---|---|---|---|---|---|---|")
    for (case, use), own in ours.loc[[name for name in CASES if name in ours.index]].iterrows():
        allowed = peers[(peers["case"] == case) & (~peers["needs_attribute"] | (use == "decision"))]
        equal = allowed[(allowed["proved"] >= own["proved"]) & (allowed["over"] <= own["over"])]
        peer = "none | "
        if len(equal):
            best = equal.loc[equal["accuracy"].idxmax()]
            aim = "" if pd.isna(best["aim"]) else f", aim {best['aim']:g}"
            peer = f"{best['peer']}{aim} | {best['accuracy']:.4f}"
        counts = " | ".join(f"{own[key]:.0f}" for key in ("over", "proved", "passed"))
        partial = "" if own["seed"] == 10 else f" ({own['seed']:.0f} splits)"
        print(f"| {case}{partial} | {use} | {own['accuracy']:.4f} | {counts} | {peer} |")


if __name__ == "__main__":
    main()
