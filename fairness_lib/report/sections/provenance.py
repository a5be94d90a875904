"""What ties a report to its evidence: the policy, the rows, the hashes and the ledger's entries."""

import json
from collections.abc import Sequence

from fairness_lib.arrays import Document
from fairness_lib.report.blocks import Row, Section, Table
from fairness_lib.report.formatting import capital, moment, whole, words


def policy_section(policy: Document, tables: Sequence[str] | None = None) -> Section:
    """`tables` names those that had any effect, where not all did."""
    rows = []
    for name in tables or [name for name in policy if name != "name"]:
        content = policy[name]
        if name == "gate":
            content = content | {"confidence": content["confidence"] or "none"}
        if name == "sensitive":
            parts = {f"sensitive.{attribute}": keys for attribute, keys in content.items()}
        elif name == "rule":
            parts = {f"rule {number}": keys for number, keys in enumerate(content, 1)}
        else:
            parts = {name: content} if content else {}
        rows += [Row([label, _settings(keys)]) for label, keys in parts.items()]
    lead = "The settings, with defaults filled in. People chose these limits; the data did not."
    return Section("The policy", lead, [Table("", ["Table", "Settings"], rows, labels=2)])


def _settings(keys: Document) -> str:
    given = {key: value for key, value in keys.items() if value not in (None, [], {})}
    return "; ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given.items())


def record_section(
    facts: dict[str, str], hashes: dict[str, str | None], files: Sequence[Document] | None = None
) -> Section:
    digests = [Row([capital(name), digest]) for name, digest in hashes.items() if digest]
    digests += [Row([file["name"], file["sha256"]]) for file in files or () if file["sha256"]]
    tables = [
        Table("", ["Item", "Value"], [Row(pair) for pair in facts.items()], labels=2),
        Table("Hashes", ["Of", "SHA-256"], digests, labels=2),
    ]
    lead = "A hash is a fingerprint: it changes if one byte of what it covers does." if digests else ""
    return Section("The record", lead, [table for table in tables if table.rows])


def run_record(run: Document) -> Section:
    facts = {"Run": run["run"], "Started by": run["author"], "Started": moment(run["started"])}
    names = {"read": "read", "excluded": "left out", "development": "for development", "test": "for the test"}
    facts |= {f"Rows {name}": whole(run["rows"][key]) for key, name in names.items()}
    facts |= {f"Rows left out: {why}": whole(rows) for why, rows in run["excluded"].items()}
    if run["looks"]:
        facts["Earlier runs that did not pass on these test rows"] = whole(run["looks"])
    return record_section(facts, run["hashes"] or {}, run["files"])


def events_section(events: Sequence[Document]) -> Section:
    rows = [Row([moment(e["at"]), _happening(e), _actor(e)], remark=e["reason"] or "") for e in events]
    lead = "From the ledger. Nothing proves a name that is self-declared."
    return Section(
        "Decisions so far", lead, [Table("", ["When", "What", "By"], rows, labels=3)] if rows else []
    )


def _happening(event: Document) -> str:
    return {
        "run": "Run recorded",
        "approve": "Approved, with a waiver" if event["waived"] else "Approved",
        "reject": "Rejected",
        "publish": f"Version {event['version']} published",
        "rollback": f"Rolled back to version {event['version']}",
    }.get(event["kind"], capital(words(event["kind"])))


def _actor(event: Document) -> str:
    return f"{event['by']} ({event['identity']})" if event["identity"] else event["by"] or ""


def events_of(run: Document, history: Sequence[Document]) -> list[Document]:
    """The run's own entries, and each change of the live model that took its version in or out."""
    kept, live = [], None
    for event in history:
        moves = event["kind"] in ("publish", "rollback")
        takes_out = moves and live is not None and live == run["version"]
        if event["kind"] != "monitor" and (event["run"] == run["run"] or takes_out):
            kept.append(event)
        live = event["version"] if moves else live
    return kept
