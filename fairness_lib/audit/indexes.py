"""Finds arguments whose indexes hold the same labels in another order, as after a shuffle or a sort."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Reordering:
    """Another way to match the arguments' rows: some of them put in the order of the index of `anchor`.

    `arguments` is None where labels repeat, so that the indexes cannot say which rows belong together.
    """

    anchor: str
    moved: list[str]
    arguments: dict[str, Any] | None


def reorderings(arguments: Mapping[str, Any]) -> Iterator[Reordering]:
    """Yield each way to match rows by index that differs from matching by position.

    A plain array could belong with any of the orders, so each is tried.
    """
    indexed = {name: each for name, each in arguments.items() if isinstance(each, pd.Series | pd.DataFrame)}
    tried: list[pd.Index] = []
    for anchor, own in indexed.items():
        if any(own.index.equals(index) for index in tried):
            continue
        tried.append(own.index)
        moved = [name for name, each in indexed.items() if _shuffled(each.index, own.index)]
        if moved and own.index.is_unique:
            aligned = {name: indexed[name].iloc[indexed[name].index.get_indexer(own.index)] for name in moved}
            yield Reordering(anchor, moved, {**arguments, **aligned})
        elif moved:
            yield Reordering(anchor, moved, None)


def _shuffled(index: pd.Index, other: pd.Index) -> bool:
    if index.equals(other) or (index.nlevels, index.is_unique) != (other.nlevels, other.is_unique):
        return False
    return bool(index.isin(other).all() and other.isin(index).all())
