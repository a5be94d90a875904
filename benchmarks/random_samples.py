"""Wrong passes and passes where labels, or true groups, are known for a random sample only.

Each draw is taken from a population of known gap, and judged twice: at a one-sided limit just under that gap,
where a pass is wrong, and at a limit with room to spare.
"Alone" judges the sampled rows by themselves.

    python benchmarks/random_samples.py [--draws 1000] [--only PATTERN] [--hmda FILE]
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from coverage_of_intervals import verdict_on
from scipy.special import expit

from fairness_lib.audit.counts import count_rows
from fairness_lib.audit.rates import RATES
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.tallies import count_all
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard

PEOPLE, BRANCH, LAYOUT, STANDARD = 1_000_000, 20, (("g",), ()), Standard()


@dataclass(frozen=True)
class Case:
    name: str
    population: Callable[[], AuditRows]
    rows: int
    sampled: int
    room: float
    metric: str = "demographic_parity"
    ratio: bool = False
    # Whether the sample is one of whole clusters.
    by_cluster: bool = False


def grouped(minor):
    return pd.DataFrame({"g": pd.Categorical.from_codes(minor.astype(int), ["major", "minor"])})


def dependent(rows, random, weights, clusters):
    return replace(
        rows,
        weights=random.lognormal(0, 0.7, PEOPLE) * np.where(rows.outcomes, 1, 1.5) if weights else None,
        clusters=np.arange(PEOPLE) // BRANCH if clusters else None,
    )


def lending(cutoff=0.0, scores="calibrated", *, weights=False, clusters=False):
    """Applicants whose score has an AUC of about 0.85, with a minority of 30% that scores lower."""
    random = np.random.default_rng(0)
    minor = random.random(PEOPLE) < 0.3
    shared = clusters * random.normal(0, 0.8, (3, PEOPLE // BRANCH)).repeat(BRANCH, 1)
    merit = random.normal(0, 1.8, PEOPLE) - 0.6 * minor + shared[0] * minor
    labels = random.random(PEOPLE) < expit(merit + shared[1] + shared[2] * minor)
    shown = {
        "calibrated": expit(merit),
        "miscalibrated": expit(3 * merit + 4 * minor - 2),
        "noise": random.random(PEOPLE),
    }[scores]
    return dependent(
        AuditRows(merit > cutoff, grouped(minor), 1.0 * labels, scores=shown), random, weights, clusters
    )


def with_proxy(rows, signal, share, distort=1.0):
    chance = expit(distort * (2 * signal - 2 + np.log(share / (1 - share))))
    return replace(rows, memberships={"g": pd.DataFrame({"major": 1 - chance, "minor": chance})})


def places(direct=0.1, place=0.0, level=0.6, share=0.2, distort=1.0, *, weights=False, clusters=False):
    """People whose probabilities have an AUC of 0.92. The decision follows the group, and `place` them."""
    random = np.random.default_rng(0)
    local = np.full(PEOPLE, share)
    if clusters:
        local = random.beta(4 * share, 4 - 4 * share, PEOPLE // BRANCH).repeat(BRANCH)
    minor = random.random(PEOPLE) < local
    signal = random.normal(2.0 * minor, 1)
    shared = clusters * random.normal(0, 0.15, PEOPLE // BRANCH).repeat(BRANCH)
    decisions = random.random(PEOPLE) < level - (direct + shared) * minor + place * (
        expit(2 * signal - 3) - 0.2
    )
    labels = random.random(PEOPLE) < np.where(decisions, 0.8, 0.4)
    rows = with_proxy(AuditRows(decisions, grouped(minor), 1.0 * labels), signal, share, distort)
    return dependent(rows, random, weights, clusters)


def hmda(path):
    """Black and White borrowers, of whom a logistic model approves 80%, with simulated probabilities."""
    from sklearn.linear_model import LogisticRegression

    table = pd.read_csv(path).query("race in ['Black', 'White']")
    features, minor = table.iloc[:, 4:-1], (table["race"] == "Black").to_numpy()
    risk = LogisticRegression().fit(features, table["high_priced"]).decision_function(features)
    signal = np.random.default_rng(0).normal(2.0 * minor, 1)
    return with_proxy(AuditRows(risk < np.quantile(risk, 0.8), grouped(minor)), signal, minor.mean())


def cases(path) -> Iterator[Case]:
    labels = partial(Case, rows=11_000, sampled=1000, room=0.1, metric="equal_opportunity")
    yield labels("labels: calibrated scores", lending)
    yield labels("labels: miscalibrated scores", partial(lending, scores="miscalibrated"))
    yield labels("labels: scores of noise", partial(lending, scores="noise"))
    yield labels("labels: 300 labelled", lending, rows=3300, sampled=300, room=0.2)
    yield labels("labels: rates near 95%", partial(lending, -1.3), room=0.05)
    yield labels("labels: weights", partial(lending, weights=True), rows=5000)
    yield labels("labels: 50 labelled clusters", partial(lending, clusters=True), rows=5000, by_cluster=True)
    yield labels("labels: false positive rate", lending, rows=5000, metric="false_positive_rate")
    yield labels("labels: precision", lending, rows=5000, metric="predictive_parity")
    groups = partial(Case, rows=10_000, sampled=1000, room=0.07)
    yield groups("groups: gap from the group itself", places)
    yield groups("groups: place offsets race", partial(places, 0.25, 0.3))
    yield groups("groups: overconfident probabilities", partial(places, distort=3))
    yield groups("groups: 300 sampled", places, rows=3000, sampled=300, room=0.15)
    yield groups("groups: rates near 10%, ratio", partial(places, 0.03, level=0.12), ratio=True, room=0.25)
    yield groups("groups: weights", partial(places, weights=True), rows=5000, room=0.1)
    yield groups(
        "groups: 50 sampled clusters", partial(places, clusters=True), rows=5000, room=0.1, by_cluster=True
    )
    yield groups("groups: true positive rate", places, rows=5000, room=0.1, metric="equal_opportunity")
    if path:
        yield groups("groups: HMDA, ratio", partial(hmda, path), ratio=True, room=0.1)


def rule_at(case, excess):
    return Rule(case.metric, by=["g"], **({"min_ratio": 1 - excess} if case.ratio else {"max_gap": excess}))


def draw(case, population, random):
    """Return rows of which only a sample shows its label or group, and that sample by itself."""
    size = 1 if population.clusters is None else BRANCH
    units = random.integers(len(population) // size, size=case.rows // size)
    rows = population.take((size * units[:, None] + np.arange(size)).ravel())
    rows = replace(rows, clusters=None if size == 1 else np.arange(len(rows)) // size)
    sampled = (np.arange(len(rows)) if case.by_cluster else random.permutation(len(rows))) < case.sampled
    alone = replace(rows, memberships={}).take(np.flatnonzero(sampled))
    if rows.memberships:
        groups = rows.groups.reset_index(drop=True)
        return replace(rows, groups=groups, reported=groups.where(pd.Series(sampled), axis=0)), alone
    return replace(rows, labels=np.where(sampled, rows.labels, np.nan), labels_at_random=True), alone


def passes(rule, tally):
    return verdict_on(rule, tally) == "pass"


def measure(case, draws):
    population, random = case.population(), np.random.default_rng(1)
    rates = (
        count_rows(replace(population, memberships={}), *LAYOUT).estimates(rule_at(case, 0.1).rates[0]).values
    )
    truth = 1 - rates.min() / rates.max() if case.ratio else np.ptp(rates)
    tight, loose = rule_at(case, truth - 1e-9), rule_at(case, truth + case.room)
    # With few rows, the other side of a gap would bar every pass, and hide a bound that is too tight.
    higher = population.groups["g"].cat.categories[rates.argmax()]
    tight, results = tight.model_copy(update={"reference": higher, "one_sided": True}), []
    for _ in range(draws):
        rows, alone = draw(case, population, random)
        tally, own = count_all(rows, [loose])[LAYOUT], count_rows(alone, *LAYOUT)
        doubted = bool(tally.labels_go_with or tally.sample_goes_with)
        results.append([passes(tight, tally), passes(loose, tally), passes(loose, own), doubted])
    shares = " | ".join(f"{share:.1%}" for share in np.mean(results, 0))
    figure = 1 - truth if case.ratio else truth
    return f"| {case.name} | {case.sampled:,} of {case.rows:,} | {figure:.3f} | {case.room:g} | {shares} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--only", default="")
    parser.add_argument("--hmda")
    options = parser.parse_args()
    print("| Case | Sampled | Truth | Room | Wrong passes | Passes | Passes alone | Sample doubted |")
    for each in cases(options.hmda):
        # Each rate is worked out by itself, so leaving out the others only saves time.
        wanted = {name: RATES[name] for name in ("selection_rate", *rule_at(each, 0.1).rates)}
        if re.search(options.only, each.name):
            with mock.patch.dict(RATES, wanted, clear=True):
                print(measure(each, options.draws), flush=True)
