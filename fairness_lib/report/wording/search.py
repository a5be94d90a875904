"""The wording of the search and its choice."""

from fairness_lib.report.wording.words import Table

WORDING: Table = {}
