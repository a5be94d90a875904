"""What fairgate has to say about a result, as a code and its facts.

`report.wording` makes the sentences, last and for one audience. Nothing parses or edits them afterwards.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, TypeGuard, TypeVar

Record = TypeVar("Record")
# Where stored or printed JSON has a sentence, this key beside it has the statement that it was made from.
CODED = "coded"


class Statement(TypedDict):
    """One thing to say. Statements are stored, so a code keeps its facts: other facts need another code."""

    code: str
    facts: dict[str, Any]
    # The sentence that a stored record has for it.
    recorded: NotRequired[str]


# A string is a sentence that has no code: a person's words, a note on reading a file, or an old record's.
Text = Statement | str

# What a doubt does to a verdict. "withhold" bars a pass. So does "breach", which also marks the rule as
# observed to be broken. "fail" proves it broken, and under "void" the figures prove nothing either way.
Effect = Literal["void", "fail", "breach", "withhold"]


class Doubt(Statement):
    """A reason why a rule's figures alone do not decide it."""

    effect: Effect
    # The keys of the policy that could settle it.
    settled_by: list[str]
    # For a doubt on one comparison, how many times as many rows would settle it. Null where none would.
    growth: float | None
    # Set on a doubt about a whole rule, and absent from one about a single comparison.
    whole_rule: NotRequired[bool]


def statement(code: str, /, **facts: object) -> Statement:
    """Return a statement whose facts are plain JSON. An undefined number becomes None."""
    return {"code": code, "facts": _plain(facts)}


def doubt(
    code: str,
    effect: Effect = "withhold",
    /,
    *,
    settled_by: Sequence[str] = (),
    growth: float | None = None,
    **facts: object,
) -> Doubt:
    """Return a doubt, which by default withholds a pass whatever the number of rows."""
    return Doubt(
        code=code, facts=_plain(facts), effect=effect, settled_by=list(settled_by), growth=_plain(growth)
    )


def passage(parts: Iterable[Text]) -> Statement:
    """Return the statement that says these, one after another."""
    return statement("passage", parts=list(parts))


def is_statement(value: object) -> TypeGuard[Statement]:
    return (
        isinstance(value, dict)
        and isinstance(value.get("code"), str)
        and isinstance(value.get("facts"), dict)
    )


def with_codes(record: Record) -> Record:
    """Return a stored record with its statements in place of their sentences. This undoes `worded`."""
    found: Any = record
    if isinstance(record, list):
        found = [with_codes(each) for each in record]
    elif isinstance(record, dict):
        found = {key: value if key == "policy" else with_codes(value) for key, value in record.items()}
        # Some tables go by the user's own names, and hold plain values under them.
        if isinstance(found.get(CODED), dict):
            for key, coded in found.pop(CODED).items():
                found[key] = _restored(found[key], coded)
    return found


def _restored(said: Any, coded: Any) -> Any:
    if isinstance(coded, list):
        return [*map(_restored, said, coded), *said[len(coded) :]]
    return {**coded, "recorded": said} if coded and isinstance(said, str) else said


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
