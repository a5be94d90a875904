"""Representation bias: a group is scarce in the data, against a reference population or the largest group."""

from collections.abc import Mapping

from scipy.special import bdtr

from fairness_lib.diagnosis.findings import finding, in_words, spoken
from fairness_lib.diagnosis.gaps import SIGNIFICANCE
from fairness_lib.diagnosis.sample import Attribute
from fairness_lib.records.diagnosis import BiasFinding, RepresentationEvidence, ScarceGroup

_LEAST_OF_REFERENCE = 0.8
_LEAST_OF_LARGEST = 0.25


def find_representation(attribute: Attribute, reference: Mapping[str, float] | None) -> BiasFinding | None:
    """Return a finding if a group has too few rows for its reference share, or beside the largest group."""
    rows = dict(zip(attribute.groups, attribute.rows_before_sampling.tolist(), strict=True))
    total = sum(rows.values())
    if total == 0:
        return None
    tests = _against_reference(rows, reference) if reference else _against_largest(rows)
    scarce: list[ScarceGroup] = [
        {
            "group": group,
            "rows": rows.get(group, 0),
            "share": rows.get(group, 0) / total,
            "reference_share": float(reference[group]) if reference else None,
            "p_value": p_value * len(tests),
        }
        for group, (too_few, p_value) in tests.items()
        if too_few and p_value * len(tests) < SIGNIFICANCE
    ]
    if not scarce:
        return None

    largest = attribute.groups[0]
    named = in_words([_with_share(entry) for entry in scarce])
    if reference:
        summary = f"Against the reference population, the data is short of {named}."
    else:
        summary = (
            f"The data has few rows for {named}, beside {spoken(largest)} ({rows[largest] / total:.1%})."
        )
    summary += " A model learns less about people it has seen less of."
    evidence: RepresentationEvidence = {
        "groups": scarce,
        "largest": largest,
        "largest_share": rows[largest] / total,
    }
    return finding("representation", attribute.name, summary, evidence)


def _with_share(entry: ScarceGroup) -> str:
    expected = (
        "" if entry["reference_share"] is None else f" of rows, {entry['reference_share']:.1%} expected"
    )
    return f"{spoken(entry['group'])} ({entry['share']:.1%}{expected})"


def _against_reference(rows: dict[str, int], reference: Mapping[str, float]) -> dict[str, tuple[bool, float]]:
    """Return whether each group has too few rows, and the chance of so few if it had its due share."""
    total = sum(rows.values())
    return {
        group: (
            rows.get(group, 0) < _LEAST_OF_REFERENCE * share * total,
            float(bdtr(rows.get(group, 0), total, share)),
        )
        for group, share in reference.items()
    }


def _against_largest(rows: dict[str, int]) -> dict[str, tuple[bool, float]]:
    largest = max(rows.values())
    return {
        group: (count < _LEAST_OF_LARGEST * largest, float(bdtr(count, count + largest, 0.5)))
        for group, count in rows.items()
    }
