"""Models that are kept in their own library's format, and so score exactly as that library does."""

from abc import abstractmethod
from dataclasses import dataclass

from fairness_lib.arrays import Array
from fairness_lib.models.scorer import Scorer, logit


class Native(Scorer):
    """A model in its library's own format. Its margin rises with its output, whatever that means."""

    since = 3

    @abstractmethod
    def output(self, matrix: Array) -> Array:
        """Return what the library gives for each row, at the library's own precision.

        For a classifier that is the chance of its second class.
        """

    @property
    @abstractmethod
    def gives_chances(self) -> bool:
        """Whether the output is a chance, and not points or a predicted number."""

    def margin(self, matrix: Array, groups: Array) -> Array:
        output = self.output(matrix).astype(float)
        return logit(output) if self.gives_chances else output


@dataclass(frozen=True)
class External(Scorer):
    """A model fitted elsewhere. A straight line turns its margin into the favourable label's log-odds."""

    kind = "external"
    since = 3
    model: Native
    slope: float
    intercept: float

    def margin(self, matrix: Array, groups: Array) -> Array:
        return self.margin_of(self.model.output(matrix))

    def margin_of(self, output: Array) -> Array:
        """Return the margins for these outputs of the model."""
        output = output.astype(float)
        return self.intercept + self.slope * (logit(output) if self.model.gives_chances else output)

    def attributions(self, matrix: Array) -> Array | None:
        parts = self.model.attributions(matrix)
        return None if parts is None else self.slope * parts
