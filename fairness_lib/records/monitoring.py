"""What a window of new rows showed of a published model."""

from typing import NotRequired, TypedDict

from fairness_lib.policy.record import PolicyRecord
from fairness_lib.records.audit import AuditRecord, Verdict
from fairness_lib.records.data import FileRecord
from fairness_lib.records.run import SettingChange


class Alarm(TypedDict):
    kind: str
    by: list[str]
    group: list[str]
    detail: str


class FigureChange(TypedDict):
    """One group's figure in the model's own audit and in the window, with bounds on the difference."""

    kind: str
    by: list[str]
    group: list[str]
    before: float
    now: float
    low: float | None
    high: float | None
    alarm: bool


class WindowFindings(TypedDict):
    rows: int
    labelled: int
    alarm: bool
    alarms: list[Alarm]
    verdict: Verdict
    audit: AuditRecord
    changes: list[FigureChange]
    notes: list[str]


class TrendPoint(TypedDict):
    at: str
    version: int | None
    rows: int
    labelled: int
    alarm: bool
    verdict: Verdict
    observed: list[float | None]


class AlarmLimits(TypedDict):
    false_alarm_rate: float
    min_change: float


class EditedFindings(TypedDict):
    """What the policy would find as it now reads. Where it cannot judge the rows, `problem` says why."""

    changes: list[SettingChange]
    verdict: Verdict | None
    audit: AuditRecord | None
    alarms: list[Alarm]
    problem: str | None


class WindowRecord(WindowFindings):
    """A window as it is stored, and as `fairgate monitor` prints it."""

    format: int
    name: str
    version: int
    at: str
    data: str
    new_alarm: bool
    repeated: bool
    rules: list[str]
    trend: list[TrendPoint]
    files: list[FileRecord]
    policy: PolicyRecord
    report: str | None
    limits: NotRequired[AlarmLimits]
    # Null unless the policy differs from the approved one, which is `policy`, in how it judges.
    edited: NotRequired[EditedFindings | None]
