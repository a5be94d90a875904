"""A store's artifacts and bundles, each named by its content, and the index of its cache.

A bundle is a model with its evidence, in a folder that is named by the hash of its manifest.
"""

import io
import json
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypedDict

import fsspec
from sqlalchemy import URL

from fairness_lib.errors import Damaged, InputError, Refusal
from fairness_lib.records.output import Files, Output, Record
from fairness_lib.storage.binding import binding_of, create_store, ledger_address
from fairness_lib.storage.entries import Link, require_format, sha256
from fairness_lib.storage.folder import MARKER, Folder
from fairness_lib.storage.journal import Journal
from fairness_lib.storage.ledger import Ledger, parse_address
from fairness_lib.text import without_secrets

if TYPE_CHECKING:
    import pandas as pd

REF = re.compile(r"([0-9a-f]{64})(\.\w+)*")
# Gives the file of a name in a store, or in anything that is laid out as one. None if it is absent.
Reader = Callable[[str], bytes | None]

BUNDLE_FORMAT = 1
MANIFEST = "manifest.json"
_FILE_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


class Parts(TypedDict):
    """The artifacts that make up one stage's output."""

    document: str
    tables: dict[str, str]
    files: dict[str, str]


class Store:
    def __init__(self, location: str, ledger: URL | None) -> None:
        """Use `Store.open`. With no ledger the store is absent, and reads as empty."""
        self.folder = Folder(location)
        self.location, self._address = self.folder.location, ledger
        self._known_original = False

    @classmethod
    def open(
        cls, location: str | os.PathLike[str], ledger: str | None = None, *, create: bool = False
    ) -> "Store":
        """Open the store at a folder or URL. An absent one reads as empty, unless `create` makes it."""
        folder = Folder(os.fspath(location))
        ledger = ledger or os.environ.get("FAIRGATE_LEDGER")
        given = parse_address(ledger) if ledger else None
        if (marker := folder.read(MARKER)) is None:
            if not create:
                return cls(folder.location, None)
            marker = create_store(folder, given)
            if given:
                with cls(folder.location, given).ledger.writing():  # Notes where the store was made.
                    pass
        return cls(folder.location, ledger_address(folder, marker, given))

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location, self._address)

    def __repr__(self) -> str:
        return f"Store({without_secrets(self.location)!r})"

    @property
    def exists(self) -> bool:
        return self._address is not None

    @property
    def ledger(self) -> Ledger:
        """The ledger, for work that makes no sense on an absent store."""
        if self._address is None:
            raise InputError(
                f"there is no store at {without_secrets(self.location)}. "
                "Check the address, or make one with `fairgate run`.",
                keys=["store"],
            )
        binding = binding_of(self.folder, self._address)
        return Ledger(self._address, binding.confirm if binding else None, Journal(self.folder))

    def links(self) -> list[Link]:
        return self.ledger.links() if self.exists else []

    def path(self, ref: str) -> str:
        return self.folder.path(artifact_name(ref))

    def put(self, content: bytes, suffix: str = "") -> str:
        """Store bytes under their hash, and return that reference.

        It always writes, which repairs a damaged copy and tells `gc` that the artifact is in use.
        """
        ref = sha256(content) + (f".{suffix.lstrip('.')}" if suffix else "")
        self.folder.write(artifact_name(ref), content)
        return ref

    def get(self, ref: str) -> bytes:
        return checked_artifact(self.folder.read, ref)

    def intact(self, ref: str) -> bool:
        return self.folder.digest(artifact_name(ref)) == ref[:64]

    def put_json(self, record: object) -> str:
        return self.put(json.dumps(record, indent=1, allow_nan=False).encode(), ".json")

    def get_json(self, ref: str) -> Any:
        return json.loads(self.get(ref))

    def put_table(self, rows: "pd.DataFrame") -> str:
        return self.put(rows.to_parquet(), ".parquet")

    def get_table(self, ref: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(io.BytesIO(self.get(ref)))

    def save(self, output: Output[Record]) -> str:
        """Store a stage's output, and return the reference that `load` takes."""
        # The ledger would refuse a copy in the end. This spares it the training.
        if self._address and not self._known_original and (binding := binding_of(self.folder, self._address)):
            binding.require_original()
        self._known_original = True
        parts: Parts = {
            "document": self.put_json(output.record),
            "tables": {name: self.put_table(rows) for name, rows in output.tables.items()},
            "files": {name: self.put(content) for name, content in output.files.items()},
        }
        return self.put_json(parts)

    def parts(self, ref: str) -> Parts:
        return self.get_json(ref)

    def load(self, ref: str, tables: Collection[str] | None = None) -> Output[Any]:
        parts = self.parts(ref)
        wanted = {name: part for name, part in parts["tables"].items() if tables is None or name in tables}
        return Output(
            self.get_json(parts["document"]),
            {name: self.get_table(part) for name, part in wanted.items()},
            {name: self.get(part) for name, part in parts["files"].items()},
        )

    def remember(self, key: str, ref: str) -> None:
        name = _index_name(key)
        self.folder.write(name, json.dumps({"key": name, "output": ref}).encode())

    def cached(self, key: str) -> str | None:
        """Return the output remembered under this key, if every part of it is still whole."""
        refs = self.indexed(_index_name(key))
        if not refs or not all(map(self.intact, refs)):
            return None
        self.remember(key, refs[0])  # Marks it as lately used.
        return refs[0]

    def indexed(self, name: str) -> list[str]:
        """Return the output that an index file names, then its parts; nothing if either is damaged."""
        try:
            index = json.loads(self.folder.read(name) or b"")
            parts = self.parts(index["output"])
            refs = [index["output"], parts["document"], *parts["tables"].values(), *parts["files"].values()]
            return refs if index["key"] == name else []
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, Refusal):
            return []


