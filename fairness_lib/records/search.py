"""The baseline, the candidates that the search measured, and its choice."""

from typing import NotRequired, TypedDict

from fairness_lib.records.audit import AuditRecord, Verdict, WalkRecord
from fairness_lib.statements import Text

# A method's options, or the figures that it notes. Each method has keys of its own.
MethodSettings = dict[str, object]


class Tuning(TypedDict, total=False):
    """The size of the default boosting. Other learners have none."""

    seed: int
    depth: int
    trees: int
    rate: float
    linear: float


class BaselineRecord(TypedDict):
    tuning: Tuning


class CandidateRecord(TypedDict):
    """One candidate, on development rows. A method that could not be fitted has null figures."""

    method: str
    strength: float | None
    settings: MethodSettings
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
    reason: Text | None


class FrontierPoint(TypedDict):
    method: str
    strength: float | None
    objective: float
    gap: float
    publishable: bool


class Attempt(TypedDict):
    """What one method gave. Its own choice is the first candidate."""

    candidates: list[CandidateRecord]


class Assessment(Attempt):
    """The baseline as a candidate. Mitigation is tried unless it is `likely` to pass, or no model can."""

    audit: AuditRecord
    likely: bool
    blocked: bool
    objective: str


class Alternative(TypedDict):
    """One model in the record of alternatives. One that could not be fitted has null figures."""

    method: str
    # How it differs from the baseline.
    changed: Text
    dropped: list[str]
    objective: float | None
    auc: float | None
    selection_rate: float | None
    unfavourable_among_selected: float | None
    gaps: list[float | None]
    # By figure, with "rule_1" for the first of the gaps.
    intervals: NotRequired[dict[str, list[float | None]]]
    publishable: bool
    chosen: bool
    reason: Text


class Alternatives(TypedDict):
    """The baseline and every alternative, on the same development rows."""

    rows: int
    # The share that all must select, if there is one.
    selection_rate: float | None
    models: list[Alternative]


class PairName(TypedDict):
    """One comparison of a rule, by its place in the policy: how far one group's rate is above another's."""

    rule: int
    rate: str
    high: list[str]
    low: list[str]


class PathRecord(TypedDict):
    """Candidates between the baseline and a method's model, and beyond it, the nearest first."""

    method: str
    # Whether the method has scores of its own, and not only cut-offs.
    rescores: bool
    # The retrained model's share in the method's own, where that is a blend of it with the baseline.
    blend: float | None
    # How far along each one is: 0 is the baseline, and 1 the method's model.
    corrections: list[float]
    # What is added to each one's blended cut-offs, in log-odds.
    offsets: list[float]
    # How far below those the cut-offs of its lower levels lie, where the model has any.
    drops: NotRequired[list[list[float]]]
    # The position of the one that is audited if the sequence proves none.
    fallback: int
    # For a test from both ends, the comparisons that improve along the path. Null for one from the far end.
    closing: list[PairName] | None


class Choice(TypedDict):
    chosen: str
    reason: Text
    candidates: list[CandidateRecord]
    frontier: list[FrontierPoint]
    objective: str
    # Whether a pass is likely enough that no further round of methods is needed.
    enough: bool
    # Absent where no method was tried.
    alternatives: NotRequired[Alternatives]
    # Until the fixed-sequence test, the frozen path; after it, what the test rows made of that.
    path: NotRequired[PathRecord]
    walk: NotRequired[WalkRecord]


class FoldChoices(TypedDict):
    """The method that each outer fold of a cross-fit chose."""

    chosen: list[str]
