"""The representation checks: is this data fit to train on, and what should a reviewer know about it?

A check is a method of `Inspection` that measures figures. Great Expectations validates them, and
`report/wording/checks.py` has the sentences.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fairness_lib.audit.blind_spots import conflicting_rules
from fairness_lib.audit.comparisons import require_named_groups
from fairness_lib.audit.readings import unsettled
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.data.checks.forecast import RowForecast
from fairness_lib.data.checks.leaks import LeakFinder, protected_features
from fairness_lib.data.checks.profile import drift_table, label_scale, label_table
from fairness_lib.data.columns import event_dates
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.identity import copied_share
from fairness_lib.limits import MIN_PEOPLE_SHOWN
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.policy.training import CHECKS, FATAL_CHECKS
from fairness_lib.records.data import CheckResult, Profile
from fairness_lib.statements import Statement, statement
from fairness_lib.text import UNKNOWN, match_key

MIN_DEVELOPMENT_ROWS = 30
MIN_LABEL_ROWS = 5
MAX_COPIED_SHARE = 0.05
MOST_APPROVED = 0.97
MOST_LISTED = 5

# A "value" to validate, with the facts that say what it measures. Where the gate must tell a new warning
# from a known one, "about" is a lasting name for it.
Measurement = dict[str, Any]


@dataclass(frozen=True)
class Measurements:
    """What one check measured. Every value must lie from `low` to `high`."""

    figures: list[Measurement]
    low: float | None = None
    high: float | None = None
    facts: Mapping[str, object] = field(default_factory=dict)
    severity: Literal["warn", "fail"] = "warn"

    def detail(self, name: str, outside: list[Measurement]) -> Statement:
        """Return what the check of this name found, given the figures that are beyond its limits."""
        facts = {"low": self.low, "high": self.high, **self.facts}
        if not outside:
            return statement(f"{name}_check_passed", **facts)
        return statement(f"{name}_check_flagged", found=outside[:MOST_LISTED], count=len(outside), **facts)


class Validator:
    """One in-memory Great Expectations context, which all the checks of a run share."""

    def __init__(self) -> None:
        os.environ["GX_ANALYTICS_ENABLED"] = "false"
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("fairgate").add_dataframe_asset("figures")
        self._definition = asset.add_batch_definition_whole_dataframe("all")
        self._expectations = gx.expectations

    def outside(
        self, values: Sequence[float], low: float | None = None, high: float | None = None
    ) -> list[int]:
        """Return the positions of the values beyond the limits, and of NaN, which the expectation skips."""
        if not values:
            return []
        table = pd.DataFrame({"value": np.array(values, float)})
        expectation = self._expectations.ExpectColumnValuesToBeBetween(
            column="value", min_value=low, max_value=high
        )
        result = self._definition.get_batch({"dataframe": table}).validate(
            expectation, result_format="COMPLETE"
        )
        if "unexpected_count" not in result.result:
            raise RuntimeError(f"Great Expectations could not validate: {result.exception_info}")
        return sorted({*result.result.get("unexpected_index_list", []), *table.index[table["value"].isna()]})


def run_checks(dataset: Dataset, policy: Policy, live: Profile | None = None) -> list[CheckResult]:
    """Return the result of each check, or only of the fatal ones if any of those fails.

    `live` is the profile of the live model's training data.
    """
    inspection, validator = Inspection(dataset, policy, live), Validator()
    results = _validated(inspection, FATAL_CHECKS, validator)
    if all(result["status"] == "pass" for result in results):
        require_named_groups(inspection.forecast.population, policy.rule)
        results += _validated(inspection, [name for name in CHECKS if name not in FATAL_CHECKS], validator)
    return results


def essential_failures(dataset: Dataset, policy: Policy) -> list[Statement]:
    """Return why nothing can be learned from this data, for callers that do not wait for the other checks."""
    return [
        measured.detail(name, short)
        for name, measured in measure(Inspection(dataset, policy), FATAL_CHECKS).items()
        if (short := [figure for figure in measured.figures if figure["value"] < measured.low])
    ]


def measure(inspection: "Inspection", names: Iterable[str]) -> dict[str, Measurements]:
    """Return the figures of those of these checks that apply."""
    asked = (name for name in names if inspection.policy.data.label or "label" not in name)
    return {name: measured for name in asked if (measured := getattr(inspection, name)())}


def _validated(inspection: "Inspection", names: Iterable[str], validator: Validator) -> list[CheckResult]:
    results = []
    for name, measured in measure(inspection, names).items():
        values = [figure["value"] for figure in measured.figures]
        outside = [measured.figures[i] for i in validator.outside(values, measured.low, measured.high)]
        result: CheckResult = {"name": name, "status": "pass", "detail": measured.detail(name, outside)}
        if outside:
            severity = inspection.policy.checks.severity.get(name, measured.severity)
            result["status"] = "fail" if name in FATAL_CHECKS else severity
        if about := [figure["about"] for figure in outside if "about" in figure]:
            result["about"] = about
        results.append(result)
    return results


def _none_of(findings: Iterable[Measurement], **facts: object) -> Measurements:
    """Return the figures of a check at which any finding is one too many."""
    return Measurements([{**finding, "value": 1} for finding in findings], high=0, facts=facts)


@dataclass
class Inspection:
    """The checks of one data set: a method for each name in `CHECKS`, and the tables that they share.

    A method gives None where its check does not apply. `live` is the profile of the live model's data.
    """

    dataset: Dataset
    policy: Policy
    live: Profile | None = None

    @cached_property
    def forecast(self) -> RowForecast:
        return RowForecast(self.dataset, self.policy)

    @cached_property
    def finder(self) -> LeakFinder:
        return LeakFinder(self.dataset)

    @cached_property
    def labelled_groups(self) -> pd.DataFrame:
        return label_table(self.dataset.targets["label"], self.dataset.common_groups).query("attribute != ''")

    @cached_property
    def group_sizes(self) -> pd.DataFrame:
        """Every row counts toward a group's size, with or without a label."""
        labels = self.dataset.targets["label"].fillna(0)
        return label_table(labels, self.dataset.groups).query("attribute != ''")

    def rows(self) -> Measurements:
        dataset, figures = self.dataset, list[Measurement]()
        if not dataset.facts.get("judged_only"):
            training = int(dataset.labelled[dataset.development].sum())
            figures.append({"use": "train", "rows": training, "value": training / MIN_DEVELOPMENT_ROWS})
        if self.policy.gate.evidence == "test":
            testing = int((dataset.labelled | (self.policy.data.label is None))[dataset.test].sum())
            figures.append({"use": "test", "rows": testing, "value": testing})
        unlabelled = dataset.facts["rows"].get("unlabelled", 0)
        return Measurements(figures, low=1, facts={"usable": len(dataset), "unlabelled": unlabelled})

    def labels(self) -> Measurements:
        labels = self.dataset.targets["label"].iloc[self.dataset.studied]
        if self.policy.kind is DecisionKind.NUMERIC:
            return Measurements([{"outcome": None, "value": labels.nunique()}], low=2)
        outcomes = {"favourable": (labels == 1).sum(), "unfavourable": (labels == 0).sum()}
        return Measurements(
            [{"outcome": name, "value": rows} for name, rows in outcomes.items()], low=MIN_LABEL_ROWS
        )

    def groups(self) -> Measurements:
        policy, groups = self.policy, self.dataset.groups
        ruled = [name for rule in policy.rule for name in rule.by if not policy.sensitive[name].related]
        sizes = {name: len(set(groups[name].unique()) - {UNKNOWN}) for name in ruled}
        return Measurements([{"attribute": name, "value": size} for name, size in sizes.items()], low=2)

    def label_leak(self) -> Measurements:
        limit, leaks = self.policy.checks.max_leak, self.finder.of_label(self.policy)
        figures = [
            {
                "about": each.feature,
                "how": each.evidence(limit),
                "value": each.exceeds(limit) or each.is_exact,
            }
            for each in leaks
        ]
        return Measurements(
            figures, high=0, severity="fail" if any(each.is_exact for each in leaks) else "warn"
        )

    def attribute_leak(self) -> Measurements:
        limit = self.policy.checks.max_leak
        return _none_of(
            {
                "about": f"{leak.feature} for {name}",
                "feature": leak.feature,
                "of": name,
                "how": leak.evidence(limit),
            }
            for name, leak in self.finder.proxies(self.policy)
        )

    def protected_features(self) -> Measurements:
        traits = protected_features(self.dataset, self.policy)
        return _none_of({"feature": name, "trait": trait} for name, trait in traits.items())

    def copied_rows(self) -> Measurements:
        return Measurements([{"value": copied_share(self.dataset)}], high=MAX_COPIED_SHARE)

    def repeated_people(self) -> Measurements:
        sign = self.dataset.facts.get("repeated_people")
        return Measurements([{"value": bool(sign)}], high=0, facts={"sign": sign})

    def missing_labels(self) -> Measurements:
        return Measurements([{"value": self.dataset.facts["rows"].get("unlabelled", 0)}], high=0)

    def excluded_unlabelled(self) -> Measurements:
        shares = self.dataset.facts.get("unlabelled")
        if shares and falls_short(shares["wanted"] * shares["rows"], shares["rows"], shares["read"]):
            return _none_of([{"about": "data.exclude", "read": shares["read"], "kept": shares["wanted"]}])
        return _none_of([])

    def approved_only(self) -> Measurements | None:
        if "incumbent" not in self.dataset.context or self.policy.kind is not DecisionKind.YES_OR_NO:
            return None
        approved = self.dataset.context["incumbent"].dropna()
        return Measurements([{"value": approved.mean()}] if len(approved) else [], high=MOST_APPROVED)

    def schema(self) -> Measurements | None:
        if self.live is None:
            return None
        old = {(match_key(name), kind) for name, kind in self.live["features"].items()}
        new = {(match_key(feature.name), feature.kind) for feature in self.dataset.schema.given.features}
        return _none_of(
            {"feature": name, "kind": kind, "change": "new" if (name, kind) in new else "gone"}
            for name, kind in sorted(old ^ new)
        )

    def group_counts(self) -> Measurements:
        figures = [{"group": group.what, "value": group.rows} for group in self.group_sizes.itertuples()]
        return Measurements(figures, low=self.policy.checks.min_group_rows)

    def label_counts(self) -> Measurements | None:
        if self.policy.kind is not DecisionKind.YES_OR_NO:
            return None
        figures = [
            {"group": group.what, "outcome": outcome, "value": round(share * group.rows)}
            for group in self.labelled_groups.itertuples()
            for outcome, share in (("favourable", group.mean), ("unfavourable", 1 - group.mean))
        ]
        return Measurements(figures, low=self.policy.checks.min_label_rows)

    def population_shares(self) -> Measurements | None:
        figures = []
        for name, attribute in self.policy.sensitive.items():
            own = self.group_sizes[self.group_sizes["attribute"] == name]
            shares = dict(zip(own["group"].map(match_key), own["rows"] / own["rows"].sum(), strict=True))
            for group, people in attribute.population.items():
                rows = shares.get(match_key(group), 0)
                figures.append(
                    {"group": f"{name} {group}", "rows": rows, "people": people, "value": abs(rows - people)}
                )
        return Measurements(figures, high=self.policy.checks.max_population_gap) if figures else None

    def group_changes(self) -> Measurements | None:
        if self.live is None:
            return None
        shown = [
            each for each in self.live["labels"] if each["attribute"] and each["rows"] >= MIN_PEOPLE_SHOWN
        ]
        old = {match_key(group["what"]): group["what"] for group in shown}
        new = {
            match_key(name): name
            for name in self.labelled_groups.query(f"rows >= {MIN_PEOPLE_SHOWN}")["what"]
        }
        return _none_of(
            {"group": (old | new)[key], "change": "appeared" if key in new else "vanished"}
            for key in sorted(old.keys() ^ new.keys())
        )

    def label_rate_by_group(self) -> Measurements:
        limits, kind, groups, figures = self.policy.checks, self.policy.kind, self.labelled_groups, []
        for _, own in groups[groups["rows"] >= limits.min_group_rows].groupby("attribute", sort=False):
            low, high = own.loc[own["mean"].idxmin()], own.loc[own["mean"].idxmax()]
            gap = (high["mean"] - low["mean"]) / label_scale(self.dataset, kind)
            figures.append(
                {"groups": [low["what"], high["group"]], "means": [low["mean"], high["mean"]], "value": gap}
            )
        return Measurements(figures, high=limits.max_label_rate_gap, facts={"numeric": kind.regression})

    def label_rate_drift(self) -> Measurements:
        limit, kind = self.policy.checks.max_drift, self.policy.kind
        figures = drift_table(self.dataset, self.live, kind).to_dict("records")
        facts = {"numeric": kind.regression, "compared": len(figures)}
        return Measurements(figures, high=limit - 1e-9 if limit else 0, facts=facts)

    def undeclared_time(self) -> Measurements:
        return _none_of({"feature": name} for name in event_dates(self.dataset.undeclared_dates))

    def stale_rows(self) -> Measurements | None:
        age, days = self.policy.checks.max_age, self.dataset.context["time"].dropna()
        if not age or not len(days):
            return None
        stale = (days < days.max() - duration(age).total_seconds() / 86400).sum()
        return Measurements([{"value": stale}], high=0, facts={"age": age})

    def missingness_by_group(self) -> Measurements:
        """Measure, for each feature and attribute, the widest gap between groups' missing shares."""
        limits, absent, figures = self.policy.checks, self.dataset.features.isna(), []
        absent = absent.loc[:, absent.any()]
        for _, column in self.dataset.common_groups.items():
            sizes = column.value_counts().drop(UNKNOWN, errors="ignore")
            if len(large := sizes.index[sizes >= max(limits.min_group_rows, 1)]) < 2:
                continue
            for feature, shares in absent.groupby(column, observed=False).mean().loc[large].items():
                ends = {"groups": [shares.idxmax(), shares.idxmin()], "shares": [shares.max(), shares.min()]}
                figures.append({"feature": feature, **ends, "value": shares.max() - shares.min()})
        return Measurements(figures, high=limits.max_missing_gap)

    def unknown_group_share(self) -> Measurements:
        shares = (self.dataset.groups == UNKNOWN).mean()
        figures = [{"attribute": name, "value": share} for name, share in shares.items()]
        return Measurements(figures, high=self.policy.gate.max_unknown_share)

    def unknown_codes(self) -> Measurements:
        codes = unsettled(self.dataset.facts.get("unknown_codes", {}), self.policy.rule)
        return _none_of({"attribute": name, "values": values} for name, values in codes.items())

    def test_rows(self) -> Measurements:
        figures = [
            {"rule": rule.describe(), "need": self.forecast.need_of(rule, rows), "value": min(rows, 1e18)}
            for rule, rows in self.forecast.rows_needed
        ]
        return Measurements(figures, high=self.dataset.audited_rows, facts={"remedy": self.forecast.remedy()})

    def compatible_rules(self) -> Measurements:
        conflicts = conflicting_rules(self.policy.rule, self.forecast.population)
        return Measurements([{"value": len(conflicts)}], high=0, facts={"conflicts": conflicts})
