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


class Choice(TypedDict):
    chosen: str
    reason: str
    candidates: list[CandidateRecord]
    frontier: list[FrontierPoint]
    objective: str


class FoldChoices(TypedDict):
    """The method that each outer fold of a cross-fit chose."""

    chosen: list[str]
