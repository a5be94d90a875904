"""The conditions on one feature that a subgroup may be described by."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.features import Feature
from fairness_lib.records.diagnosis import Condition

_BINS = 10
_MAX_LEVELS = 50


@dataclass(frozen=True)
class Conditions:
    """Each row's bin, and which bins each condition accepts, with shape (bins, conditions)."""

    bins: Array
    accepts: Array
    described: list[Condition]

    def rows_meeting(self, condition: int) -> Array:
        return self.accepts[self.bins, condition] > 0


def conditions_on(feature: Feature) -> Conditions:
    """Return the conditions to try: each range of deciles or each common level, and being missing."""
    name, (bins, count) = feature.name, feature.bins(_BINS)
    spans: list[tuple[int, int, Condition]] = []
    if feature.levels is None:
        edges: list[float | None] = [None, *feature.edges(_BINS).tolist(), None]
        for start, stop in combinations(range(len(edges)), 2):
            if edges[start] is not None or edges[stop] is not None:
                spans.append((start, stop, {"feature": name, "above": edges[start], "at_most": edges[stop]}))
    else:
        shown = feature.levels[:_MAX_LEVELS]
        spans = [
            (code, code + 1, {"feature": name, "equals": str(level)}) for code, level in enumerate(shown)
        ]
        count = len(shown) + 2
        bins = np.where(np.isnan(feature.values), count - 1, np.minimum(bins, len(shown)))
    spans.append((count - 1, count, {"feature": name, "missing": True}))

    accepts = np.zeros((count, len(spans)))
    for index, (start, stop, _) in enumerate(spans):
        accepts[start:stop, index] = 1
    return Conditions(bins, accepts, [condition for _, _, condition in spans])


def condition_in_words(condition: Condition) -> str:
    """Word a condition, as in "age is over 26"."""
    if "missing" in condition:
        return f"{condition['feature']} is missing"
    if "equals" in condition:
        return f"{condition['feature']} is {condition['equals']}"
    bounds = (("over", condition["above"]), ("at most", condition["at_most"]))
    limits = [f"{word} {float(f'{edge:.7g}'):,.10g}" for word, edge in bounds if edge is not None]
    return f"{condition['feature']} is {' and '.join(limits)}"
