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


class Journal:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def has(self, number: int) -> bool:
        return self._folder.read(_name(number)) is not None

    def catch_up(self, links: list[Link]) -> None:
        """Copy the newest of a ledger's links, once they are committed."""
        # A reviewer may write to the ledger and only read the files. The next writer copies their entries.
        with suppress(InputError):
            lacking = takewhile(lambda link: not self.has(link.number), reversed(links[-MOST_CAUGHT_UP:]))
            for link in reversed(list(lacking)):
                self._folder.write(_name(link.number), json.dumps(asdict(link)).encode())

    def after(self, number: int) -> list[Link]:
        """Return the links that follow the one with this number. The caller checks their chain."""
        copies = takewhile(bool, (self._folder.read(_name(each)) for each in count(number + 1)))
        try:
            return [Link(**json.loads(copy or b"")) for copy in copies]
        except (ValueError, TypeError):
            raise Damaged(f"{self._folder.path('journal')} is damaged. Restore a newer ledger.") from None


def _name(number: int) -> str:
    return f"journal/{number:08}.json"
