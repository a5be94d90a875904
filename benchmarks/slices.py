"""How often the search for slices finds extra refusals that are planted on about 9% of 4,000 COMPAS rows.

    FAIRGATE_DATA=... OMP_NUM_THREADS=1 python benchmarks/slices.py [--runs 200] [--diagnose]

Each draw's decisions are its labels, wrong for a random 15%, so no slice differs. Then one slice, a group of
race or sex with one condition on a feature, has its true positive rate lowered. The slice is found if the
first one reported and the planted one share over half of the people in either.
"""

import argparse
import os
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from fairness_lib import Rule, audit_decisions, diagnose

ROWS, RIGHT = 4000, 0.85
ATTRIBUTES = ["race", "sex"]
NUMBERS = ["age", "priors_count", "juv_fel_count", "juv_misd_count", "juv_other_count"]
FEATURES = [*NUMBERS, "c_charge_degree"]


def meets(people: pd.DataFrame, found: dict) -> pd.Series:
    inside = (people[list(found["groups"])] == pd.Series(found["groups"])).all(axis=1)
    for each in found["conditions"]:
        column = people[each["feature"]]
        inside &= column == each["equals"] if "equals" in each else True
        inside &= True if each.get("above") is None else column > each["above"]
        inside &= True if each.get("at_most") is None else column <= each["at_most"]
    return inside


def plantable(people: pd.DataFrame) -> list[dict]:
    """Return every slice of a group and one condition that holds 8% to 10% of the people."""
    groups = [{name: group} for name in ATTRIBUTES for group in sorted(set(people[name]))]
    conditions = [
        {"feature": name, side: edge}
        for name in NUMBERS
        for edge in sorted(set(people[name]))
        for side in ("above", "at_most")
    ]
    slices = ({"groups": group, "conditions": [each]} for group, each in product(groups, conditions))
    narrowed = (each for each in slices if not meets(people, each | {"conditions": []}).mean() < 0.12)
    return [each for each in narrowed if 0.08 <= meets(people, each).mean() <= 0.10]


def by_audit(people, good, decisions, limit: float) -> dict | None:
    rules = [Rule("equal_opportunity", by=[name], max_gap=limit) for name in ATTRIBUTES]
    audit = audit_decisions(
        decisions, people[ATTRIBUTES], rules=rules, labels=good, features=people[FEATURES]
    )
    return next(iter(audit.to_dict()["slices"]), None)


def by_diagnosis(people, good, decisions, limit: float) -> dict | None:
    return diagnose(people[FEATURES], good, people[ATTRIBUTES], decisions=decisions)["subgroup"]


def trial(compas: pd.DataFrame, gap: float, search, runs: int, limit: float, even: float) -> str:
    slices, results = plantable(compas), []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        people = compas.sample(ROWS, random_state=seed)
        planted, good = meets(people, slices[random.integers(len(slices))]), people["two_year_recid"] == 0
        decisions = good == (random.random(ROWS) < RIGHT)
        decisions &= ~(planted & (random.random(ROWS) < gap / RIGHT))
        decisions &= ~((people["sex"] == "Male") & (random.random(ROWS) < even / RIGHT))
        found = search(people, good, decisions, limit) or {}
        inside = meets(people, found) if found else planted & False
        right = gap > 0 and (inside & planted).sum() > (inside | planted).sum() / 2
        results.append([bool(found), right, right and found.get("proved", False)])
    return f"| {100 * gap:.0f} points | " + " | ".join(f"{share:.1%}" for share in np.mean(results, 0)) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gaps", nargs="*", type=float, metavar="GAP", default=[0, 0.1, 0.15, 0.25])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--limit", type=float, default=0.1)
    parser.add_argument("--even", type=float, default=0, help="a gap for all men, which is no slice's")
    parser.add_argument("--diagnose", action="store_true", help="search as `diagnose` does, with no rule")
    options = parser.parse_args()
    table = pd.read_csv(Path(os.environ["FAIRGATE_DATA"], "compas", "compas-scores-two-years.csv"))
    print("| Planted | Any slice | The right slice | Proved beyond the limit |")
    for each in options.gaps:
        method = by_diagnosis if options.diagnose else by_audit
        print(trial(table, each, method, options.runs, options.limit, options.even), flush=True)
