"""The one table of wording, by code, and the sentence that it gives for an audience."""

from typing import Any, Literal

from fairness_lib.report.formatting import capital, words
from fairness_lib.report.wording import (
    audit,
    checks,
    data,
    diagnosis,
    evaluation,
    gate,
    harms,
    monitoring,
    parts,
    run,
    search,
)
from fairness_lib.report.wording.words import Wording, Words, fill
from fairness_lib.statements import Statement, Text, is_statement

# The signer reads what was found. The owner, who reads JSON and the terminal, is also told what to do.
Audience = Literal["signer", "owner"]

_TOPICS = (audit, checks, data, diagnosis, evaluation, gate, harms, monitoring, parts, run, search)
WORDING: Wording = {"passage": "{parts:sentences}"} | {
    code: row for topic in _TOPICS for code, row in topic.WORDING.items()
}


def say(text: Text, audience: Audience = "owner") -> str:
    """Return a statement as sentences. A stored record's owner gets the very sentences that were stored."""
    if isinstance(text, str):
        return text
    if "recorded" in text and (audience == "owner" or text["code"] not in WORDING):
        return text["recorded"]
    row, facts = _row_of(text), _said(text["facts"], audience)
    if audience == "signer":
        return fill(row.finding, facts)
    return " ".join(filter(None, [fill(row.for_owner or row.finding, facts), fill(row.advice, facts)]))


def advice_on(found: Statement) -> str:
    """Return what the owner can do about a statement, or nothing."""
    return fill(_row_of(found).advice, _said(found["facts"], "owner"))


def _row_of(found: Statement) -> Words:
    """Return a code's row. One that has none yet is said as its own name and facts."""
    if (row := WORDING.get(found["code"])) is None:
        facts = ", ".join(f"{words(name)} {value}" for name, value in _said(found["facts"], "signer").items())
        return Words(lambda **_: capital(words(found["code"])) + (f": {facts}." if facts else "."))
    return row if isinstance(row, Words) else Words(row)


def _said(facts: Any, audience: Audience) -> Any:
    """Return facts in which each statement has become its sentences."""
    if is_statement(facts):
        return say(facts, audience)
    if isinstance(facts, dict):
        return {name: _said(each, audience) for name, each in facts.items()}
    return [_said(each, audience) for each in facts] if isinstance(facts, list) else facts
