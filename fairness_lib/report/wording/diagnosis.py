"""The wording of a diagnosis."""

from fairness_lib.report.wording.words import Table

WORDING: Table = {}
