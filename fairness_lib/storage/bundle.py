"""A model with its evidence, in a folder that is named by the hash of its manifest."""

import json
import re

from fairness_lib.errors import Damaged
from fairness_lib.records.output import Files
from fairness_lib.storage.entries import require_format, sha256
from fairness_lib.storage.store import Reader, Store, checked

FORMAT = 1
MANIFEST = "manifest.json"
_FILE_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def bundle_name(bundle: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", bundle):
        raise Damaged(f"{bundle[:80]!r} is not the hash of a bundle.")
    return f"bundles/{bundle}"


def bundle_path(store: Store, bundle: str) -> str:
    return store.folder.path(bundle_name(bundle))


def manifest_of(files: Files) -> bytes:
    hashes = {name: sha256(files[name]) for name in sorted(files) if name != MANIFEST}
    return json.dumps({"format": FORMAT, "files": hashes}, indent=1).encode()


def write_bundle(store: Store, files: Files) -> str:
    """Store the files as a bundle, and return its hash.

    Writing the same files again gives the same hash, and repairs any damage.
    """
    if odd := [name for name in files if not _FILE_NAME.fullmatch(name)]:
        raise ValueError(f"{odd[0]!r} cannot name a file in a bundle")
    manifest = manifest_of(files)
    bundle = sha256(manifest)
    for name in files.keys() - {MANIFEST}:
        store.folder.write(f"{bundle_name(bundle)}/{name}", files[name])
    store.folder.write(f"{bundle_name(bundle)}/{MANIFEST}", manifest)
    return bundle


def read_bundle(store: Store, bundle: str) -> Files:
    """Return the manifest and the files that it lists, with every byte checked."""
    return checked_bundle(store.folder.read, bundle)


def checked_bundle(read: Reader, bundle: str) -> Files:
    """Read a bundle as `read_bundle` does, from any place that is laid out as a store."""
    folder = bundle_name(bundle)
    files = {MANIFEST: checked(read, f"{folder}/{MANIFEST}", bundle)}
    manifest = json.loads(files[MANIFEST])
    require_format(manifest.get("format"), FORMAT, f"bundle {bundle[:12]}")
    for name, expected in manifest["files"].items():
        if not _FILE_NAME.fullmatch(name):
            raise Damaged(f"{folder} lists {name[:80]!r}, which cannot name a file in a bundle.")
        files[name] = checked(read, f"{folder}/{name}", expected)
    return files
