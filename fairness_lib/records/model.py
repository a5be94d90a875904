"""The parts of a stored model that people read."""

from typing import Literal, NotRequired, TypedDict


class CutoffRecord(TypedDict):
    group: list[str]
    cutoff: float


class ModelCutoff(TypedDict):
    """A fitted model's cut-off, on the scale of its own output."""

    cutoff: float
    high_score: Literal["favourable", "unfavourable"]


class Thresholds(TypedDict):
    """A bundle's thresholds.json."""

    format: int
    rule: str
    by: list[str]
    inferred: bool
    cutoffs: list[CutoffRecord]
    fallback: float | None
    # Where present, this decides, and `cutoffs` gives the same point as a chance.
    model_cutoff: NotRequired[ModelCutoff]
