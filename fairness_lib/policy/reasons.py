"""[reasons]: what a refused person is told."""

from typing import Annotated, Literal

from pydantic import Field, StrictStr

from fairness_lib.policy.section import Section

Reference = Literal["approved", "near_cutoff", "everyone"]


class ReasonCode(Section):
    """The lender's code and wording for one feature. Features that share a code count as one reason."""

    # A number would lose its leading zero.
    code: Annotated[StrictStr, Field(min_length=1)]
    text: str = ""


class Reasons(Section):
    """How many reasons are given, in whose words, and whom a refused person is compared with."""

    count: Annotated[int, Field(ge=1, le=20)] = 4
    reference: Reference = "approved"
    codes: dict[str, ReasonCode] = Field(default_factory=dict)
