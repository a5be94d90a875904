"""The form of a finding, and the wording that its four sources share."""

from collections.abc import Sequence
from typing import Literal

from fairness_lib.arrays import Document

Source = Literal["historical", "representation", "measurement", "aggregation"]


def finding(source: Source, attribute: str, summary: str, evidence: Document) -> Document:
    return {"source": source, "attribute": attribute, "summary": summary, "evidence": evidence}


def in_words(items: Sequence[object], most: int = 3) -> str:
    """As in "a, b and c", or "a, b, c and 4 more"."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def spoken(group: str) -> str:
    """A group's name for use in a sentence, where a bare code such as "2" would read as a quantity."""
    return group if any(character.isalpha() for character in group) else f"group {group}"


def difference(size: float, *, regression: bool) -> str:
    return number(size) if regression else f"{100 * size:.1f} points"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.3g}"
