"""The wording of the gate's decisions, and of what became of a run."""

from fairness_lib.report.wording.words import Table

WORDING: Table = {
    # A doubt of which a stored record has only the sentence.
    "uncoded": "{said}",
}
