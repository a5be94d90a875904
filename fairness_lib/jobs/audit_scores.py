"""Reads the scores behind decisions made elsewhere, so that an audit of files can measure them."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.scores import auc
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.values import to_numbers
from fairness_lib.errors import InputError
from fairness_lib.policy.schema import Policy
from fairness_lib.text import match_key

# A stream keeps its scores exactly up to this many distinct rows, and then to this many binary digits.
MOST_EXACT_ROWS, KEPT_BITS = 200_000, 9
ROUNDED = "There are too many different scores to keep, so their figures are of scores rounded by under 0.2%."
# Scores that rank the decisions worse than this are a risk, and not merely unrelated to them.
_FALLING = 0.4


def score_column(policy: Policy) -> str | None:
    """Return the column of scores, if there is one and there are labels to measure it against."""
    decisions, data = policy.incumbent, policy.data
    if decisions is None or not data.label or data.better:
        return None
    return decisions.score or (None if decisions.favourable else decisions.column)


def wanted_scores(table: Table, column: str, wanted: Array) -> tuple[Array, str | None]:
    """Return the scores of the `wanted` rows, with NaN for the others, and why if they cannot be read.

    No rule needs them, so a fault in their column must not stop the audit.
    """
    try:
        return np.where(wanted, to_numbers(table[column]), np.nan), None
    except InputError as error:
        return np.full(len(table), np.nan), f"The scores are not measured: {error}"


def rising(scores: Array, decisions: Array, repeats: Array | None, policy: Policy, notes: list[str]) -> Array:
    """Return scores that are high where the decision is favourable, turning a risk round."""
    stated, column = policy.incumbent, score_column(policy)
    assert stated is not None
    if match_key(column) == match_key(stated.column):
        return scores if stated.favourable_below is None else 1 - scores
    if auc(scores, decisions, repeats) < _FALLING:
        notes.append(f"{column!r} is lower where the decision is favourable, so it is measured as a risk.")
        return 1 - scores
    return scores


def rounded(scores: Array) -> Array:
    """Round scores to a fixed grid, which is finest near 0 and 1, where chances crowd."""
    near_one = (scores > 0.5) & (scores < 1)
    fraction, exponent = np.frexp(np.where(near_one, 1 - scores, scores))
    kept = np.ldexp(np.rint(fraction * 2**KEPT_BITS), exponent - KEPT_BITS)
    return np.where(near_one, 1 - kept, kept)
