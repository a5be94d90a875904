"""The wording of what a run says of itself: why it stopped, and what it could not compare or did not try."""

from fairness_lib.report.wording.words import Wording


def _stopped(checks: list[dict[str, str]]) -> str:
    failed = " ".join(f"{each['name']}: {each['detail']}" for each in checks)
    return f"A data check failed, so nothing was trained. {failed}"


WORDING: Wording = {
    "stopped_by_checks": _stopped,
    "only_judged": "The fitted model is judged as it is. Nothing was trained, and no alternative was sought.",
    "high_score_class": "A high score of the fitted model means its class {high!r}, not {low!r}.",
    "function_answered": "The answers are those of {function}. Of {rows:,} rows that it was asked about "
    "again, {again:,} got another answer from a new process, and {regrouped:,} in other company.",
    "live_rows_lost": "The record of the rows that trained the live model is erased or lost.",
    "live_not_loaded": "The live model cannot be loaded: {error}",
    "live_columns_not_read": "The live model's columns cannot be read: {error}",
}
