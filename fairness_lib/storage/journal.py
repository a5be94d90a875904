"""A copy of each ledger entry among the store's files, by which a ledger that has gone back in time is known.

A ledger and the files are often backed up apart. An older ledger beside newer files would bring back what was
rolled back or suspended, give a version's number again, and let `gc` free what it no longer names.
"""

import json
from contextlib import suppress
from dataclasses import asdict
from itertools import count, takewhile

from fairness_lib.errors import Damaged, InputError
from fairness_lib.storage.entries import Link
from fairness_lib.storage.folder import Folder

# How far back a write copies entries that lack one, as do those from before there was a journal.
MOST_CAUGHT_UP = 200
_NEWEST = "journal/newest.json"


class Journal:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def newest(self) -> Link | None:
        """Return the last link that was copied. The note of it may lag, so those after it are sought too."""
        noted = self._read(_NEWEST)
        return later[-1] if (later := self.after(noted.number if noted else 0)) else noted

    def catch_up(self, links: list[Link]) -> None:
        """Copy the newest of a ledger's links, once they are committed."""
        # A reviewer may write to the ledger and only read the files. The next writer copies their entries.
        with suppress(InputError):
            recent = reversed(links[-MOST_CAUGHT_UP:])
            lacking = list(takewhile(lambda link: not self._read(_name(link.number)), recent))
            for link in reversed(lacking):
                self._folder.write(_name(link.number), copy := json.dumps(asdict(link)).encode())
            if lacking:
                self._folder.write(_NEWEST, copy)

    def after(self, number: int) -> list[Link]:
        """Return the links that follow the one with this number. The caller checks their chain."""
        return list(filter(None, takewhile(bool, (self._read(_name(each)) for each in count(number + 1)))))

    def _read(self, name: str) -> Link | None:
        try:
            return Link(**json.loads(copy)) if (copy := self._folder.read(name)) else None
        except (ValueError, TypeError):
            raise Damaged(f"{self._folder.path(name)} is damaged. Restore it, or remove it.") from None


def _name(number: int) -> str:
    return f"journal/{number:08}.json"
