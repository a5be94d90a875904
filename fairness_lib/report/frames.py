"""The tables of a result as DataFrames, with a column for each plain value of their records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from fairness_lib.records.audit import GroupRecord, RuleResult
from fairness_lib.records.data import CheckResult
from fairness_lib.records.search import Alternative
from fairness_lib.report.views import figures_of
from fairness_lib.report.wording.table import say
from fairness_lib.statements import CODED, is_statement


def groups_frame(groups: Sequence[GroupRecord]) -> pd.DataFrame:
    """Return a row for each group. A figure's bounds follow, as in `tpr_low` and `tpr_high`."""
    rows = ({**figures_of(one), "against_reference": one.get("against_reference") or {}} for one in groups)
    return _frame(rows, ["by", "group", "rows", "judged", "selection_rate", "impact_ratio"])


def rules_frame(rules: Sequence[RuleResult]) -> pd.DataFrame:
    """Return a row for each rule. `exceptions` names the groups that its pass does not cover."""
    rows = ({**rule, "exceptions": [each["group"] for each in rule.get("exceptions", [])]} for rule in rules)
    return _frame(rows, ["description", "verdict", "observed", "low", "high", "affected", "reason"])


def results_frame(results: Sequence[CheckResult]) -> pd.DataFrame:
    """Return a row for each data check or guard."""
    return _frame(results, ["name", "status", "detail"])


def alternatives_frame(models: Sequence[Alternative]) -> pd.DataFrame:
    """Return a row for each model. `rule_1` is its figure under the first rule, and `rule_1_low` a bound."""
    return _frame(map(figures_of, models), ["method", "changed", "chosen"])


def _frame(records: Iterable[Mapping[str, Any]], first: list[str]) -> pd.DataFrame:
    """Return records as rows. The columns in `first` lead, and are there even with no rows."""
    frame = pd.DataFrame([dict(_cells(record)) for record in records])
    frame = frame.reindex(columns=[*first, *(name for name in frame if name not in first)])
    return frame.astype({name: float for name in frame if len(frame) and frame[name].isna().all()})


def _cells(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield a record's values under flat names. A list of names becomes text; one of records is left out."""
    for key, value in record.items():
        if key == CODED:
            continue
        if is_statement(value):
            yield prefix + key, say(value)
        elif isinstance(value, Mapping):
            yield from _cells(value, f"{prefix}{key}_")
        elif not isinstance(value, list):
            yield prefix + key, value
        elif not any(isinstance(each, Mapping) for each in value):
            yield prefix + key, _joined(value)


def _joined(names: list[Any]) -> str:
    if any(isinstance(name, list) for name in names):
        return "; ".join(_joined(name) if isinstance(name, list) else str(name) for name in names)
    return ", ".join(map(str, names))
