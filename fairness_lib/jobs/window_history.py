"""Reads back from the ledger what one version's earlier windows mean for the next."""

import io
from dataclasses import dataclass
from datetime import datetime
from typing import cast

import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.errors import Damaged
from fairness_lib.monitoring.evidence import year_shares
from fairness_lib.monitoring.pool import MOST_ROWS, MOST_WINDOWS
from fairness_lib.monitoring.pooling import Raised
from fairness_lib.records.ledger import WindowDetails
from fairness_lib.storage.entries import Entry
from fairness_lib.storage.store import Store
from fairness_lib.text import count

# The artifact that holds a window's contribution to the pool.
ROWS = "rows"


@dataclass(frozen=True)
class WindowHistory:
    """The windows before one, oldest first. `shares` has one for each of `frames`, and then its own."""

    first_seen: datetime
    frames: list[pd.DataFrame]
    shares: Array
    raised: list[Raised]
    notes: list[str]


def history_before(store: Store, windows: list[Entry], data: str, now: datetime) -> WindowHistory:
    """Return what came before the window with this data, among one version's ledger entries.

    A window keeps the place at which it was first judged, so late labels do not make it new.
    """
    seen: dict[str, datetime] = {}
    latest: dict[str, WindowDetails] = {}
    for entry in windows:
        details = cast(WindowDetails, entry.details)
        seen.setdefault(details["data"], datetime.fromisoformat(entry.at))
        latest[details["data"]] = details
    seen.setdefault(data, now)
    earlier = list(seen)[: list(seen).index(data)]
    pooled = [each for each in earlier if ROWS in latest[each]["artifacts"]]
    shares = year_shares([seen[each] for each in (*pooled, data)])

    frames, places, rows, lost = list[pd.DataFrame](), [len(pooled)], 0, 0
    for place in reversed(range(len(pooled))[-MOST_WINDOWS:]):
        if rows >= MOST_ROWS:
            break
        try:
            content = store.get(latest[pooled[place]]["artifacts"][ROWS])
        except Damaged:
            lost += 1
            continue
        frames.append(pd.read_parquet(io.BytesIO(content)))
        places.append(place)
        rows += len(frames[-1])
    notes = [f"The stored rows of {count(lost, 'window')} are damaged, and are not pooled."] if lost else []
    if not pooled and earlier:
        notes.append(
            f"The rows of {count(len(earlier), 'earlier window')} were not kept, so pooling starts here."
        )
    raised = [Raised(seen[each], latest[each]["alarms"]) for each in earlier]
    return WindowHistory(seen[data], frames[::-1], shares[places[::-1]], raised, notes)
