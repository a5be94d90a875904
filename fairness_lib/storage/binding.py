"""Which ledger a store has, as its marker says. One that lies outside it is bound to the store.

A copy of such a store names the same ledger. What the copy wrote there would refer to files that the
original lacks, so the store keeps a note of where it has been used, and a copy carries that note along.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, cast
from uuid import uuid4

from sqlalchemy import URL

from fairness_lib.errors import Damaged, InputError
from fairness_lib.files import PARTIAL
from fairness_lib.records.ledger import RunFacts
from fairness_lib.storage.entries import Link, entries_in, require_format
from fairness_lib.storage.folder import MARKER, Folder
from fairness_lib.storage.ledger import Ledger, parse_address, public_address, sqlite_address
from fairness_lib.text import without_secrets

FORMAT = 1
BINDING, _OWN_LEDGER = "binding.json", "ledger.sqlite"
_MOST_PLACES = 8


def create_store(folder: Folder, given: URL | None) -> bytes:
    """Make a new store, and return its marker. That comes last, so a store with one has a ledger."""
    if given is None:
        if not folder.local:
            raise InputError(
                f"the store {without_secrets(folder.location)} is not on a disk, so it needs a ledger: "
                "give one as postgresql://USER@HOST/DATABASE.",
                keys=["ledger"],
            )
        folder.touch(_OWN_LEDGER)  # SQLite gives its side files the mode of this one.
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


def ledger_address(folder: Folder, marker: bytes, given: URL | None) -> URL:
    remembered = _remembered(folder, marker)
    own = parse_address(remembered) if remembered else sqlite_address(folder.path(_OWN_LEDGER))
    if given is not None and _database(given) != _database(own):
        raise InputError(
            f"the store's ledger is {public_address(own)}, not {public_address(given)}. Name no ledger, "
            f"in FAIRGATE_LEDGER either; if the database has moved, correct {folder.path(MARKER)}.",
            keys=["ledger"],
        )
    return given or own


def binding_of(folder: Folder, address: URL) -> "Binding | None":
    """Return a store's binding, if a copy of its folder could write to the same ledger as the original."""
    if (marker := folder.read(MARKER)) is None:
        raise InputError(f"the store {without_secrets(folder.location)} is no longer there.", keys=["store"])
    outside = _remembered(folder, marker) is not None or Path(folder.path(_OWN_LEDGER)).is_symlink()
    return Binding(folder, address) if outside else None


class Note(TypedDict):
    # Where the store has written to its ledger from, the latest last.
    places: list[str]
    # The hash of the ledger's first entry.
    first: str | None


class Binding:
    def __init__(self, folder: Folder, address: URL) -> None:
        self.folder, self.address, self.ledger = folder, address, public_address(address)
        self._here = without_secrets(folder.location.rstrip("/"))

    def require_original(self) -> None:
        """Refuse a copy of a store that is still there. A store that has moved is no copy."""
        places = self._note()["places"] or self._likely_places()
        since = places[places.index(self._here) + 1 :] if self._here in places else places
        for place in since:
            try:
                copied = self._is_copy_of(Folder(place))
            except InputError as error:
                raise InputError(
                    f"the store {self._here} may be a copy of {place}, which could not be checked: {error} "
                    f"If that one is out of use, remove it from the places in {self.folder.path(BINDING)}.",
                    keys=["store"],
                ) from None
            if copied:
                raise InputError(
                    f"the store {self._here} is a copy of {place}, and both name the ledger {self.ledger}. "
                    "Writing here would leave the original without the files that its ledger refers to. "
                    "Use the original; or copy the ledger too, and put its address in this store's "
                    "store.json; or, to move here for good, remove the original's store.json.",
                    keys=["store"],
                )

    def confirm(self, links: list[Link]) -> None:
        """Refuse to write unless store and ledger belong together, and note that they do."""
        note, first = self._note(), links[0].hash if links else None
        if note["places"][-1:] == [self._here] and note["first"] == first:
            return
        self.require_original()
        if note["first"] not in (None, first):
            raise InputError(
                f"the ledger {self.ledger} holds another history than the store {self._here} was used with. "
                "Correct its address in the store's store.json, or restore it from a backup.",
                keys=["ledger"],
            )
        self._require_newest_run(links)
        places = [*(place for place in note["places"] if place != self._here), self._here]
        # A reviewer may write to the ledger and only read the files.
        with suppress(InputError):
            self.folder.write(BINDING, json.dumps(Note(places=places[-_MOST_PLACES:], first=first)).encode())

    def _likely_places(self) -> list[str]:
        """A store with no note yet most likely comes from the folder of its SQLite file, or just below."""
        if self.address.drivername != "sqlite":
            return []
        near = Path(self.address.database or "").resolve().parent
        return [str(near), str(near / Path(self.folder.location).name)]

    def _is_copy_of(self, other: Folder) -> bool:
        """Return whether there is a store of the same ledger at `other`, which is not this very folder."""
        marker = other.read(MARKER)
        if marker is None or _database(ledger_address(other, marker, None)) != _database(self.address):
            return False
        if self.folder.local and other.local and os.path.samefile(self.folder.location, other.location):
            return False
        # Two mounts of one share show that they are one folder only by a file.
        probe = f"cache/.{uuid4().hex}{PARTIAL}"
        self.folder.write(probe, b"")
        try:
            return other.read(probe) is None
        finally:
            self.folder.remove(probe)

    def _require_newest_run(self, links: list[Link]) -> None:
        for entry in reversed(entries_in(links)):
            if entry.kind == "run" and (bundle := cast(RunFacts, entry.details)["hashes"]["bundle"]):
                names = f"bundles/{bundle}/manifest.json", f"artifacts/{entry.artifacts['document']}"
                if any(map(self.folder.digest, names)):
                    return
                raise InputError(
                    f"the ledger {self.ledger} belongs to another store than {self._here}, which lacks the "
                    f"files of run {entry.run}. Use that store, or copy its files here. If they are lost, "
                    f"write {json.dumps(Note(places=[self._here], first=links[0].hash))} "
                    f"into {self.folder.path(BINDING)}.",
                    keys=["store"],
                )

    def _note(self) -> Note:
        content = self.folder.read(BINDING) or b""
        try:
            found = json.loads(content)
            return {"places": list(map(str, found["places"])), "first": found["first"]}
        except (ValueError, KeyError, TypeError):
            return {"places": [], "first": None}


def _remembered(folder: Folder, marker: bytes) -> str | None:
    """Return the ledger's address in a marker, or None for a ledger in the store's own folder."""
    try:
        settings = json.loads(marker)
        require_format(settings["format"], FORMAT, f"the store {without_secrets(folder.location)}")
        return settings["ledger"]
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{folder.path(MARKER)} is damaged. Restore it from a backup.") from None


def _database(url: URL) -> tuple[object, ...]:
    if url.drivername == "sqlite":
        return url.drivername, os.path.realpath(url.database or "")
    return url.drivername, url.host or url.query.get("host"), url.port or 5432, url.database
