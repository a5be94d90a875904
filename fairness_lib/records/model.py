"""The parts of a stored model that people read."""

from typing import Literal, NotRequired, TypedDict

from fairness_lib.statements import Text


class PartRecord(TypedDict):
    """One part of a model. Parts 1.1 and 1.2 make up part 1, and only a part that has none lists features."""

    number: str
    summary: Text
    features: list[str]


class CutoffRecord(TypedDict):
    group: list[str]
    cutoff: float


class ModelCutoff(TypedDict):
    """A fitted model's cut-off, on the scale of its own output."""

    cutoff: float
    high_score: Literal["favourable", "unfavourable"]


class ReasonCodeRecord(TypedDict):
    code: str
    text: str


class ReasonsFile(TypedDict):
    """A bundle's reasons.json. It holds no person's row."""

    format: int
    count: int
    # By feature.
    codes: dict[str, ReasonCodeRecord]
    # Made-up rows that are typical of the reference population. Null is a missing value.
    background: list[list[float | None]]
    # That population's mean attributions, where the model's library gives exact ones.
    centre: list[float] | None


class LevelCutoffs(TypedDict):
    cutoffs: list[CutoffRecord]
    fallback: float | None
    # Where present, this decides, and `cutoffs` gives the same point as a chance.
    model_cutoff: NotRequired[ModelCutoff]


class Thresholds(LevelCutoffs):
    """A bundle's thresholds.json. Its own cut-offs are those of the best level."""

    format: int
    rule: str
    by: list[str]
    inferred: bool
    # Format 2: the levels from the worst, the cut-offs of those between the two ends, and the knock-outs.
    levels: NotRequired[list[str]]
    lower: NotRequired[list[LevelCutoffs]]
    refuse: NotRequired[dict[str, list[bool | int | float | str]]]
