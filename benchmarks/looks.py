"""Wrong passes and power of evidence that is pooled over several looks, against a known gap.

    python benchmarks/looks.py

The first table draws counts for two equal groups, and judges them by the audit's own bounds and boundaries.
The last line draws rows, and takes them through the whole audit and the test for batches that differ.
"""

from functools import cache

import numpy as np
import pandas as pd

from fairness_lib.audit.evidence import Evidence
from fairness_lib.audit.interim_analyses import confidences, overlap
from fairness_lib.audit.intervals import wilson, z_of
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.verdict import judge
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Gate

LIMIT, RUNS, WHOLE_RUNS = 0.1, 100_000, 200
DESIGNS = {
    "24 of 200": [200] * 24,
    "24, from 20 to 1,000": [200, 20, 1000, 60, 40, 400, 20, 100] * 3,
    "1,000, then 4 of 500": [1000] + [500] * 4,
    "5, each three times the last": [200, 600, 1800, 5400, 16200],
    "2 of 2,000": [2000] * 2,
}


@cache
def boundary(most, sizes):
    totals = np.cumsum(sizes)
    return z_of(confidences(Gate(max_looks=most), totals[:-1] / totals[1:])[-1])


def draw(random, gap, rows, runs=RUNS):
    return random.binomial(rows // 2, np.array([[0.5 + gap / 2], [0.5 - gap / 2]]), (2, runs))


def upper_bound(selected, rows, z):
    """Newcombe's bound on the wider of the two differences."""
    rates = selected / (rows // 2)
    low, high = wilson(rates, rows // 2, z)
    return (rates - rates[::-1] + np.hypot(high - rates, (rates - low)[::-1])).max(0)


def pass_rate(sizes, gap, spend=True):
    random, selected, passed = np.random.default_rng(0), 0, np.zeros(RUNS, bool)
    for look, rows in enumerate(sizes, 1):
        selected = selected + draw(random, gap, rows)
        z = boundary(len(sizes), tuple(sizes[:look])) if spend else z_of(0.95)
        passed |= upper_bound(selected, sum(sizes[:look]), z) <= LIMIT
    return passed.mean()


def pass_rate_when_sizes_are_chosen(most, gap, first=2000):
    """Each batch has the size that gives the result so far its best chance at the next look."""
    random = np.random.default_rng(0)

    def unproved(sizes, selected):
        rows = sum(sizes)
        selected = selected[:, upper_bound(selected, rows, boundary(most, sizes)) > LIMIT]
        if len(sizes) == most or not selected.size:
            return selected.shape[1]
        options = 2 * np.round(rows / 2 * np.array([0.1, 0.4, 1 / len(sizes), 3, 30])).astype(int)
        bars = np.array([boundary(most, (*sizes, int(more))) for more in options])
        lead = (LIMIT - (selected[0] - selected[1]) / (rows // 2)) * rows
        chosen = ((lead[:, None] - bars * np.sqrt(rows + options)) / np.sqrt(options)).argmax(1)
        parts = [(int(more), selected[:, chosen == place]) for place, more in enumerate(options)]
        return sum(
            unproved((*sizes, more), own + draw(random, gap, more, own.shape[1])) for more, own in parts
        )

    return 1 - unproved((first,), draw(random, gap, first)) / RUNS


def passes_whole_audit(seed, gap, size=200, most=24):
    random, gate = np.random.default_rng(seed), Gate(max_looks=most)
    rules, men = [Rule("demographic_parity", by=["sex"], max_gap=LIMIT)], random.random(size * most) < 0.5
    groups = pd.DataFrame({"sex": pd.Categorical.from_codes(men.astype(int), ["F", "M"])})
    everyone = AuditRows(random.random(len(men)) < 0.5 + gap * (men - 0.5), groups)
    overlaps = []
    for look in range(1, most + 1):
        rows, looks = everyone.take(np.arange(size * look)), np.arange(size * look) // size + 1
        overlaps += [overlap(rows, looks < look, rules)] if look > 1 else []
        standard = gate.at(confidences(gate, overlaps)[-1]).standard()
        audit = judge(Evidence(rows, rules, standard))
        if audit["verdict"] == "pass":
            audit = judge(Evidence(rows, rules, standard, batches=looks))
        if audit["verdict"] != "inconclusive":
            break
    return audit["verdict"] == "pass"


if __name__ == "__main__":
    print("| Batches | Passes at a gap of 0.05 | Wrong passes at the limit | The same, at 95% each time |")
    for name, sizes in DESIGNS.items():
        rates = pass_rate(sizes, 0.05), pass_rate(sizes, LIMIT), pass_rate(sizes, LIMIT, spend=False)
        print(f"| {name} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |")
    for most in (2, 3, 5):
        print(f"{most} looks, sizes chosen, at the limit: {pass_rate_when_sizes_are_chosen(most, LIMIT):.1%}")
    passes = sum(passes_whole_audit(seed, 0.05) for seed in range(WHOLE_RUNS))
    print(f"Whole audit, 24 of 200, gap 0.05: {passes} of {WHOLE_RUNS} pass")
