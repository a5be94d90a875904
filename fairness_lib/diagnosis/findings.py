"""The form of a finding, and the wording that its four sources share."""

from collections.abc import Sequence

from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.diagnosis import BiasEvidence, BiasFinding, Source
from fairness_lib.text import amount


def finding(source: Source, attribute: str, summary: str, evidence: BiasEvidence) -> BiasFinding:
    return {"source": source, "attribute": attribute, "summary": summary, "evidence": evidence}


def in_words(items: Sequence[object], most: int = 3) -> str:
    """Join items as in "a, b and c", or "a, b, c and 4 more"."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def spoken(group: str) -> str:
    """Return a group's name for a sentence, where a bare code such as "2" would read as a quantity."""
    return group if any(character.isalpha() for character in group) else f"group {group}"


def difference(size: float, kind: DecisionKind) -> str:
    """Word a difference in the target: in percentage points for rates, otherwise in its own units."""
    return kind.pick(yes_or_no=f"{100 * size:.1f} points", numeric=amount(size))
