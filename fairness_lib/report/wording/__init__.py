"""Makes the sentences of a result, from its codes and figures.

`table.py` joins the modules beside it, one for each topic, into the table of wording.
"""

from typing import Any, cast

from fairness_lib.records.audit import RuleResult
from fairness_lib.report.wording.findings import explained
from fairness_lib.report.wording.table import say
from fairness_lib.statements import CODED, Record, is_statement, with_codes


def worded(record: Record) -> Record:
    """Return a record as it is stored and printed: with sentences, and their statements under "coded"."""
    return _worded(with_codes(record))


def _worded(value: Any) -> Any:
    if is_statement(value):
        return say(value)
    if isinstance(value, list):
        return [_worded(each) for each in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("doubts"), list) and "metric" in value and "reason" not in value:
        value = explained(cast(RuleResult, value))
    # A policy is the user's own, and a rule's doubts stay as they are beside their sentences.
    said = {key: each for key, each in value.items() if key not in ("policy", "doubts")}
    coded = {key: codes for key, each in said.items() if (codes := _codes_in(each))}
    return value | {key: _worded(each) for key, each in said.items()} | ({CODED: coded} if coded else {})


def _codes_in(value: object) -> object:
    """Return a statement as it is stored, or those of a list with None for its other items."""
    if is_statement(value):
        return {key: each for key, each in value.items() if key != "recorded"}
    if isinstance(value, list) and any(map(is_statement, value)):
        return list(map(_codes_in, value))
    return None
