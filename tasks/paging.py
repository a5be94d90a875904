"""Reads the whole of one of Prefect's lists."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar
from uuid import UUID


class _Identified(Protocol):
    @property
    def id(self) -> UUID: ...


Item = TypeVar("Item", bound=_Identified)


def every(page_at: Callable[[int], Sequence[Item]]) -> list[Item]:
    """Return all the items, given a function that reads a page from an offset.

    A server cuts each list at a length of its own choosing, and does not say so. Only an empty page is
    therefore the end. An item that is added meanwhile pushes another onto the next page a second time.
    """
    items: dict[UUID, Item] = {}
    offset = 0
    while page := page_at(offset):
        items |= {item.id: item for item in page}
        offset += len(page)
    return list(items.values())
