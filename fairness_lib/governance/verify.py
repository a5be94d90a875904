"""Checks every hash and signature in a store, and lists all that is wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fairness_lib.errors import Damaged, InputError, Refusal
from fairness_lib.governance.history import decisions_of
from fairness_lib.governance.integrity import require_evidence
from fairness_lib.governance.lifecycle import Model
from fairness_lib.governance.state import replay
from fairness_lib.records.ledger import Verification
from fairness_lib.storage.bundle import bundle_name, read_bundle
from fairness_lib.storage.entries import Link, breaks_in, entries_in, head_of
from fairness_lib.storage.store import Store, artifact_name, damaged


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    models: dict[str, Model] = field(default_factory=dict)

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.problems.append(str(refusal))

    def check_chain(self, links: list[Link], head: str | None) -> None:
        """Check the chain of hashes, and replay each model whose entries all keep the rules."""
        self.links = links
        if head is not None and head not in {head_of(links), *(link.hash for link in links)}:
            self.problems.append(f"the head {head} is not in the ledger: entries were removed or rewritten.")
        if broken := breaks_in(links):
            self.problems += [f"{problem}." for problem in broken]
            return
        with self.noting():
            entries = entries_in(links)
            for name in dict.fromkeys(entry.name for entry in entries):
                with self.noting():
                    self.models |= replay(entry for entry in entries if entry.name == name)

    def document(self) -> Verification:
        entries = [entry for model in self.models.values() for entry in model.entries]
        return {
            "ok": not self.problems,
            "head": head_of(self.links),
            "entries": len(self.links),
            "signatures": sum(entry.signature is not None for entry in entries),
            "models": [
                {"name": name, "live": model.live, "approvers": model.keys, "decisions": decisions_of(model)}
                for name, model in self.models.items()
            ],
            "problems": list(dict.fromkeys(self.problems)),
        }


def checked_head(head: str | None) -> str | None:
    if head is not None and not re.fullmatch(r"[0-9a-f]{64}", head := head.strip().lower()):
        raise InputError(
            "a head is the 64 hexadecimal digits that `fairgate verify` printed earlier.", keys=["head"]
        )
    return head


def verify_store(store: Store, head: str | None = None) -> Verification:
    head, findings = checked_head(head), Findings()
    with findings.noting():
        findings.check_chain(store.ledger.links(), head)
    for model in findings.models.values():
        for run in model.runs.values():
            with findings.noting():
                require_evidence(store.folder.read, run)
                if run.bundle:
                    _require_nothing_added(store, run.bundle)
        for ref in sorted({ref for entry in model.entries for ref in entry.artifacts.values()}):
            with findings.noting():
                if not store.intact(ref):
                    raise damaged(artifact_name(ref), store.folder.read(artifact_name(ref)))
    return findings.document()


def _require_nothing_added(store: Store, bundle: str) -> None:
    """Refuse a file in a bundle's folder that its manifest does not list.

    fairgate would not read it, but another tool might be pointed at the folder.
    """
    folder = bundle_name(bundle)
    listed = {f"{folder}/{name}" for name in read_bundle(store, bundle)}
    for file in store.folder.files(folder):
        if file.name not in listed and "/." not in file.name:
            raise Damaged(f"{file.name} is not part of the bundle. Remove it.")
