"""Turns bounds on pairs of groups into pass, fail or inconclusive."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.intervals import Contrast, z_of
from fairness_lib.audit.judged_groups import Panel
from fairness_lib.audit.rows import spoken
from fairness_lib.records.audit import Verdict

VERDICTS: tuple[Verdict, ...] = ("pass", "inconclusive", "fail")
# 0.55 − 0.45 is within a limit of 0.10, though not in binary.
ROUNDING = 1e-12
SIDE_CONFIDENCE = 0.95


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index, default="inconclusive")


@dataclass(frozen=True)
class Judgement:
    """The verdict on one comparison, with the figure that decided it and its bounds.

    Figures are gaps, or 1 − ratio, and negative where a one-sided rule finds every group better off than
    the reference. `pair` is (contrast, higher group, lower group) of the widest.
    """

    verdict: Verdict
    observed: float
    low: float
    high: float
    pair: tuple[int, int, int] | None
    obstacles: list[str]
    # How many times as many rows would settle an inconclusive verdict, if the figures stayed.
    growth: float
    # Masks of the unjudged groups that are not proved within the limit, and of those observed beyond it.
    unproved: Array
    beyond: Array
    # Why there is no pass, where the figure and its bounds do not show it; and whether it hides a gap.
    doubts: list[str] = field(default_factory=list)
    hides: bool = False
    # The number of clusters, where it is they that are too few, and not the rows.
    few_units: int | None = None
    # What to do about an obstacle that neither more rows nor another model would remove.
    remedy: str = ""


def judge(
    contrasts: Sequence[Contrast], panel: Panel, limit: float, confidence: float | None, tries: int
) -> Judgement:
    """Return pass if every judged pair is proved within the limit, and fail if any pair is proved beyond it.

    Otherwise the verdict is inconclusive. `tries` counts the rules and strata among which a failure is
    looked for, and widens the bound that proves one.
    """
    observed = np.array([contrast.observed for contrast in contrasts])
    level = confidence or SIDE_CONFIDENCE
    comparisons = max(int((panel.pairs | panel.side_pairs).sum()), 1) * len(contrasts) * tries
    plain_low, high = _bounds(contrasts, z_of(level))
    low, _ = _bounds(contrasts, -z_of((1 - level) / comparisons))
    if confidence is None:
        low, high = np.where(panel.pairs, observed, low), np.where(panel.pairs, observed, high)
    edge = limit + ROUNDING

    obstacles = list(panel.obstacles)
    for contrast in contrasts:
        for group in np.flatnonzero(panel.judged & np.isnan(contrast.estimates.values)):
            obstacles.append(
                f"The {contrast.estimates.phrase} of {spoken(panel.groups[group])} is undefined."
            )
    if not obstacles and np.isnan(observed[:, panel.pairs]).all(axis=1).any():
        obstacles.append("Every group's rate is zero, so their ratio is undefined.")

    failing = (panel.pairs | panel.side_pairs) & (low > edge)
    beside_judged = panel.side_pairs & (panel.judged[:, None] | panel.judged[None, :])
    suspect = beside_judged & (observed > edge) & (plain_low > 0)
    proved = bool((high[:, panel.pairs] <= edge).all())
    verdict: Verdict = (
        "fail" if failing.any() else "pass" if proved and not (obstacles or suspect.any()) else "inconclusive"
    )

    unproved = _among(panel, ~np.all((observed if confidence is None else high) <= edge, axis=0))
    unproved |= panel.unjudged & (not panel.judged.any())
    beyond = _among(panel, np.any(observed > edge, axis=0)) & unproved

    # A small group's noisy figure is reported only where the verdict rests on it.
    deciding = suspect if not failing.any() else failing & ~(failing & panel.pairs).any()
    counted = (panel.pairs | deciding) & ~np.isnan(observed)
    if not counted.any():
        return Judgement(verdict, np.nan, np.nan, np.nan, None, obstacles, np.nan, unproved, beyond)
    widest = tuple(np.argwhere(counted)[observed[counted].argmax()])
    gap = float(observed[widest])
    with np.errstate(divide="ignore", invalid="ignore"):
        if gap > edge:
            growth = (((observed - low) / (observed - limit))[counted & (observed > edge)] ** 2).min()
        else:
            open_pairs = counted & (high > edge)
            growth = (((high - observed) / (limit - observed))[open_pairs] ** 2).max(initial=1)
    return Judgement(
        verdict=verdict,
        observed=gap,
        low=float(np.fmax.reduce(low[counted], initial=-np.inf if panel.one_sided else 0)),
        high=float(high[counted].max()),
        pair=(int(widest[0]), int(widest[1]), int(widest[2])),
        obstacles=obstacles,
        growth=float(growth),
        unproved=unproved,
        beyond=beyond,
    )


def _among(panel: Panel, marked: Array) -> Array:
    """Return a mask of the unjudged groups that are in a marked pair.

    One that is marked beside a judged group says nothing against the other small ones.
    """
    marked = marked & panel.side_pairs
    marked = marked | marked.T
    first = panel.unjudged & marked[:, panel.judged].any(1)
    return first | (panel.unjudged & marked[:, ~first].any(1))


def _bounds(contrasts: Sequence[Contrast], z: float) -> tuple[Array, Array]:
    with np.errstate(invalid="ignore"):
        low, high = zip(*(contrast.bounds(z) for contrast in contrasts), strict=True)
    return np.array(low), np.array(high)


def averaged(first: Contrast, second: Contrast, pairs: Array) -> list[Contrast]:
    """Return two contrasts whose largest entry is the mean of the two widest gaps, for average odds.

    Their bounds add, which is cautious.
    """

    def with_widest(own: Contrast, other: Contrast) -> Contrast:
        def mean(table: Array, rest: Array) -> Array:
            return (table + rest[pairs].max(initial=0)) / 2

        def bounds(z: float) -> tuple[Array, Array]:
            (low, high), (other_low, other_high) = own.bounds(z), other.bounds(z)
            return mean(low, other_low), mean(high, other_high)

        return replace(own, observed=mean(own.observed, other.observed), bounds=bounds)

    return [with_widest(first, second), with_widest(second, first)]
