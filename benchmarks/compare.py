"""Print the table of fairgate against the best peer setting, from the results of accuracy.py and peers.py.

A peer's setting is picked in hindsight: the most accurate that is over the limit no more often than
fairgate, and the most accurate that is proved as often. Under "training", a peer may not read the attribute.
"""

from pathlib import Path

import pandas as pd
from datasets import CASES

RESULTS = Path(__file__).parent / "results"
FIGURES = {"accuracy": "mean", "over": "sum", "proved": "sum", "seed": "count"}
SHORT = {
    "Fairlearn ThresholdOptimizer": "Fairlearn TO",
    "Fairlearn ExponentiatedGradient": "Fairlearn EG",
    "OxonFair, inferred groups": "OxonFair inferred",
}


def best_of(settings: pd.DataFrame) -> str:
    if settings.empty:
        return "none"
    best = settings.loc[settings["accuracy"].idxmax()]
    aim = "" if pd.isna(best["aim"]) else f" {best['aim']:g}"
    return f"{best['accuracy']:.4f} ({SHORT.get(best['peer'], best['peer'])}{aim})"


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
    print("| Case | Use | Over | Proved | `pass` | Accuracy | Best peer as seldom over | As often proved |")
    print("|---|---|---|---|---|---|---|---|")
    for (case, use), own in ours.loc[[name for name in CASES if name in ours.index]].iterrows():
        allowed = peers[(peers["case"] == case) & (~peers["needs_attribute"] | (use == "decision"))]
        rivals = allowed[allowed["over"] <= own["over"]], allowed[allowed["proved"] >= own["proved"]]
        counts = [f"{own[key]:.0f}" for key in ("over", "proved", "passed")]
        title = case if own["seed"] == 10 else f"{case} ({own['seed']:.0f} splits)"
        print("|", " | ".join([title, use, *counts, f"{own['accuracy']:.4f}", *map(best_of, rivals)]), "|")


if __name__ == "__main__":
    main()
