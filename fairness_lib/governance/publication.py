"""Finds the run behind a published version, in a time that does not grow with the ledger."""

from contextlib import suppress

from fairness_lib.errors import Refusal
from fairness_lib.governance.approvals import published
from fairness_lib.governance.entry_rules import admit
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.storage.ledger_search import Search
from fairness_lib.storage.store import Store

# A ledger of up to this many entries is checked whole.
SHORT_LEDGER = 200


def publication(store: Store, name: str, version: int | None = None) -> tuple[int, Run]:
    """Return the live version, or the one asked for, with the run that made it.

    In a long ledger only the entries that it rests on are checked. If anything is amiss with those, the whole
    ledger is read, which names the fault.
    """
    with store.ledger.searching(name) as search:
        if search.length > SHORT_LEDGER:
            with suppress(Refusal, KeyError, TypeError, ValueError, AttributeError):
                return _from_its_own_entries(search, name, version)
    return published(store, name, version)


def _from_its_own_entries(search: Search, name: str, version: int | None) -> tuple[int, Run]:
    """Replay a version's run with its earlier looks, its decision and publication, the keys and rollbacks."""
    numbers = search.every("approvers")
    if version is None:
        numbers.append(last := max(filter(None, [search.newest("publish"), search.newest("rollback")])))
        version = search.entry(last).version
    if version is None or not 0 < version <= search.length or not (number := search.nth("publish", version)):
        raise KeyError(version)
    run = search.entry(number).run or ""
    model, look = Model(name), run
    while look:
        numbers += (own := search.about(look, number))
        number = min(own, default=0)
        look = Run(search.entry(number), []).extends or ""
    for entry in map(search.entry, sorted(set(numbers))):
        if entry.kind == "publish" and not model.versions:
            # The earlier versions are not read, and only their count matters here.
            model.versions = dict.fromkeys(range(1, version), model.runs[run])
        admit(model, entry)
    if model.live != version:
        raise KeyError(version)
    return version, model.versions[version]
