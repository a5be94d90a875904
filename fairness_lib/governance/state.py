"""Reads the ledger into models and runs, and changes it under its lock."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from fairness_lib.errors import Damaged, InputError, Refusal, listing
from fairness_lib.governance import passkeys
from fairness_lib.governance.entry_rules import admit, apply_rule
from fairness_lib.governance.identity import Signer, signed
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.storage.entries import Entry, Link, entries_in, head_of, now
from fairness_lib.storage.ledger import Writing
from fairness_lib.storage.store import Store

SHORTEST_PREFIX = 4


def replay(entries: Iterable[Entry]) -> dict[str, Model]:
    """Return the models that these entries describe, checking each entry against the rules."""
    found: dict[str, Model] = {}
    for entry in entries:
        try:
            admit(found.setdefault(entry.name, Model(entry.name)), entry)
        except (Refusal, KeyError, TypeError, ValueError, AttributeError) as error:
            cause = error if isinstance(error, Refusal) else "its fields are not as fairgate writes them."
            raise Damaged(
                f"the ledger's {entry.kind} entry for {entry.name!r} at {entry.at} is not valid: {cause}"
            ) from None
    return found


def models(store: Store) -> dict[str, Model]:
    return replay(entries_in(store.links()))


def model_of(store: Store, name: str) -> Model:
    return replay(entries_in(store.links(), name)).get(name, Model(name))


def find_run(store: Store, wanted: str) -> tuple[Model, Run]:
    """Find a run by its id, or by the start of it."""
    prefix, entries = wanted.strip().lower(), entries_in(store.ledger.links())
    names = {entry.run: entry.name for entry in entries if entry.kind == "run" and entry.run}
    matches = [run for run in names if len(prefix) >= SHORTEST_PREFIX and run.startswith(prefix)]
    if not matches:
        raise InputError(f"there is no run {wanted!r} in this store. `fairgate status` lists what waits.")
    if len(matches) > 1:
        raise InputError(f"{wanted!r} starts several runs: {listing(matches)}. Give more of the id.")
    name = names[matches[0]]
    model = replay(entry for entry in entries if entry.name == name)[name]
    return model, model.runs[matches[0]]


@dataclass(frozen=True)
class Change:
    model: Model
    _writing: Writing

    @property
    def links(self) -> list[Link]:
        """The whole ledger, of every model."""
        return self._writing.links

    def add(self, entry: Entry, key: Signer | None = None) -> Entry:
        at = now().isoformat(timespec="microseconds")
        entry = replace(entry, at=at, previous=head_of(self._writing.links))
        if isinstance(key, passkeys.Passkey):
            entry = self._signed_in_a_browser(replace(entry, key=key.line, format=2), key)
        elif key:
            entry = signed(entry, key)
        admit(self.model, entry)
        self._writing.append(entry)
        return entry

    def _signed_in_a_browser(self, draft: Entry, key: passkeys.Passkey) -> Entry:
        """Return the signed entry, or end the transaction with a draft that the rules would accept."""
        if entry := passkeys.signed(draft, key.assertion):
            return entry
        apply_rule(self.model, draft)
        raise passkeys.SignatureNeeded(draft)


@contextmanager
def changing(store: Store, name: str) -> Iterator[Change]:
    """Open one transaction on the ledger, with the model as it stands once the lock is held."""
    with store.ledger.writing() as writing:
        yield Change(replay(entries_in(writing.links, name)).get(name, Model(name)), writing)
