"""The kinds of decision that a model can make."""

from enum import Enum
from typing import TypeVar, assert_never

Item = TypeVar("Item")


class DecisionKind(Enum):
    """Code that differs by kind uses `pick`, or `match` with `assert_never`.

    Either way, mypy lists every place that a new kind must be added to.
    """

    YES_OR_NO = "yes-or-no"
    NUMERIC = "numeric"

    @classmethod
    def of(cls, *, regression: bool) -> "DecisionKind":
        """Return the kind that the `regression` flag of a public argument or a stored record means."""
        return cls.NUMERIC if regression else cls.YES_OR_NO

    @property
    def regression(self) -> bool:
        """The flag that stands for this kind in public arguments and stored records."""
        return self.pick(yes_or_no=False, numeric=True)

    def pick(self, *, yes_or_no: Item, numeric: Item) -> Item:
        """Return the value that is given for this kind."""
        match self:
            case DecisionKind.YES_OR_NO:
                return yes_or_no
            case DecisionKind.NUMERIC:
                return numeric
            case _:
                assert_never(self)