def artifact_name(ref: str) -> str:
    if not REF.fullmatch(ref):
        raise Damaged(f"{ref[:80]!r} is not the name of an artifact.")
    return f"artifacts/{ref}"


def checked(read: Reader, name: str, expected: str) -> bytes:
    """Return a file's content, or refuse it if it is missing or has another hash than `expected`."""
    if (content := read(name)) is None or sha256(content) != expected:
        found = "is missing" if content is None else "was changed"
        raise Damaged(f"{name} {found}. Restore it from a backup, or repeat the run that made it.")
    return content


def checked_artifact(read: Reader, ref: str) -> bytes:
    return checked(read, artifact_name(ref), ref[:64])


def _index_name(key: str) -> str:
    return f"cache/{sha256(key.encode())}.json"


@contextmanager
def scratch_store() -> Iterator[Store]:
    """Yield an empty store that is gone afterwards. It has no ledger, whatever FAIRGATE_LEDGER says."""
    location = f"memory://fairgate-{secrets.token_hex(8)}"
    try:
        yield Store(location, None)
    finally:
        with suppress(FileNotFoundError):
            fsspec.filesystem("memory").rm(location, recursive=True)


def audit_name(model: str, page: bytes) -> str:
    return f"audits/{'-'.join(model.split())}-{sha256(page)[:8]}.html"


def audit_names(model: str) -> re.Pattern[str]:
    return re.compile(rf"audits/{re.escape('-'.join(model.split()))}-[0-9a-f]{{8}}\.html")


def bundle_name(bundle: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", bundle):
        raise Damaged(f"{bundle[:80]!r} is not the hash of a bundle.")
    return f"bundles/{bundle}"


def bundle_path(store: Store, bundle: str) -> str:
    return store.folder.path(bundle_name(bundle))


def write_bundle(store: Store, files: Files) -> str:
    """Store the files as a bundle, and return its hash.

    Writing the same files again gives the same hash, and repairs any damage.
    """
    if odd := [name for name in files if not _FILE_NAME.fullmatch(name)]:
        raise ValueError(f"{odd[0]!r} cannot name a file in a bundle")
    hashes = {name: sha256(files[name]) for name in sorted(files) if name != MANIFEST}
    manifest = json.dumps({"format": BUNDLE_FORMAT, "files": hashes}, indent=1).encode()
    bundle = sha256(manifest)
    for name in hashes:
        store.folder.write(f"{bundle_name(bundle)}/{name}", files[name])
    store.folder.write(f"{bundle_name(bundle)}/{MANIFEST}", manifest)
    return bundle


def read_bundle(store: Store, bundle: str) -> Files:
    """Return the manifest and the files that it lists, with every byte checked."""
    return checked_bundle(store.folder.read, bundle)


def checked_bundle(read: Reader, bundle: str) -> Files:
    """Read a bundle as `read_bundle` does, from any place that is laid out as a store."""
    hashes = {MANIFEST: bundle} | hashes_in(read, bundle)
    return {name: checked(read, f"{bundle_name(bundle)}/{name}", each) for name, each in hashes.items()}


def hashes_in(read: Reader, bundle: str) -> dict[str, str]:
    """Return the hash of each file that a bundle's manifest lists."""
    manifest = json.loads(checked(read, f"{bundle_name(bundle)}/{MANIFEST}", bundle))
    require_format(manifest.get("format"), BUNDLE_FORMAT, f"bundle {bundle[:12]}")
    if odd := [name for name in manifest["files"] if not _FILE_NAME.fullmatch(name)]:
        raise Damaged(f"{bundle_name(bundle)} lists {odd[0][:80]!r}, which cannot name a file in a bundle.")
    return manifest["files"]
