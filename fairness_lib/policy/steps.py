"""The yes-or-no steps of a decision that has levels or stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

from fairness_lib.policy.section import Several, Value
from fairness_lib.text import match_key, tidy

StepKind = Literal["level", "best_level", "stage", "through_stage"]
MOST_STEPS = 20


@dataclass(frozen=True)
class Step:
    """Among those who got as far as `start`, whether each got as far as `end`.

    How far a person got is the number of levels below theirs, or of the stages that they passed.
    """

    name: str
    kind: StepKind
    start: int
    end: int


def steps_of(levels: Sequence[Value] = (), stages: Sequence[str] = ()) -> tuple[Step, ...]:
    """Return every level but the worst, or each stage alone and from the start. The last is the whole."""
    steps = [
        Step(tidy(name), "best_level" if end == len(levels) - 1 else "level", 0, end)
        for end, name in enumerate(levels[1:], 1)
    ]
    for end, name in enumerate(stages, 1):
        steps += [Step(name, "stage", end - 1, end), *[Step(name, "through_stage", 0, end)] * (end > 1)]
    return tuple(steps)


def in_order(names: tuple[Value, ...]) -> tuple[Value, ...]:
    """Return the names of levels or stages, or raise `ValueError` if they cannot be."""
    if len(names) == 1 or len(names) > MOST_STEPS or len(set(map(match_key, names))) < len(names):
        raise ValueError(f"list from 2 to {MOST_STEPS} different names, in order")
    return names


Levels = Annotated[Several[Value], AfterValidator(in_order)]
Stages = Annotated[Several[str], AfterValidator(in_order)]
