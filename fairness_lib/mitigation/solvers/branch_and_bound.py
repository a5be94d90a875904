"""The exact solver for group cut-offs: branch and bound over the window that all groups' rates must share."""

import heapq
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from fairness_lib.arrays import Array

ROUNDING = 1e-12


@dataclass(frozen=True)
class Window:
    """One limit on a rate, as a window that every group's rate must fit.

    For all groups i and j: ratio·rate[i] + room[i] − (rate[j] − room[j]) ≤ limit.
    `rates[g]` holds group g's rate at each of its possible cut-offs.
    """

    rates: list[Array]
    ratio: float
    limit: float
    rooms: Array

    @cached_property
    def rising(self) -> bool:
        return all((np.diff(own) >= 0).all() for own in self.rates)

    def allowed(self, group: int, floor: tuple[float, float]) -> tuple[float, float]:
        """The rates that fit a window whose floor lies in this range."""
        room = self.rooms[group]
        return floor[0] + room, (floor[1] + self.limit - room) / self.ratio + ROUNDING / 4

    def floors(self, choice: list[int]) -> tuple[float, float]:
        """The lowest and the highest floor that hold this choice. They cross where none does."""
        rates = np.array([own[step] for own, step in zip(self.rates, choice, strict=True)])
        return float((self.ratio * rates + self.rooms).max() - self.limit), float((rates - self.rooms).min())


def best_cutoffs(gains: list[Array], windows: list[Window], most_boxes: float = np.inf) -> list[int] | None:
    """Return each group's step for the greatest total gain; None if nothing fits or the boxes run out."""
    queue: list[tuple[float, int, list[tuple[float, float]], list[int]]] = []
    numbers = count()

    def offer(box: list[tuple[float, float]]) -> None:
        choice = [_best_step(own, group, windows, box) for group, own in enumerate(gains)]
        if min(choice) >= 0:
            total = sum(own[step] for own, step in zip(gains, choice, strict=True))
            heapq.heappush(queue, (-total, -next(numbers), box, choice))

    offer([(-2.0, 2.0)] * len(windows))
    while queue and next(numbers) < 3 * most_boxes:
        _, _, box, choice = heapq.heappop(queue)
        floors = [window.floors(choice) for window in windows]
        worst = int(np.argmax([lowest - highest for lowest, highest in floors]))
        if floors[worst][0] - floors[worst][1] <= ROUNDING:
            return choice
        # Either half shuts out this choice, and together they keep every choice that fits.
        middle = float(np.clip(sum(floors[worst]) / 2, *box[worst]))
        for half in ((box[worst][0], middle), (middle, box[worst][1])):
            offer([*box[:worst], half, *box[worst + 1 :]])
    return None


def _best_step(gains: Array, group: int, windows: list[Window], box: list[tuple[float, float]]) -> int:
    start, stop = 0, len(gains)
    for window, floor in zip(windows, box, strict=True):
        rates, (low, high) = window.rates[group], window.allowed(group, floor)
        if window.rising:
            start = max(start, int(rates.searchsorted(low)))
            stop = min(stop, int(rates.searchsorted(high, "right")))
        else:
            gains = np.where((rates >= low) & (rates <= high), gains, -np.inf)
    if start >= stop:
        return -1
    step = int(start + gains[start:stop].argmax())
    return step if gains[step] > -np.inf else -1
