"""Brings the records of earlier releases to their present shape, on reading. No other module knows of them.

Stored bytes never change, so whatever checks a hash or a signature reads those instead. An old record keeps
its sentences, and gains only what follows from its figures.
"""

from typing import TYPE_CHECKING, Any, cast, get_args

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.audit import Verdict
from fairness_lib.records.ledger import RunFacts
from fairness_lib.statements import CODED, doubt, statement, with_codes
from fairness_lib.storage.entries import Entry

if TYPE_CHECKING:
    from fairness_lib.storage.store import Store

# What the first release, which recorded no limits, spent on each window by default.
_FIRST_WINDOW_RATE = 0.01


def read_record(store: "Store", ref: str) -> Any:
    """Return a stored run or window in its present shape, with statements in place of their sentences."""
    return with_codes(upgraded(store.get_json(ref)))


def upgraded(stored: Any) -> Any:
    """Return stored JSON, such as a bundle's audit, with its runs, windows and findings upgraded."""
    if isinstance(stored, list):
        return list(map(upgraded, stored))
    if not isinstance(stored, dict):
        return stored
    record = {key: each if key == "policy" else upgraded(each) for key, each in stored.items()}
    if {"observed", "unjudged", "reason"} <= record.keys() and "doubts" not in record:
        return _finding(record)
    if {"policy", "needs_person"} <= record.keys():
        return _run(record)
    return _window(record) if {"policy", "trend"} <= record.keys() else record


def run_facts(entry: Entry) -> RunFacts:
    """Return the details of a `run` entry. The first release named nobody else, and no other model."""
    return cast(RunFacts, {"cannot_approve": [], "kin": [], **entry.details})


def _finding(old: dict[str, Any]) -> dict[str, Any]:
    """Give a finding from before there were codes a doubt for each sentence that withheld its pass."""
    # Such a sentence names its own stratum, so it is said as a doubt on the whole rule is.
    doubts = [doubt("uncoded", said=said) | {"whole_rule": True} for said in old.get("held_back", ())]
    finding = old | {"figures": None, "doubts": doubts, "exceptions": old.get("exceptions", [])}
    if strata := old.get("strata"):
        sign = 1 if old["min_ratio"] is None else -1
        ranks = [
            (get_args(Verdict).index(each["verdict"]), sign * (each["observed"] or 0)) for each in strata
        ]
        finding["deciding_stratum"] = ranks.index(max(ranks))
    return finding


def _run(run: dict[str, Any]) -> dict[str, Any]:
    """Fill in what the first release did not record. It left out every row with no label."""
    run["rows"].setdefault("unlabelled", 0)
    run.setdefault("cannot_approve", [])
    if (change := run.setdefault("policy_change", None)) and "at" not in change:
        change["at"] = None
        _code_rules(change["settings"], run["policy"])
    return run


def _code_rules(settings: list[dict[str, Any]], policy: PolicyRecord) -> None:
    """Give each changed setting of a rule that rule's metric and groups, which it had only in words."""
    for metric, by in ((rule["metric"], rule["by"]) for rule in policy["rule"]):
        for setting in settings:
            if str(setting["rule"]).lower() == f"{metric.replace('_', ' ')} by {' and '.join(by)}".lower():
                setting[CODED] = {"rule": statement("rule_subject", metric=metric, by=by)}


def _window(window: dict[str, Any]) -> dict[str, Any]:
    """Fill in a window's limits. One that was given no share of the yearly rate spent the whole of it."""
    limits = window.setdefault("limits", {"false_alarm_rate": _FIRST_WINDOW_RATE, "min_change": None})
    limits.setdefault("window_rate", limits["false_alarm_rate"])
    return window
