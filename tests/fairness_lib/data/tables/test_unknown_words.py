"""Phrases for no answer are known by their kind, and groups that look like them are left alone."""

import pytest

from fairness_lib.data.tables.grouping import unknown_codes

NO_ANSWER = """Not on file|Not informed|NOT_YET_COMPLETED|NotDisclosed|Not in our records|Not self-identified
Select...|Select\u2026|Please select|-- select --|<Select one>|(Choose an option)|Make a selection
None selected
No gender given|To be confirmed|Pending|Unverified|Don\u2019t know|N/A|?|Seleccione...|Bitte wählen|请选择"""
GROUPS = """Not Hispanic or Latino|Not married|Not currently employed|Not disabled|Not a protected veteran
Not affiliated|Never married|Other (please specify)|No religion|Non-binary|White, not Hispanic|>74
Chosen|Mixed"""


@pytest.mark.parametrize(("values", "suspected"), [(NO_ANSWER, True), (GROUPS, False)], ids=["none", "real"])
def test_phrases(values, suspected):
    values = values.replace("\n", "|").split("|")
    assert [each for each in values if bool(unknown_codes("x", {each: 9, "a": 9})) != suspected] == []
