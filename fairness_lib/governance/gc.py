"""Frees cache that has not been used lately, and whatever an interrupted run left behind."""

import re
import time

from fairness_lib.files import PARTIAL
from fairness_lib.governance.state import replay
from fairness_lib.records.ledger import Collected
from fairness_lib.storage.entries import entries_in
from fairness_lib.storage.folder import StoredFile
from fairness_lib.storage.store import Store, artifact_name, bundle_name

# A store may share its folder with other files, so only names that fairgate gives are ever removed.
_OURS = re.compile(rf"(cache|artifacts|bundles)/([0-9a-f]{{64}}.*|\.[0-9a-f]{{32}}\{PARTIAL})")
_DAY = 86_400


def collect(store: Store, days: float, *, dry_run: bool = False) -> Collected:
    """Remove what the ledger does not refer to and nothing has used for `days`.

    It holds the ledger's lock, so that no run is recorded between choosing and removing.
    """
    with store.ledger.writing() as writing:
        keep = set()
        for model in replay(entries_in(writing.links)).values():
            keep |= {artifact_name(ref) for entry in model.entries for ref in entry.artifacts.values()}
            keep |= {bundle_name(run.bundle) for run in model.runs.values() if run.bundle}
        edge = time.time() - days * _DAY
        # The index comes first, so that an interruption leaves no entry whose parts are gone.
        files = [file for part in ("cache", "artifacts", "bundles") for file in store.folder.files(part)]
        for file in files:
            if file.modified >= edge or not _OURS.fullmatch(file.name):
                keep.add(_unit(file))
                if file.name.startswith("cache/"):
                    keep |= set(map(artifact_name, store.indexed(file.name)))
        unused = [file for file in files if _unit(file) not in keep]
        if not dry_run:
            for file in unused:
                store.folder.remove(file.name)
                if file.name.startswith("bundles/"):
                    store.folder.remove_if_empty(_unit(file))
    freed = sum(file.size for file in unused)
    kept = sum(file.size for file in files) - freed
    return {"files": len(unused), "bytes": freed, "kept_bytes": kept, "dry_run": dry_run}


def _unit(file: StoredFile) -> str:
    """Return the name under which a file is kept or removed: a bundle stays or goes as a whole."""
    return "/".join(file.name.split("/")[:2])
