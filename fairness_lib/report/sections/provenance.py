"""What ties a report to its evidence: the policy, the rows, the hashes and the ledger's entries."""

import json
from collections.abc import Mapping, Sequence

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.data import FileRecord
from fairness_lib.records.ledger import Event
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import Block, Notes, Row, Section, Table
from fairness_lib.report.formatting import capital, day, moment, whole
from fairness_lib.report.sections.deciders import happening, how_known
from fairness_lib.report.sections.fitted import origin_of, terms_in_words
from fairness_lib.report.trained_run import trains

# Any table of a policy. Its keys are listed without being understood.
_Settings = Mapping[str, object]
# Defaults that have no effect where a fitted model is only judged.
_OF_TRAINING = {"data": ("test_share",), "model": ("kind", "seed")}


def policy_section(policy: PolicyRecord, tables: Sequence[str] | None = None) -> Section:
    """List the policy's settings. `tables` names those that had any effect, where not all did."""
    names = tables or [name for name in policy if name != "name"]
    rows = [Row([label, _settings(keys)]) for name in names for label, keys in _tables(policy, name).items()]
    lead = "The settings, with defaults filled in. People chose these limits; the data did not."
    terms = [] if tables else list(terms_in_words(policy))
    blocks: list[Block] = [Notes("", terms)] if terms else []
    return Section(
        "The policy", lead, [*blocks, Table("", ["Table", "Settings"], rows, labels=2)], technical=True
    )


def _tables(policy: PolicyRecord, name: str) -> dict[str, _Settings]:
    """Return the tables under one of the policy's keys, by their labels."""
    if name == "gate":
        return {name: {**policy["gate"], "confidence": policy["gate"]["confidence"] or "none"}}
    if name == "sensitive":
        return {f"sensitive.{attribute}": keys for attribute, keys in policy["sensitive"].items()}
    if name == "rule":
        return {f"rule {number}": keys for number, keys in enumerate(policy["rule"], 1)}
    if not isinstance(keys := policy.get(name), dict) or not keys:
        return {}
    idle = _OF_TRAINING.get(name, ()) if policy.get("mitigation", {}).get("budget") == 0 else ()
    return {name: {key: value for key, value in keys.items() if key not in idle}}


def _settings(keys: _Settings) -> str:
    given = {key: value for key, value in keys.items() if value not in (None, "", [], {})}
    return "; ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given.items())


def record_section(
    facts: dict[str, str], hashes: dict[str, str], files: Sequence[FileRecord] | None = None
) -> Section:
    """List some facts, and the hashes that tie a report to its evidence and files."""
    digests = [Row([capital(name), digest]) for name, digest in hashes.items()]
    digests += [Row([file["name"], file["sha256"]]) for file in files or () if file["sha256"]]
    tables = [
        Table("", ["Item", "Value"], [Row(pair) for pair in facts.items()], labels=2),
        Table("Hashes", ["Of", "SHA-256"], digests, labels=2),
    ]
    lead = "A hash is a fingerprint: it changes if one byte of what it covers does." if digests else ""
    return Section("The record", lead, [table for table in tables if table.rows], technical=True)


def run_record(run: RunRecord) -> Section:
    """List who started a run, its rows and its hashes."""
    facts = {"Run": run["run"], "Started by": run["author"], "Started": moment(run["started"])}
    facts |= {
        "Rows read": whole(run["rows"]["read"]),
        "Rows left out": whole(run["rows"]["excluded"]),
    }
    if trains(run):
        facts["Rows for development"] = whole(run["rows"]["development"])
    facts["Rows for the test"] = whole(run["rows"]["test"])
    if share := run.get("test_share"):
        facts["Test share, as planned for this model"] = f"{share:.0%}"
    if period := run["final"] and run["final"].get("period"):
        facts["Dates of the test"] = f"{day(period['first'])} to {day(period['last'])}"
    if fitted := run.get("fitted"):
        facts["The fitted model"] = capital(origin_of(fitted))
        facts["Rows declared to have trained it"] = (
            "Not declared" if fitted["trained_rows"] is None else whole(fitted["trained_rows"])
        )
    facts |= {f"Rows left out: {why}": whole(rows) for why, rows in run["excluded"].items()}
    if unlabelled := run["rows"].get("unlabelled"):
        everyone = run["rows"]["development"] + run["rows"]["test"]
        facts |= {
            "Rows with no known outcome": whole(unlabelled),
            "Counted in selection rates": "Everyone audited, whether their outcome is known or not",
            f"Counted in {'training, and in ' * trains(run)}figures that need an outcome": (
                f"Only rows with a known outcome: {whole(everyone - unlabelled)} of {whole(everyone)}"
            ),
        }
    if run["looks"]:
        facts["Earlier runs that did not pass, lately or on these people"] = whole(run["looks"])
    hashes = {name: str(digest) for name, digest in run["hashes"].items() if digest and name != "test_share"}
    if walk := run["final"] and run["final"].get("walk"):
        hashes["path of the walk"] = walk["path"]
    return record_section(facts, hashes, run["files"])


def events_section(events: Sequence[Event]) -> Section:
    rows = [Row([moment(e["at"]), happening(e), _actor(e)], remark=e["reason"] or "") for e in events]
    lead = "From the ledger. Nothing proves a name that is self-declared."
    return Section(
        "Decisions so far", lead, [Table("", ["When", "What", "By"], rows, labels=3)] if rows else []
    )


def _actor(event: Event) -> str:
    return f"{event['by']} ({how_known(event)})" if event["identity"] else event["by"] or ""


def events_of(run: RunRecord, history: Sequence[Event]) -> list[Event]:
    """Return the run's own entries, and each change of the live model that took its version in or out."""
    kept, live = [], None
    for event in history:
        moves = event["kind"] in ("publish", "rollback")
        takes_out = moves and live is not None and live == run["version"]
        if event["kind"] != "monitor" and (event["run"] == run["run"] or takes_out):
            kept.append(event)
        live = event["version"] if moves else live
    return kept
