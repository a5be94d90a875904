"""What an export holds, and how it is checked. Nothing in it is unpacked to disk or loaded as a model."""

import json
import lzma
import zipfile
import zlib
from pathlib import Path

from fairness_lib.errors import Damaged, InputError
from fairness_lib.governance.history import history_of
from fairness_lib.governance.integrity import checked_artifact, require_bundle, require_documents
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.verify import Findings, checked_head
from fairness_lib.limits import EXPANSION_FLOOR_BYTES, MAX_EXPANSION
from fairness_lib.records.ledger import Verification
from fairness_lib.records.output import Files
from fairness_lib.storage.bundle import bundle_name, checked_bundle
from fairness_lib.storage.entries import Link, hash_of, head_of, require_format, sha256
from fairness_lib.storage.store import artifact_name

FORMAT = 1
MANIFEST, LEDGER, HISTORY, CARD = "manifest.json", "ledger.jsonl", "history.json", "model-card.md"
FEATURED = {"run.json": "document", "report.html": "report"}
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError, ValueError)


def shared_artifacts(model: Model) -> list[str]:
    """Return the records and reports to export.

    Splits and row keys say something of single people, so they stay behind.
    """
    pairs = (pair for entry in model.entries for pair in entry.artifacts.items())
    return sorted({ref for label, ref in pairs if label in FEATURED.values()})


def shared_bundles(model: Model, featured: Run) -> list[str]:
    return sorted({run.bundle for run in (*model.versions.values(), featured) if run.bundle})


def verify_archive(path: Path, head: str | None = None) -> Verification:
    head, findings = checked_head(head), Findings()
    with findings.noting():
        files = _unpacked(path)
        try:
            _check(findings, files, head)
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
            raise Damaged("the archive's manifest, ledger or history is missing or malformed.") from None
    return findings.document()


def _unpacked(path: Path) -> Files:
    if not path.is_file():
        raise InputError(f"{path}: no such archive. To check a store, name no archive.", keys=["store"])
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path}: not an archive made by `fairgate export`, or cut short.")
    try:
        with zipfile.ZipFile(path) as packed:
            members = [member for member in packed.infolist() if not member.filename.endswith("/")]
            most = max(EXPANSION_FLOOR_BYTES, MAX_EXPANSION * path.stat().st_size)
            if sum(member.file_size for member in members) > most:
                raise Damaged(f"{path} would unpack to more than {most:,} bytes, which no export does.")
            files = {member.filename: packed.read(member) for member in members}
    except _UNREADABLE as error:
        raise Damaged(f"{path} is damaged: {error}.") from None
    if len(files) != len(members):
        raise Damaged(f"{path} holds two files of one name.")
    return files


def _check(findings: Findings, files: Files, head: str | None) -> None:
    manifest = json.loads(files[MANIFEST])
    require_format(manifest["format"], FORMAT, "the archive")
    for name, expected in manifest["files"].items():
        if name not in files or sha256(files[name]) != expected:
            findings.problems.append(f"{name} {'was changed' if name in files else 'is missing'}.")
    links = [Link(**json.loads(line)) for line in files[LEDGER].splitlines()]
    findings.check_chain(links, head)
    if head_of(links) != manifest["head"]:
        raise Damaged("the ledger does not end at the head that the manifest names.")
    if any(link.body is None and link.name_hash == hash_of(manifest["name"]) for link in links):
        raise Damaged("an entry of this model was withheld from the ledger.")
    if model := findings.models.get(manifest["name"]):
        _check_against_ledger(files, model, model.runs[manifest["run"]])
    elif not findings.problems:
        raise Damaged("the ledger says nothing about the model that the manifest names.")
    if files.keys() - {MANIFEST} != manifest["files"].keys():
        raise Damaged("the manifest does not list the archive's files.")


def _check_against_ledger(files: Files, model: Model, featured: Run) -> None:
    """Hold an archive's files against its chain of entries, since anyone can rewrite the manifest."""
    expected = {MANIFEST, LEDGER, HISTORY, CARD, *FEATURED}
    for ref in shared_artifacts(model):
        checked_artifact(files.get, ref)
        expected.add(artifact_name(ref))
    for run in model.runs.values():
        require_documents(files.get, run)
        if run.bundle and (run.version or run is featured):
            require_bundle(files.get, run)
            expected |= {
                f"{bundle_name(run.bundle)}/{name}" for name in checked_bundle(files.get, run.bundle)
            }
    for name, label in FEATURED.items():
        if sha256(files.get(name, b"")) != featured.artifacts[label][:64]:
            raise Damaged(f"{name} is not the one that the ledger records for run {featured.id}.")
    if json.loads(files[HISTORY]) != {"format": 1, **history_of(model)}:
        raise Damaged(f"{HISTORY} does not say what the ledger says.")
    if added := sorted(files.keys() - expected):
        raise Damaged(f"{added[0]} was added to the archive.")
