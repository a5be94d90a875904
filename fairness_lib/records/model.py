"""The parts of a stored model that people read."""

from typing import TypedDict


class CutoffRecord(TypedDict):
    group: list[str]
    cutoff: float


class Thresholds(TypedDict):
    """A bundle's thresholds.json."""

    format: int
    rule: str
    by: list[str]
    inferred: bool
    cutoffs: list[CutoffRecord]
    fallback: float | None
