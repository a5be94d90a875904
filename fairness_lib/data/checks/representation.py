"""The representation checks: is this data fit to train on, and what should a reviewer know about it?"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from fairness_lib.audit.cautions import conflicting_rules
from fairness_lib.audit.comparisons import require_named_groups
from fairness_lib.audit.counts import Tallies, layout_of
from fairness_lib.audit.label_coverage import EVEN_COVERAGE
from fairness_lib.audit.power import random_sample, rows_to_prove
from fairness_lib.audit.safeguards import unsettled
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.audit.tallies import count_all
from fairness_lib.data.checks import profile
from fairness_lib.data.checks.drift import drift_table
from fairness_lib.data.checks.duplicates import MAX_COPIED_SHARE, copied_share
from fairness_lib.data.checks.expectations import Validator
from fairness_lib.data.checks.leaks import LeakFinder
from fairness_lib.data.checks.protected import protected_features
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.event_dates import NO_TIME, event_dates
from fairness_lib.data.planned_share import MOST_TESTED
from fairness_lib.errors import listing
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.policy.training import FATAL_CHECKS
from fairness_lib.records.data import CheckResult, Profile
from fairness_lib.report.wording.audit import explain_codes
from fairness_lib.report.wording.table import say
from fairness_lib.statements import statement
from fairness_lib.text import UNKNOWN, amount, count, match_key

MIN_DEVELOPMENT_ROWS = 30
MIN_LABEL_ROWS = 5
EQUAL = 0.9999
MOST_APPROVED = 0.97
# Labels follow earlier decisions if one feature tells who has one with this balanced accuracy.
SELECTIVE = 0.65
Figures = Iterable[tuple[str, float]]


@dataclass(frozen=True)
class Check:
    """One check, ready to validate.

    Each figure, with the words that describe it, must lie from `low` to `high`.
    """

    name: str
    figures: Figures
    passed: str
    problem: str
    low: float | None = None
    high: float | None = None
    severity: Literal["warn", "fail"] = "warn"
    remedy: str = ""
    # A lasting name for each figure, where the gate must tell a new warning from a known one.
    subjects: Sequence[str] = ()


def run_checks(dataset: Dataset, policy: Policy, live: Profile | None = None) -> list[CheckResult]:
    """Return the result of each check, or only of the essential ones if any of those fails.

    `live` is the profile of the live model's training data.
    """
    validator = Validator()
    results = [_validated(check, validator, policy) for check in _essentials(dataset, policy)]
    if all(result["status"] == "pass" for result in results):
        results += [_validated(check, validator, policy) for check in further_checks(dataset, policy, live)]
    return results


def _validated(check: Check, validator: Validator, policy: Policy) -> CheckResult:
    figures = pd.DataFrame(list(check.figures), columns=["what", "value"])
    outside = validator.outside(figures["value"], check.low, check.high)
    wrong = figures["what"].iloc[outside].tolist()
    if not wrong:
        return {"name": check.name, "status": "pass", "detail": check.passed}
    status = policy.checks.severity.get(check.name, check.severity)
    more = f"; and {len(wrong) - 5} more" if len(wrong) > 5 else ""
    detail = f"{check.problem}: {'; '.join(wrong[:5])}{more}. {check.remedy}"
    result: CheckResult = {
        "name": check.name,
        "status": "fail" if check.name in FATAL_CHECKS else status,
        "detail": detail.rstrip(),
    }
    if check.subjects:
        result["about"] = pd.Series(check.subjects).iloc[outside].tolist()
    return result


def further_checks(dataset: Dataset, policy: Policy, live: Profile | None) -> Iterator[Check]:
    """The checks that make sense only once the essential ones pass."""
    population = dataset.population(policy)
    require_named_groups(population, policy.rule)
    labels = profile.label_table(dataset.targets["label"], dataset.groups)
    groups = labels[labels["attribute"] != ""]
    yield from _leaks(dataset, policy)
    yield from _mistakes(dataset, policy, live)
    yield from _representation(dataset, groups, policy, live)
    yield from _history(dataset, groups, policy, live)
    yield from _measurement(dataset, policy)
    yield from _provability(dataset, policy, population)


def essential_failures(dataset: Dataset, policy: Policy) -> list[str]:
    """Why nothing can be learned from this data, for callers that do not wait for the other checks."""
    return [
        f"{check.problem}: {what}."
        for check in _essentials(dataset, policy)
        for what, value in check.figures
        if value < (check.low or 0)
    ]


def _essentials(dataset: Dataset, policy: Policy) -> Iterator[Check]:
    rows = dataset.facts["rows"]
    training, testing = (int(dataset.labelled[side].sum()) for side in (dataset.development, dataset.test))
    labelled = " with a label" if rows.get("unlabelled") else ""
    sides = [(f"{training}{labelled} to train on", training / MIN_DEVELOPMENT_ROWS)]
    sides = [] if dataset.facts.get("judged_only") else sides
    sides += [(f"{testing}{labelled} to test on", float(testing))] if policy.gate.evidence == "test" else []
    yield Check("rows", sides, f"{count(len(dataset), 'usable row')}.", "Too few rows", low=1)
    labels = dataset.targets["label"].iloc[dataset.studied]
    outcomes = {"favourable": (labels == 1).sum(), "unfavourable": (labels == 0).sum()}
    kinds = policy.kind.pick(
        yes_or_no=[(f"{n} {name}", n) for name, n in outcomes.items()],
        numeric=[("the label never varies", (labels.nunique() > 1) * MIN_LABEL_ROWS)],
    )
    yield Check("labels", kinds, "The label varies.", "Too few labels of one kind", low=MIN_LABEL_ROWS)
    ruled = dict.fromkeys(
        name for rule in policy.rule for name in rule.by if not policy.sensitive[name].related
    )
    sizes = {name: len(set(dataset.groups[name].unique()) - {UNKNOWN}) for name in ruled}
    figures = [(f"{name} has {count(size, 'known group')}", size) for name, size in sizes.items()]
    yield Check(
        "groups", figures, "No measured attribute has fewer than two groups.", "Nothing to compare", low=2
    )


def _leaks(dataset: Dataset, policy: Policy) -> Iterator[Check]:
    limit, finder = policy.checks.max_leak, LeakFinder(dataset)
    leaks = finder.of_label(policy)
    yield Check(
        "label_leak",
        [
            (f"{leak.feature} ({leak.evidence(limit)})", leak.exceeds(limit) or leak.strength > EQUAL)
            for leak in leaks
        ],
        "No feature gives the label away.",
        "A feature gives the label away",
        remedy="List it in data.drop if it is known only after the outcome.",
        high=0,
        severity="fail" if any(leak.strength > EQUAL for leak in leaks) else "warn",
        subjects=[leak.feature for leak in leaks],
    )
    proxies = [(name, leak) for name, twins in finder.of_groups(policy).items() for leak in twins]
    yield Check(
        "attribute_leak",
        [
            (f"{leak.feature} gives {name} ({leak.evidence(limit)})", leak.exceeds(limit))
            for name, leak in proxies
        ],
        "No feature gives a group away.",
        "A feature all but equals a sensitive attribute",
        remedy="List it in data.drop.",
        high=0,
        subjects=[f"{leak.feature} for {name}" for name, leak in proxies],
    )
    yield Check(
        "protected_features",
        [(f"{name} ({trait})", 1) for name, trait in protected_features(dataset, policy).items()],
        "No feature looks like a protected trait.",
        "The model would read what looks like a protected trait",
        remedy="List it in data.drop or under [sensitive]; in data.legitimate if it may be used.",
        high=0,
    )


def _mistakes(dataset: Dataset, policy: Policy, live: Profile | None) -> Iterator[Check]:
    copied = copied_share(dataset)
    yield Check(
        "copied_rows",
        [(f"about {copied:.0%} of them", copied)],
        "No sign of copied rows.",
        "Rows repeat others too exactly for chance",
        remedy="A model is then tested on rows that it has seen, and a pass proves little. "
        "Remove the copies, or set data.id to the column that names the person.",
        high=MAX_COPIED_SHARE,
    )
    found = dataset.facts.get("repeated_people")
    yield Check(
        "repeated_people",
        [(found.rstrip("."), 1)] if found else [],
        "No sign of one person in several rows, beyond what data.id says.",
        "Rows seem to share a person",
        remedy="They were kept on one side of the split, and counted as one in the intervals. "
        "Set data.id to the column that names the person.",
        high=0,
    )
    unlabelled = dataset.facts["rows"].get("unlabelled", 0)
    yield Check(
        "missing_labels",
        [(count(unlabelled, "row"), unlabelled)],
        "Every row has a label.",
        "Audited, but left out of training for want of a label",
        remedy="If labels are missing for a reason, figures that need them describe the labelled rows only.",
        high=0,
    )
    lost = []
    if shares := dataset.facts.get("unlabelled"):
        short = falls_short(shares["wanted"] * shares["rows"], shares["rows"], shares["read"])
        lost = [(f"they are {shares['read']:.0%} of those read, {shares['wanted']:.0%} of those kept", short)]
    yield Check(
        "excluded_unlabelled",
        lost,
        "The policy leaves out no large part of any rows with no label.",
        "data.exclude leaves out rows with no label",
        remedy="If they are people who were refused, a verdict says little about applicants.",
        high=0,
        subjects=["data.exclude"],
    )
    if "incumbent" in dataset.context and policy.kind is DecisionKind.YES_OR_NO:
        approved = dataset.context["incumbent"].dropna()
        yield Check(
            "approved_only",
            [(f"{approved.mean():.0%} of them", approved.mean())] if len(approved) else [],
            "The data holds people whom the incumbent refused.",
            "The incumbent approved nearly every row on file",
            remedy="A verdict then says little about applicants. Add those who were refused, with no label.",
            high=MOST_APPROVED,
        )
    if live is not None:
        old, new = (
            {(match_key(name), kind) for name, kind in each["features"].items()}
            for each in (live, profile.profile_of(dataset))
        )
        changes = [
            (f"{name} ({kind}) is {'new' if (name, kind) in new else 'gone'}", 1)
            for name, kind in sorted(old ^ new)
        ]
        yield Check(
            "schema", changes, "The features are those of the live model.", "The features changed", high=0
        )


def _representation(
    dataset: Dataset, labelled: pd.DataFrame, policy: Policy, live: Profile | None
) -> Iterator[Check]:
    limits = policy.checks
    # Every row counts toward a group's size, with or without a label.
    groups = profile.label_table(dataset.targets["label"].fillna(0), dataset.groups).query("attribute != ''")
    sizes = [(f"{row.what} has {row.rows:,}", row.rows) for row in groups.itertuples()]
    yield Check(
        "group_counts",
        sizes,
        f"Every group has {limits.min_group_rows:,} rows or more.",
        f"Groups with under {limits.min_group_rows:,} rows",
        low=limits.min_group_rows,
    )
    if policy.kind is DecisionKind.YES_OR_NO:
        cells = [
            (f"{row.what} has {round(share * row.rows)} {kind}", round(share * row.rows))
            for row in labelled.itertuples()
            for kind, share in (("favourable", row.mean), ("unfavourable", 1 - row.mean))
        ]
        yield Check(
            "label_counts",
            cells,
            f"Every group has {limits.min_label_rows} of each label or more.",
            "Few labels of one kind",
            low=limits.min_label_rows,
        )
    shares = []
    for name, attribute in policy.sensitive.items():
        own = groups[groups["attribute"] == name]
        found = dict(zip(own["group"].map(match_key), own["rows"] / own["rows"].sum(), strict=True))
        for group, expected in attribute.population.items():
            share = found.get(match_key(group), 0)
            shares.append(
                (f"{name} {group} is {share:.0%} of rows and {expected:.0%} of people", abs(share - expected))
            )
    if shares:
        yield Check(
            "population_shares",
            shares,
            "Group shares match the population.",
            "Unlike the population",
            high=limits.max_population_gap,
        )
    if live is not None:
        old = {match_key(row["what"]): row["what"] for row in live["labels"] if row["attribute"]}
        new = {match_key(what): what for what in labelled["what"]}
        changes = [
            (f"{new[key]} appeared" if key in new else f"{old[key]} vanished", 1)
            for key in sorted(old.keys() ^ new.keys())
        ]
        yield Check(
            "group_changes", changes, "The groups are those of the live model.", "The groups changed", high=0
        )


def _history(dataset: Dataset, groups: pd.DataFrame, policy: Policy, live: Profile | None) -> Iterator[Check]:
    limits, style = policy.checks, policy.kind.pick(yes_or_no="{:.1%}".format, numeric=amount)
    what_differs = policy.kind.pick(yes_or_no="Label rates", numeric="The label's means")
    gaps = []
    for _, own in groups[groups["rows"] >= limits.min_group_rows].groupby("attribute", sort=False):
        low, high = own.loc[own["mean"].idxmin()], own.loc[own["mean"].idxmax()]
        what = f"{low['what']} {style(low['mean'])}, {high['group']} {style(high['mean'])}"
        gaps.append((what, (high["mean"] - low["mean"]) / profile.label_scale(dataset, policy.kind)))
    yield Check(
        "label_rate_by_group",
        gaps,
        f"{what_differs} are alike across groups.",
        f"{what_differs} differ",
        high=limits.max_label_rate_gap,
    )
    drift = drift_table(dataset, live, policy.kind)
    calm = (
        "Label rates are steady."
        if len(drift)
        else "There is no live model or earlier period to compare with."
    )
    yield Check(
        "label_rate_drift",
        drift.itertuples(index=False),
        calm,
        "Label rates moved",
        high=limits.max_drift - 1e-9 if limits.max_drift else 0,
    )
    dates = [] if dataset.facts.get("timed") else _date_features(dataset)
    yield Check(
        "undeclared_time",
        [
            (repr(name), 1)
            for name in event_dates({name: dataset.features[name].to_numpy() for name in dates})
        ],
        "No feature seems to date rows that data.time does not.",
        "Rows seem to have a date",
        remedy=NO_TIME,
        high=0,
    )
    days = dataset.context["time"].dropna()
    if limits.max_age and len(days):
        stale = int((days < days.max() - duration(limits.max_age).total_seconds() / 86400).sum())
        yield Check(
            "stale_rows",
            [(count(stale, "row"), stale)],
            "No row is stale.",
            f"Over {limits.max_age} older than the newest row",
            high=0,
        )


def _date_features(dataset: Dataset) -> list[str]:
    return [feature.name for feature in dataset.schema.features if feature.kind == "date"]


def _measurement(dataset: Dataset, policy: Policy) -> Iterator[Check]:
    gaps = profile.missing_gaps(dataset, policy.checks.min_group_rows).itertuples(index=False)
    yield Check(
        "missingness_by_group",
        gaps,
        "Features are recorded alike for all groups.",
        "Recorded unevenly",
        high=policy.checks.max_missing_gap,
    )
    unknown = [
        (f"{name} for {share:.0%}", share) for name, share in (dataset.groups == UNKNOWN).mean().items()
    ]
    yield Check(
        "unknown_group_share",
        unknown,
        "Most rows have a known group.",
        "The group is unknown",
        high=policy.gate.max_unknown_share,
    )
    codes = unsettled(dataset.facts.get("unknown_codes", {}), policy.rule)
    yield Check(
        "unknown_codes",
        [(f"{name!r} holds {listing(values)}", 1) for name, values in codes.items()],
        'No group looks like a code for "unknown".',
        'No rule passes on values that may mean "unknown"',
        remedy=" ".join(explain_codes(*each) for each in codes.items()),
        high=0,
    )


def rows_needed(dataset: Dataset, policy: Policy, population: Tallies) -> list[float]:
    """Return the audited rows that each rule needs. No number will do where labels will be one-sided."""
    selective = any(rule.info.needs_labels for rule in policy.rule) and _labels_are_selective(dataset)
    return [
        np.inf
        if selective and rule.info.needs_labels
        else rows_to_prove(rule, population, policy.gate.standard())
        for rule in policy.rule
    ]


def _labels_are_selective(dataset: Dataset) -> bool:
    """Foresee one-sided labels, with no model yet: a feature other than a date tells who has a label."""
    if dataset.labelled.mean() > EVEN_COVERAGE:
        return False
    dates = _date_features(dataset)
    leaks = LeakFinder(dataset).of_column(pd.Series(dataset.labelled).astype(str))
    return any(leak.strength > SELECTIVE for leak in leaks if leak.feature not in dates)


def _provability(dataset: Dataset, policy: Policy, population: Tallies) -> Iterator[Check]:
    have = dataset.audited_rows
    needs = list(zip(policy.rule, rows_needed(dataset, policy, population), strict=True))
    figures = [
        (f"{rule.describe()} {_need_in_words(rule, rows, dataset, policy, population)}", min(rows, 1e18))
        for rule, rows in needs
    ]
    short = [population[layout_of(rule)].estimated for rule, rows in needs if have < rows < np.inf]
    advice = "" if all(short) else _more_test_rows(dataset, policy)
    if any(rule.info.needs_labels and np.isinf(rows) for rule, rows in needs) and _labels_are_selective(
        dataset
    ):
        advice = say(statement("selected_labels"))
    yield Check(
        "test_rows",
        figures,
        f"{have:,} audited rows can prove every rule for a fair model.",
        f"{have:,} audited rows are too few for even a fair model to pass reliably",
        remedy=advice,
        high=have,
    )
    conflicts = conflicting_rules(policy.rule, population)
    yield Check(
        "compatible_rules",
        [(say(text).rstrip("."), 1) for text in conflicts],
        "No two rules are known to conflict.",
        "Rules conflict",
        high=0,
    )


def _need_in_words(rule: Rule, rows: float, dataset: Dataset, policy: Policy, population: Tallies) -> str:
    everyone = population[layout_of(rule)]
    if everyone.sample and everyone.sample_goes_with:
        return f"cannot pass, since being in the random sample goes with {say(everyone.sample_goes_with)}"
    if everyone.proxy and not (rule.info.needs_labels and _labels_are_selective(dataset)):
        audited = dataset.audit_rows(policy, dataset.test if len(dataset.test) else None)
        tally = count_all(audited, [rule])[layout_of(rule)]
        if (sample := random_sample(rule, tally, everyone, policy.gate.standard(), len(audited)))["needed"]:
            return f"needs {say(statement('sample_wanted', **sample))}"
    return f"needs about {rows:,.0f}" if np.isfinite(rows) else "cannot pass on any number"


def _more_test_rows(dataset: Dataset, policy: Policy) -> str:
    """Say how more rows could be audited."""
    ways = ["gather more rows"]
    if dataset.facts.get("test_share", 1) < MOST_TESTED:
        ways.append("raise test_share")
    if policy.gate.evidence == "test" and "fitted" not in dataset.facts:
        ways.append('for a model that needs no mitigation set evidence = "cross_fit"')
    return f"{', or '.join(ways).capitalize()}."
