"""Holds a store to a ledger that lies outside it, and that ledger to the store.

A copy of such a store names the same ledger. What the copy wrote there would refer to files that the
original lacks, so the store keeps a note of where it has been used, and a copy carries that note along.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypedDict, cast
from uuid import uuid4

from fairness_lib.errors import InputError
from fairness_lib.files import PARTIAL
from fairness_lib.records.ledger import RunFacts
from fairness_lib.storage.entries import Link, entries_in
from fairness_lib.storage.folder import Folder
from fairness_lib.text import without_secrets

BINDING = "binding.json"
_MOST_PLACES = 8


class Note(TypedDict):
    # Where the store has written to its ledger from, the latest last.
    places: list[str]
    # The hash of the ledger's first entry.
    first: str | None


@dataclass(frozen=True)
class Binding:
    """`shares` tells whether a folder is a store of the same ledger.

    `likely` are the places to look for the original of a store that has no note yet.
    """

    folder: Folder
    ledger: str
    shares: Callable[[Folder], bool]
    likely: Sequence[str] = ()

    @property
    def _here(self) -> str:
        return without_secrets(self.folder.location.rstrip("/"))

    def require_original(self) -> None:
        """Refuse a copy of a store that is still there. A store that has moved is no copy."""
        places = self._note()["places"] or list(self.likely)
        since = places[places.index(self._here) + 1 :] if self._here in places else places
        for place in since:
            try:
                copied = self.shares(other := Folder(place)) and not _same_folder(self.folder, other)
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


def _same_folder(one: Folder, other: Folder) -> bool:
    """Return whether two addresses lead to one folder. Two mounts of one share show it only by a file."""
    if one.local and other.local and os.path.samefile(one.location, other.location):
        return True
    probe = f"cache/.{uuid4().hex}{PARTIAL}"
    one.write(probe, b"")
    try:
        return other.read(probe) is not None
    finally:
        one.remove(probe)
