"""Measures audits of levels, stages, pools and pairs: wrong passes, power, and the time of pools.

Each situation is drawn with its true figure exactly at the limit, and again with no difference.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fairness_lib import Rule, audit_decisions

RATIO = Rule("demographic_parity", by=["group"], min_ratio=0.8)
GAP = Rule("demographic_parity", by=["group"], max_gap=0.05)


def verdict(decisions, minority, rule=RATIO, **more):
    groups = pd.DataFrame({"group": np.where(minority, "b", "a")})
    return audit_decisions(decisions, groups, rules=[rule], **more).verdict


def levels(random, unfair, rows=4000):
    """The ratio is 0.8 at the middle level or better, and 1 at the best."""
    minority, draw = random.random(rows) < 0.3, random.random(rows)
    reached = (draw < 0.8 * np.where(minority & unfair, 0.8, 1)).astype(int) + (draw < 0.5)
    return verdict(reached, minority, levels=[0, 1, 2])


def stages(random, unfair, rows=6000):
    """Three stages at 0.93 each, which make 0.8 from end to end."""
    minority = random.random(rows) < 0.3
    passed = random.random((rows, 3)) < 0.7 * np.where(minority & unfair, 0.8 ** (1 / 3), 1)[:, None]
    return verdict(pd.DataFrame(np.logical_and.accumulate(passed, axis=1)), minority)


def pools(random, unfair, size, rows=6000):
    """The minority crowds into the pools that hire most."""
    pool = np.arange(rows) // size
    ease = random.uniform(0.2, 0.8, pool[-1] + 1)[pool]
    minority = random.random(rows) < ease - 0.1
    return verdict(random.random(rows) < ease * np.where(minority & unfair, 0.8, 1), minority, pools=pool)


def one_place(random, unfair, size, count=1500):
    """Half of each pool is of the minority, and one person is hired."""
    minority = np.arange(size) % 2 == 1
    chances = np.where(minority & unfair, 0.8, 1)
    winners = random.choice(size, count, p=chances / chances.sum())
    hired = (winners[:, None] == np.arange(size)).ravel()
    return verdict(hired, np.tile(minority, count), pools=np.arange(count).repeat(size))


def few_places(random, unfair, size=8, count=3000):
    """A tenth of the applicants are of the minority, so most pools have none or one. One is hired."""
    minority = random.random((count, size)) < 0.1
    waits = random.exponential(size=minority.shape) / np.where(minority & unfair, 0.8, 1)
    hired = waits == waits.min(1, keepdims=True)
    return verdict(hired.ravel(), minority.ravel(), pools=np.arange(count).repeat(size))


def pairs(random, unfair, cases, noise, rule=GAP):
    """A share `noise` of the cases flips each way, and more flip against the minority."""
    harm = unfair * (0.05 if rule is GAP else 0.1)
    kind = random.choice(4, cases, p=[0.5 - noise - harm, noise + harm, noise, 0.5 - noise])
    decisions = np.r_[kind <= 1, kind % 2 == 0]
    return verdict(decisions, np.arange(2 * cases) >= cases, rule, pairs=np.tile(np.arange(cases), 2))


SITUATIONS = {
    "Three levels, 4,000 rows": levels,
    "Three stages, 6,000 rows": stages,
    "1,000 pools of 6": partial(pools, size=6),
    "20 pools of 300": partial(pools, size=300),
    "1,500 pools of 2, one place": partial(one_place, size=2),
    "1,500 pools of 10, one place": partial(one_place, size=10),
    "3,000 pools of 8, one place, a minority of 10%": few_places,
    "100 pairs, no noise": partial(pairs, cases=100, noise=0),
    "1,000 pairs, 5% flip each way": partial(pairs, cases=1000, noise=0.05),
    "The same, by a ratio": partial(pairs, cases=1000, noise=0.05, rule=RATIO),
}


def time_of_pools(rows=1_000_000, count=50_000):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"req": random.integers(count, size=rows), "hired": random.random(rows) < 0.3})
    table["group"] = random.choice(list("abcde"), rows, p=[0.5, 0.2, 0.15, 0.1, 0.05])

    def in_python(pooled):
        start = time.process_time()
        audit_decisions(
            table["hired"], table[["group"]], rules=[RATIO], pools=table["req"] if pooled else None
        )
        return time.process_time() - start

    def command(folder, pooled):
        policy = Path(folder, "policy.toml")
        policy.write_text(
            'name = "jobs"\ndata.source = "rows.csv"\nsensitive.group = {}\n'
            'rule = [{ metric = "demographic_parity", by = "group", min_ratio = 0.8 }]\n'
            '[decisions]\ncolumn = "hired"\nfavourable = [true]\n' + 'pool = "req"' * pooled
        )
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [Path(sys.executable).with_name("fairgate"), "audit", policy],
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start

    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "rows.csv"), index=False)
        for name, timed in (("fairgate audit", partial(command, folder)), ("audit_decisions", in_python)):
            plain, pooled = np.min([[timed(False), timed(True)] for _ in range(5)], 0)
            print(
                f"{name}: {plain:.3f} s plain, {pooled:.3f} s in {count:,} pools, {pooled / plain:.1f} times"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("| Situation | Passes at the limit | Passes when fair |\n|---|--:|--:|")
    for name, draw in SITUATIONS.items() if runs else ():
        wrong, right = (
            np.mean([draw(np.random.default_rng(seed), unfair) == "pass" for seed in range(times)])
            for unfair, times in ((True, runs), (False, runs // 10))
        )
        print(f"| {name} | {wrong:.1%} | {right:.0%} |", flush=True)
    time_of_pools()
