"""The representation checks: is this data fit to train on, and what should a reviewer know about it?

A check is one function that measures figures, and one row of the table at the end. Great Expectations
validates the figures, and `report/wording/checks.py` has the sentences.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fairness_lib.audit.blind_spots import conflicting_rules
from fairness_lib.audit.comparisons import require_named_groups
from fairness_lib.audit.safeguards import unsettled
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.data.checks.forecast import RowForecast
from fairness_lib.data.checks.leaks import LeakFinder, protected_features
from fairness_lib.data.checks.profile import drift_table, label_scale, label_table
from fairness_lib.data.columns import event_dates
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.identity import copied_share
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.section import duration
from fairness_lib.policy.training import FATAL_CHECKS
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


@dataclass
class Inspection:
    """What the checks look at, and the tables that several of them share.

    `live` is the profile of the live model's training data.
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
        return label_table(self.dataset.targets["label"], self.dataset.groups).query("attribute != ''")

    @cached_property
    def groups(self) -> pd.DataFrame:
        """Every row counts toward a group's size, with or without a label."""
        labels = self.dataset.targets["label"].fillna(0)
        return label_table(labels, self.dataset.groups).query("attribute != ''")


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
        results += _validated(inspection, [name for name in MEASURERS if name not in FATAL_CHECKS], validator)
    return results


def essential_failures(dataset: Dataset, policy: Policy) -> list[Statement]:
    """Return why nothing can be learned from this data, for callers that do not wait for the other checks."""
    return [
        measured.detail(name, short)
        for name, measured in measure(Inspection(dataset, policy), FATAL_CHECKS).items()
        if (short := [figure for figure in measured.figures if figure["value"] < measured.low])
    ]


def measure(inspection: Inspection, names: Iterable[str]) -> dict[str, Measurements]:
    """Return the figures of those of these checks that apply."""
    return {name: measured for name in names if (measured := MEASURERS[name](inspection))}


def _validated(inspection: Inspection, names: Iterable[str], validator: Validator) -> list[CheckResult]:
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


def _rows(inspection: Inspection) -> Measurements:
    dataset, figures = inspection.dataset, list[Measurement]()
    training, testing = (int(dataset.labelled[side].sum()) for side in (dataset.development, dataset.test))
    if not dataset.facts.get("judged_only"):
        figures.append({"use": "train", "rows": training, "value": training / MIN_DEVELOPMENT_ROWS})
    if inspection.policy.gate.evidence == "test":
        figures.append({"use": "test", "rows": testing, "value": testing})
    unlabelled = dataset.facts["rows"].get("unlabelled", 0)
    return Measurements(figures, low=1, facts={"usable": len(dataset), "unlabelled": unlabelled})


def _labels(inspection: Inspection) -> Measurements:
    labels = inspection.dataset.targets["label"].iloc[inspection.dataset.studied]
    if inspection.policy.kind is DecisionKind.NUMERIC:
        return Measurements([{"outcome": None, "value": labels.nunique()}], low=2)
    outcomes = {"favourable": (labels == 1).sum(), "unfavourable": (labels == 0).sum()}
    return Measurements(
        [{"outcome": name, "value": rows} for name, rows in outcomes.items()], low=MIN_LABEL_ROWS
    )


def _groups(inspection: Inspection) -> Measurements:
    policy, groups = inspection.policy, inspection.dataset.groups
    ruled = [name for rule in policy.rule for name in rule.by if not policy.sensitive[name].related]
    sizes = {name: len(set(groups[name].unique()) - {UNKNOWN}) for name in ruled}
    return Measurements([{"attribute": name, "value": size} for name, size in sizes.items()], low=2)


def _label_leak(inspection: Inspection) -> Measurements:
    limit, leaks = inspection.policy.checks.max_leak, inspection.finder.of_label(inspection.policy)
    figures = [
        {"about": each.feature, "how": each.evidence(limit), "value": each.exceeds(limit) or each.is_exact}
        for each in leaks
    ]
    return Measurements(figures, high=0, severity="fail" if any(each.is_exact for each in leaks) else "warn")


def _attribute_leak(inspection: Inspection) -> Measurements:
    limit = inspection.policy.checks.max_leak
    return _none_of(
        {
            "about": f"{leak.feature} for {name}",
            "feature": leak.feature,
            "of": name,
            "how": leak.evidence(limit),
        }
        for name, leaks in inspection.finder.of_groups(inspection.policy).items()
        for leak in leaks
        if leak.exceeds(limit)
    )


