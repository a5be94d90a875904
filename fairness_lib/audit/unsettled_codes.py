"""Holds back each rule that rests on values which may mean "unknown", until the policy says what they are."""

from collections.abc import Callable, Mapping, Sequence

from fairness_lib.audit.holding import hold_back
from fairness_lib.errors import listing
from fairness_lib.policy.rule import GroupName, Rule
from fairness_lib.policy.writing import setting
from fairness_lib.records.audit import AuditRecord
from fairness_lib.text import match_key

# For each attribute, its values that seem to mean "unknown".
Codes = Mapping[str, Sequence[str]]
Remedy = Callable[[str, Sequence[str]], str]


def in_a_policy(attribute: str, values: Sequence[str]) -> str:
    return (
        f"Add {setting('missing', list(values))} to {attribute!r} under [sensitive], "
        f"or {setting('real', list(values))} for what is a real value."
    )


def in_python(attribute: str, values: Sequence[str]) -> str:
    return f"Replace {listing(values)} by None in {attribute!r}, or name a real group in must_judge."


def unsettled(codes: Codes, rules: Sequence[Rule]) -> dict[str, list[str]]:
    """Return the codes that no rule names as a group, in `reference` or `must_judge`."""
    left = {}
    for attribute, values in codes.items():
        named = {key for rule in rules if attribute in rule.by for key in _named(rule, attribute)}
        if own := [value for value in values if match_key(value) not in named]:
            left[attribute] = own
    return left


def doubt(attribute: str, values: Sequence[str], remedy: Remedy = in_a_policy) -> str:
    """Return the finding and its remedy, in two sentences."""
    return f'{attribute!r} holds {listing(values)}, which may mean "unknown". {remedy(attribute, values)}'


def hold_back_codes(
    audit: AuditRecord, rules: Sequence[Rule], codes: Codes, remedy: Remedy = in_a_policy
) -> None:
    """Let no rule pass that divides people by an attribute with an unsettled code. A fail stays a fail."""
    for attribute, values in unsettled(codes, rules).items():
        for index, rule in enumerate(rules):
            if attribute in (*rule.by, *rule.within, *rule.given):
                advice = None if audit["rules"][index]["verdict"] == "fail" else remedy(attribute, values)
                hold_back(audit, index, doubt(attribute, values, remedy), advice=advice)


def _named(rule: Rule, attribute: str) -> list[str]:
    names: list[GroupName] = [*rule.must_judge, *([] if rule.reference is None else [rule.reference])]
    place = rule.by.index(attribute)
    return [
        match_key(part)
        for name in names
        for part in (name[place : place + 1] if isinstance(name, tuple) else [name])
    ]
