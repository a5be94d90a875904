"""A points scorecard: each feature's value falls in one bin, and the bins' points add up."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError
from fairness_lib.models.scorer import Part
from fairness_lib.models.scorers.native import Native


@dataclass(frozen=True)
class Points(Part):
    """One feature's points, as a step function of its value or of its category's code.

    `points[k]` holds from `starts[k]` up to the next start, and is NaN where no bin does. The last entry
    is for a missing value. `categories` words the error, and is None for a number.
    """

    kind = "points"
    since = 3
    name: str
    starts: Array
    points: Array
    categories: list[str] | None

    def of(self, values: Array) -> Array:
        steps = np.where(np.isnan(values), -1, np.searchsorted(self.starts, values, side="right") - 1)
        if (unheld := np.isnan(points := self.points[steps])).any():
            raise self._no_bin(values[unheld][0])
        return points

    def _no_bin(self, value: float) -> InputError:
        what, row = f"the value {value:.15g}", "else"
        if np.isnan(value):
            what, row = "a missing value", "Missing"
        elif self.categories is not None:
            known = value < len(self.categories)
            what = f"the value {self.categories[int(value)][:60]!r}" if known else "an unknown value"
        return InputError(
            f"column {self.name!r} has {what}, which no bin of the scorecard holds. "
            f"Correct it, or give that feature a bin for it, such as {row!r}."
        )


@dataclass(frozen=True)
class Scorecard(Native):
    """`table` is the lender's own file, kept for whoever reviews the bundle.

    Where points have few decimal `places`, totals are rounded to them, so that a total can equal a cut-off.
    """

    kind = "scorecard"
    suffix = "csv"
    table: bytes
    base: float
    features: list[Points]
    places: int | None

    @property
    def gives_chances(self) -> bool:
        return False

    def output(self, matrix: Array) -> Array:
        # Added column by column, so that a row's total is the same alone as in a batch.
        total = self.base + sum(self.attributions(matrix).T, np.zeros(len(matrix)))
        return total if self.places is None else total.round(self.places)

    def attributions(self, matrix: Array) -> Array:
        return np.column_stack([own.of(values) for own, values in zip(self.features, matrix.T, strict=True)])