def _protected_features(inspection: Inspection) -> Measurements:
    traits = protected_features(inspection.dataset, inspection.policy)
    return _none_of({"feature": name, "trait": trait} for name, trait in traits.items())


def _copied_rows(inspection: Inspection) -> Measurements:
    return Measurements([{"value": copied_share(inspection.dataset)}], high=MAX_COPIED_SHARE)


def _repeated_people(inspection: Inspection) -> Measurements:
    sign = inspection.dataset.facts.get("repeated_people")
    return Measurements([{"value": bool(sign)}], high=0, facts={"sign": sign})


def _missing_labels(inspection: Inspection) -> Measurements:
    return Measurements([{"value": inspection.dataset.facts["rows"].get("unlabelled", 0)}], high=0)


def _excluded_unlabelled(inspection: Inspection) -> Measurements:
    shares = inspection.dataset.facts.get("unlabelled")
    if shares and falls_short(shares["wanted"] * shares["rows"], shares["rows"], shares["read"]):
        return _none_of([{"about": "data.exclude", "read": shares["read"], "kept": shares["wanted"]}])
    return _none_of([])


def _approved_only(inspection: Inspection) -> Measurements | None:
    if "incumbent" not in inspection.dataset.context or inspection.policy.kind is not DecisionKind.YES_OR_NO:
        return None
    approved = inspection.dataset.context["incumbent"].dropna()
    return Measurements([{"value": approved.mean()}] if len(approved) else [], high=MOST_APPROVED)


def _schema(inspection: Inspection) -> Measurements | None:
    if inspection.live is None:
        return None
    old = {(match_key(name), kind) for name, kind in inspection.live["features"].items()}
    new = {(match_key(feature.name), feature.kind) for feature in inspection.dataset.schema.features}
    return _none_of(
        {"feature": name, "kind": kind, "change": "new" if (name, kind) in new else "gone"}
        for name, kind in sorted(old ^ new)
    )


def _group_counts(inspection: Inspection) -> Measurements:
    figures = [{"group": group.what, "value": group.rows} for group in inspection.groups.itertuples()]
    return Measurements(figures, low=inspection.policy.checks.min_group_rows)


def _label_counts(inspection: Inspection) -> Measurements | None:
    if inspection.policy.kind is not DecisionKind.YES_OR_NO:
        return None
    figures = [
        {"group": group.what, "outcome": outcome, "value": round(share * group.rows)}
        for group in inspection.labelled_groups.itertuples()
        for outcome, share in (("favourable", group.mean), ("unfavourable", 1 - group.mean))
    ]
    return Measurements(figures, low=inspection.policy.checks.min_label_rows)


def _population_shares(inspection: Inspection) -> Measurements | None:
    figures = []
    for name, attribute in inspection.policy.sensitive.items():
        own = inspection.groups[inspection.groups["attribute"] == name]
        shares = dict(zip(own["group"].map(match_key), own["rows"] / own["rows"].sum(), strict=True))
        for group, people in attribute.population.items():
            rows = shares.get(match_key(group), 0)
            figures.append(
                {"group": f"{name} {group}", "rows": rows, "people": people, "value": abs(rows - people)}
            )
    return Measurements(figures, high=inspection.policy.checks.max_population_gap) if figures else None


def _group_changes(inspection: Inspection) -> Measurements | None:
    if inspection.live is None:
        return None
    old = {
        match_key(group["what"]): group["what"] for group in inspection.live["labels"] if group["attribute"]
    }
    new = {match_key(name): name for name in inspection.labelled_groups["what"]}
    return _none_of(
        {"group": (old | new)[key], "change": "appeared" if key in new else "vanished"}
        for key in sorted(old.keys() ^ new.keys())
    )


def _label_rate_by_group(inspection: Inspection) -> Measurements:
    limits, kind = inspection.policy.checks, inspection.policy.kind
    groups, figures = inspection.labelled_groups, []
    for _, own in groups[groups["rows"] >= limits.min_group_rows].groupby("attribute", sort=False):
        low, high = own.loc[own["mean"].idxmin()], own.loc[own["mean"].idxmax()]
        gap = (high["mean"] - low["mean"]) / label_scale(inspection.dataset, kind)
        figures.append(
            {"groups": [low["what"], high["group"]], "means": [low["mean"], high["mean"]], "value": gap}
        )
    return Measurements(figures, high=limits.max_label_rate_gap, facts={"numeric": kind.regression})


