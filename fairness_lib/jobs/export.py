"""Packs one model's evidence into a ZIP archive that can be checked without the store."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from fairness_lib.data.tables.writing import replacing
from fairness_lib.errors import InputError, suggestion
from fairness_lib.governance import archive
from fairness_lib.governance.history import history_of
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.runs import as_it_stands
from fairness_lib.governance.state import models, replay
from fairness_lib.records.ledger import ArchiveHead, Exported
from fairness_lib.report.markdown import model_card
from fairness_lib.storage.bundle import bundle_name, read_bundle
from fairness_lib.storage.entries import Link, canonical, entries_in, hash_of, head_of, sha256
from fairness_lib.storage.store import Store, artifact_name


def export(store: Store, name: str, output: Path, version: int | None = None) -> Exported:
    links = store.ledger.links()
    model = replay(entries_in(links, name)).get(name, Model(name))
    run = _featured(store, model, version)
    manifest = ArchiveHead(format=archive.FORMAT, name=name, run=run.id, head=head_of(links))
    hashes = {}
    with replacing(output) as partial:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as packed:
            for member, content in _members(store, links, model, run):
                packed.writestr(member, content)
                hashes[member] = sha256(content)
            packed.writestr(archive.MANIFEST, json.dumps({**manifest, "files": hashes}, indent=1))
        digest = sha256(partial.read_bytes())
    return {**manifest, "version": run.version, "archive": str(output), "sha256": digest}


def _featured(store: Store, model: Model, version: int | None) -> Run:
    """Return the run that the model card and the report describe."""
    if not model.runs:
        known = [name for name, each in models(store).items() if each.runs]
        raise InputError(f"the store has no run of {model.name!r}. {suggestion(model.name, known)}")
    if version is not None:
        return model.run_of(version)
    return model.live_run or next(reversed(model.runs.values()))


def _members(store: Store, links: list[Link], model: Model, run: Run) -> Iterator[tuple[str, bytes]]:
    own, history = hash_of(model.name), history_of(model)
    shown = (link if link.name_hash == own else replace(link, body=None) for link in links)
    yield archive.LEDGER, "".join(canonical(asdict(link)) + "\n" for link in shown).encode()
    yield archive.HISTORY, json.dumps({"format": 1, **history}, indent=1).encode()
    yield archive.CARD, model_card(as_it_stands(store, model, run), history["events"]).encode()
    for member, label in archive.FEATURED.items():
        yield member, store.get(run.artifacts[label])
    for ref in archive.shared_artifacts(model):
        yield artifact_name(ref), store.get(ref)
    for bundle in archive.shared_bundles(model, run):
        for name, content in read_bundle(store, bundle).items():
            yield f"{bundle_name(bundle)}/{name}", content
