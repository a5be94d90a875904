"""The wording of notes on the rows that were read."""

from fairness_lib.report.wording.words import Table

WORDING: Table = {}
