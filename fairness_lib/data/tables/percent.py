"""Keeps percentages apart from fractions. The text 80% is read as 80, and 0.8 may mean the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fairness_lib.arrays import Array
from fairness_lib.data.tables.cells import in_percent
from fairness_lib.errors import InputError
from fairness_lib.text import tidy


@dataclass(frozen=True)
class Scale:
    """An example of a percentage among a column's numbers, or one of a fraction. It refuses to hold both."""

    column: str
    percent: str | None = None
    fraction: str | None = None

    def __post_init__(self) -> None:
        if self.percent and self.fraction:
            raise InputError(
                f"column {self.column!r} mixes percentages such as {self.percent!r} with numbers such as "
                f"{self.fraction}, which may be fractions. A workbook stores 80% as 0.8. Use one spelling."
            )

    @classmethod
    def of(cls, column: str, numbers: Array, text: pa.Array | None = None) -> "Scale":
        """Return the scale of these numbers. `text` has their spellings, if they were text."""
        signed = np.zeros(len(numbers), bool) if text is None else in_percent(text)
        small = (numbers != 0) & (np.abs(numbers) <= 1) & ~signed
        return cls(
            column,
            text[int(signed.argmax())].as_py() if text is not None and signed.any() else None,
            tidy(numbers[small.argmax()]) if small.any() else None,
        )

    def joined(self, other: "Scale") -> "Scale":
        """Return the scale of two parts of one column."""
        return Scale(self.column, self.percent or other.percent, self.fraction or other.fraction)

    def require_comparable(self, key: str, limits: Sequence[float]) -> None:
        """Raise if percentages would be cut at what look like fractions."""
        if self.percent and any(limits) and all(abs(limit) < 1 for limit in limits):
            limit = max(limits, key=abs)
            raise InputError(
                f"column {self.column!r} holds percentages such as {self.percent!r}, so the {limit:g} in "
                f"{key} would mean {limit:g}%. For {100 * limit:g}%, write {100 * limit:g}. "
                f"If you do mean {limit:g}%, save the column without percent signs.",
                keys=(key,),
            )
