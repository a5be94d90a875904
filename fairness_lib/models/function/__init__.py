"""The team's own code as a model: it answers in a child process, and its answer is one more column."""

from collections.abc import Callable
from contextvars import ContextVar

# After each batch, it is told the rows that were answered before it and with it, and the number of all.
progress: ContextVar[Callable[[int, int, int], None]] = ContextVar("progress", default=lambda *_rows: None)
