"""The wording of the data checks."""

from fairness_lib.report.wording.words import Table

WORDING: Table = {}
