"""The baseline, the candidates that the search measured, and its choice."""

from typing import NotRequired, TypedDict

from fairness_lib.records.audit import AuditRecord, Verdict

# A method's options, or the figures that it notes. Each method has keys of its own.
Settings = dict[str, object]


class Tuning(TypedDict, total=False):
    """The size of the default boosting. Other learners have none."""

    seed: int
    depth: int
    trees: int
    rate: float


class BaselineRecord(TypedDict):
    tuning: Tuning


class CandidateRecord(TypedDict):
    """One candidate, on development rows. A method that could not be fitted has null figures."""

    method: str
    strength: float | None
    settings: Settings
    objective: float | None
    accuracy: float | None
    selection_rate: float | None
    gaps: list[float | None]
    verdict: Verdict | None
    rows: int | None
    chance: float | None
    # What the search ranks by. The record of a choice leaves it out.
    merit: NotRequired[float | None]
    publishable: bool
    chosen: bool
    reason: str | None


class FrontierPoint(TypedDict):
    method: str
    strength: float | None
    objective: float
    gap: float
    publishable: bool


class Attempt(TypedDict):
    """What one method gave. Its own choice is the first candidate."""

    candidates: list[CandidateRecord]
    frontier: list[FrontierPoint]
    # Whether it needs no second method on top. Absent where it could not be fitted.
    enough: NotRequired[bool]


class Assessment(Attempt):
    """The baseline as a candidate. Mitigation is tried unless it is `likely` to pass."""

    audit: AuditRecord
    likely: bool
    objective: str


class Alternative(TypedDict):
    """One model in the record of alternatives. One that could not be fitted has null figures."""

    method: str
    # How it differs from the baseline, in words.
    changed: str
    dropped: list[str]
    objective: float | None
    auc: float | None
    selection_rate: float | None
    unfavourable_among_selected: float | None
    gaps: list[float | None]
    publishable: bool
    chosen: bool
    reason: str


class Alternatives(TypedDict):
    """The baseline and every alternative, on the same development rows and at the same selection rate."""

    rows: int
    selection_rate: float | None
    models: list[Alternative]


class Choice(TypedDict):
    chosen: str
    reason: str
    candidates: list[CandidateRecord]
    frontier: list[FrontierPoint]
    objective: str
    # Absent where no method was tried.
    alternatives: NotRequired[Alternatives]


class FoldChoices(TypedDict):
    """The method that each outer fold of a cross-fit chose."""

    chosen: list[str]
