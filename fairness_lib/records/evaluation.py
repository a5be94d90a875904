"""What the sealed test rows showed of the chosen model."""

from typing import NotRequired, TypedDict

from fairness_lib.records.audit import AuditRecord, FinalAudit
from fairness_lib.records.data import CheckResult


class ObjectiveRecord(TypedDict):
    name: str
    baseline: float | None
    final: float | None
    # What the best decision that ignores the person reaches.
    constant: float | None


class GroupChange(TypedDict):
    """How many of a group gained and lost against the baseline."""

    by: list[str]
    group: list[str]
    rows: int
    gained: int
    lost: int
    mean_change: float | None


class Comparison(TypedDict):
    """The candidate against another model on the same rows. Null figures mean that none could be made."""

    rows: int
    objective_live: float | None
    objective_candidate: float | None
    difference: float | None
    low: float | None
    high: float | None
    worse: bool
    audit: AuditRecord | None
    detail: str


class LiveComparison(Comparison):
    version: int


class IncumbentComparison(Comparison):
    warning: str | None


class Evaluation(TypedDict):
    final: FinalAudit
    baseline_test: AuditRecord
    objective: ObjectiveRecord
    changes: list[GroupChange]
    guards: list[CheckResult]
    incumbent: NotRequired[IncumbentComparison | None]
