"""Artifacts named by their content, the cache's index, and the address of the ledger."""

import io
import json
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import fsspec
from sqlalchemy import URL

from fairness_lib.errors import Damaged, InputError, Refusal
from fairness_lib.records.output import Output, Record
from fairness_lib.storage.binding import Binding
from fairness_lib.storage.entries import Link, require_format, sha256
from fairness_lib.storage.folder import Folder
from fairness_lib.storage.ledger import Ledger, parse_address, public_address, sqlite_address
from fairness_lib.text import without_secrets

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
MARKER = "store.json"
REF = re.compile(r"([0-9a-f]{64})(\.\w+)*")
_OWN_LEDGER = "ledger.sqlite"
# Gives the file of a name in a store, or in anything that is laid out as one. None if it is absent.
Reader = Callable[[str], bytes | None]


class Parts(TypedDict):
    """The artifacts that make up one stage's output."""

    document: str
    tables: dict[str, str]
    files: dict[str, str]


class Store:
    def __init__(self, location: str, ledger: URL | None) -> None:
        """Use `Store.open`. With no ledger the store is absent, and reads as empty."""
        self.folder = Folder(location)
        self._address = ledger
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
            marker = _create(folder, given)
            if given:
                with cls(folder.location, given).ledger.writing():  # Notes where the store was made.
                    pass
        return cls(folder.location, _ledger_address(folder, marker, given))

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location, self._address)

    def __repr__(self) -> str:
        return f"Store({without_secrets(self.location)!r})"

    @property
    def location(self) -> str:
        return self.folder.location

    @property
    def exists(self) -> bool:
        return self._address is not None

    @property
    def ledger(self) -> Ledger:
        address = self.require()
        return Ledger(address, _binding(self.folder, address).confirm if self._shares_ledger else None)

    @property
    def _shares_ledger(self) -> bool:
        """Whether a copy of the folder could write to the same ledger as the original."""
        if (marker := self.folder.read(MARKER)) is None:
            raise InputError(
                f"the store {without_secrets(self.location)} is no longer there.", keys=["store"]
            )
        return (
            _remembered(self.folder, marker) is not None or Path(self.folder.path(_OWN_LEDGER)).is_symlink()
        )

    def require(self) -> URL:
        """Return the ledger's address, or refuse work that makes no sense on an absent store."""
        if self._address is None:
            raise InputError(
                f"there is no store at {without_secrets(self.location)}. "
                "Check the address, or make one with `fairgate run`.",
                keys=["store"],
            )
        return self._address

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
        if self._address is not None and not self._known_original and self._shares_ledger:
            _binding(self.folder, self._address).require_original()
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


def _create(folder: Folder, given: URL | None) -> bytes:
    """Make a new store, and return its marker. That comes last, so a store with one has a ledger."""
    if given is None and not folder.local:
        raise InputError(
            f"the store {without_secrets(folder.location)} is not on a disk, so it needs a ledger: "
            "give one as postgresql://USER@HOST/DATABASE.",
            keys=["ledger"],
        )
    if given is None:
        folder.make()
    ledger = Ledger(given or sqlite_address(folder.path(_OWN_LEDGER)))
    ledger.create()
    # A mistyped store would otherwise publish, to everyone, a bundle that nobody else can find.
    if given and ledger.links() and folder.read(MARKER) is None:
        raise InputError(
            f"the ledger {public_address(given)} belongs to another store than "
            f"{without_secrets(folder.location)}. Check that address, or give it an empty database.",
            keys=["store"],
        )
    marker = json.dumps({"format": FORMAT, "ledger": given and public_address(given)}, indent=1).encode()
    folder.write(MARKER, marker)
    return marker


def _binding(folder: Folder, address: URL) -> Binding:
    def shares(other: Folder) -> bool:
        marker = other.read(MARKER)
        return marker is not None and _database(_ledger_address(other, marker, None)) == _database(address)

    # A store from before there were notes is most likely in the folder of its SQLite file, or just below.
    near = Path(address.database or "").resolve().parent
    likely = [near, near / Path(folder.location).name] if address.drivername == "sqlite" else []
    return Binding(folder, public_address(address), shares, list(map(str, likely)))


def _remembered(folder: Folder, marker: bytes) -> str | None:
    """Return the ledger's address in a marker, or None for a ledger in the store's own folder."""
    try:
        settings = json.loads(marker)
        require_format(settings["format"], FORMAT, f"the store {without_secrets(folder.location)}")
        return settings["ledger"]
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{folder.path(MARKER)} is damaged. Restore it from a backup.") from None


def _ledger_address(folder: Folder, marker: bytes, given: URL | None) -> URL:
    remembered = _remembered(folder, marker)
    own = parse_address(remembered) if remembered else sqlite_address(folder.path(_OWN_LEDGER))
    if given is not None and _database(given) != _database(own):
        raise InputError(
            f"the store's ledger is {public_address(own)}, not {public_address(given)}. Name no ledger, "
            f"in FAIRGATE_LEDGER either; if the database has moved, correct {folder.path(MARKER)}.",
            keys=["ledger"],
        )
    return given or own


def _database(url: URL) -> tuple[object, ...]:
    if url.drivername == "sqlite":
        return url.drivername, os.path.realpath(url.database or "")
    return url.drivername, url.host or url.query.get("host"), url.port or 5432, url.database


@contextmanager
def scratch_store() -> Iterator[Store]:
    """Yield an empty store that is gone afterwards. It has no ledger, whatever FAIRGATE_LEDGER says."""
    location = f"memory://fairgate-{secrets.token_hex(8)}"
    try:
        yield Store(location, None)
    finally:
        with suppress(FileNotFoundError):
            fsspec.filesystem("memory").rm(location, recursive=True)