def _label_rate_drift(inspection: Inspection) -> Measurements:
    limit, kind = inspection.policy.checks.max_drift, inspection.policy.kind
    figures = drift_table(inspection.dataset, inspection.live, kind).to_dict("records")
    facts = {"numeric": kind.regression, "compared": len(figures)}
    return Measurements(figures, high=limit - 1e-9 if limit else 0, facts=facts)


def _undeclared_time(inspection: Inspection) -> Measurements:
    dataset = inspection.dataset
    dates = [] if dataset.facts.get("timed") else dataset.schema.dates
    events = event_dates({name: dataset.features[name].to_numpy() for name in dates})
    return _none_of({"feature": name} for name in events)


def _stale_rows(inspection: Inspection) -> Measurements | None:
    age, days = inspection.policy.checks.max_age, inspection.dataset.context["time"].dropna()
    if not age or not len(days):
        return None
    stale = (days < days.max() - duration(age).total_seconds() / 86400).sum()
    return Measurements([{"value": stale}], high=0, facts={"age": age})


def _missingness_by_group(inspection: Inspection) -> Measurements:
    """Measure, for each feature and attribute, the widest gap between groups in the share that is missing."""
    limits, absent, figures = inspection.policy.checks, inspection.dataset.features.isna(), []
    absent = absent.loc[:, absent.any()]
    for _, column in inspection.dataset.groups.items():
        sizes = column.value_counts().drop(UNKNOWN, errors="ignore")
        if len(large := sizes.index[sizes >= max(limits.min_group_rows, 1)]) < 2:
            continue
        for feature, shares in absent.groupby(column, observed=False).mean().loc[large].items():
            ends = {"groups": [shares.idxmax(), shares.idxmin()], "shares": [shares.max(), shares.min()]}
            figures.append({"feature": feature, **ends, "value": shares.max() - shares.min()})
    return Measurements(figures, high=limits.max_missing_gap)


def _unknown_group_share(inspection: Inspection) -> Measurements:
    shares = (inspection.dataset.groups == UNKNOWN).mean()
    figures = [{"attribute": name, "value": share} for name, share in shares.items()]
    return Measurements(figures, high=inspection.policy.gate.max_unknown_share)


def _unknown_codes(inspection: Inspection) -> Measurements:
    codes = unsettled(inspection.dataset.facts.get("unknown_codes", {}), inspection.policy.rule)
    return _none_of({"attribute": name, "values": values} for name, values in codes.items())


def _test_rows(inspection: Inspection) -> Measurements:
    forecast = inspection.forecast
    figures = [
        {"rule": rule.describe(), "need": forecast.need_of(rule, rows), "value": min(rows, 1e18)}
        for rule, rows in forecast.rows_needed
    ]
    return Measurements(figures, high=inspection.dataset.audited_rows, facts={"remedy": forecast.remedy()})


def _compatible_rules(inspection: Inspection) -> Measurements:
    conflicts = conflicting_rules(inspection.policy.rule, inspection.forecast.population)
    return Measurements([{"value": len(conflicts)}], high=0, facts={"conflicts": conflicts})


# In the order of the results. A check gives None where it does not apply.
MEASURERS: dict[str, Callable[[Inspection], Measurements | None]] = {
    "rows": _rows,
    "labels": _labels,
    "groups": _groups,
    "label_leak": _label_leak,
    "attribute_leak": _attribute_leak,
    "protected_features": _protected_features,
    "copied_rows": _copied_rows,
    "repeated_people": _repeated_people,
    "missing_labels": _missing_labels,
    "excluded_unlabelled": _excluded_unlabelled,
    "approved_only": _approved_only,
    "schema": _schema,
    "group_counts": _group_counts,
    "label_counts": _label_counts,
    "population_shares": _population_shares,
    "group_changes": _group_changes,
    "label_rate_by_group": _label_rate_by_group,
    "label_rate_drift": _label_rate_drift,
    "undeclared_time": _undeclared_time,
    "stale_rows": _stale_rows,
    "missingness_by_group": _missingness_by_group,
    "unknown_group_share": _unknown_group_share,
    "unknown_codes": _unknown_codes,
    "test_rows": _test_rows,
    "compatible_rules": _compatible_rules,
}
