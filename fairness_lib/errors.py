"""The two ways in which fairgate says no."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, policy or argument is wrong. The message names the cause and the remedy. Exit status 2."""


class Refusal(Exception):
    """The input is understood, and the gate does not allow it. Exit status 3."""


def listing(values: Iterable[object], most: int = 12) -> str:
    quoted = [repr(str(value)[:60]) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    nearest = get_close_matches(wanted, names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"There are: {listing(names) or 'none'}."
