"""The worst-served subgroup: searched for on one half of the rows, and confirmed on the other.

A subgroup is a group, or an intersection of two, narrowed by up to two conditions on features. It is
compared with its peers: the people who meet the same conditions in other groups. Compared with everyone,
borderline cases would always come out worst, in every group alike.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.study import (
    LEAST_EFFECT,
    MIN_GROUP_ROWS,
    SIGNIFICANCE,
    SampledAttribute,
    SampledFeature,
    Study,
)
from fairness_lib.records.diagnosis import Condition, HarmMeasure, Subgroup, SubgroupFigures
from fairness_lib.statements import statement

_BINS = 10
_MAX_LEVELS = 50
_BEAM = 3
# A further condition must raise the z-score by this much, or it only fits noise.
_COST_OF_CONDITION = 0.75


@dataclass(frozen=True)
class _Conditions:
    """Each row's bin, and which bins each condition accepts, with shape (bins, conditions)."""

    bins: Array
    accepts: Array
    described: list[Condition]


@dataclass(frozen=True)
class _Cohorts:
    """The groups of one attribute, or the intersections of two. Code -1 is unknown."""

    codes: Array
    described: list[dict[str, str]]


@dataclass(frozen=True)
class _Candidate:
    merit: float
    cohorts: _Cohorts
    cohort: int
    meets: Array
    conditions: tuple[Condition, ...]


def worst_subgroup(study: Study, decisions: Array) -> Subgroup | None:
    """Return the subgroup that the decisions serve worst, or None if the held-out half confirms none."""
    attributes = [attribute for attribute in study.attributes if len(attribute.comparable)]
    families = [_cohorts(some) for size in (1, 2) for some in combinations(attributes, size)]
    conditions = [_conditions_on(feature) for feature in study.features]
    searching = np.arange(len(study)) < len(study) // 2
    harm = np.abs(study.target - decisions)
    everyone = np.ones(len(study), dtype=bool)
    # Being wrongly refused is the graver harm, so errors of both kinds are looked at only after it.
    measures: dict[HarmMeasure, Array] = study.kind.pick(
        yes_or_no={"false_negative_rate": study.target == 1, "error_rate": everyone},
        numeric={"mean_absolute_error": everyone},
    )
    for measure, counted in measures.items():
        candidate = _search(families, conditions, harm, counted & searching)
        if candidate and (confirmed := _confirm(candidate, harm, counted & ~searching, measure)):
            return confirmed
    return None


def _conditions_on(feature: SampledFeature) -> _Conditions:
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
        spans = [(at, at + 1, {"feature": name, "equals": str(level)}) for at, level in enumerate(shown)]
        count = len(shown) + 2
        bins = np.where(np.isnan(feature.values), count - 1, np.minimum(bins, len(shown)))
    spans.append((count - 1, count, {"feature": name, "missing": True}))

    accepts = np.zeros((count, len(spans)))
    for index, (start, stop, _) in enumerate(spans):
        accepts[start:stop, index] = 1
    return _Conditions(bins, accepts, [condition for _, _, condition in spans])


def _cohorts(attributes: Sequence[SampledAttribute]) -> _Cohorts:
    shape = [len(attribute.groups) for attribute in attributes]
    known = np.all([attribute.known for attribute in attributes], axis=0)
    cells = np.ravel_multi_index([attribute.codes[known] for attribute in attributes], shape)
    large = np.flatnonzero(np.bincount(cells) >= MIN_GROUP_ROWS)
    # Small cells share one last code: they count as peers, but are never the subgroup.
    code_of_cell = np.full(np.prod(shape), len(large))
    code_of_cell[large] = np.arange(len(large))
    codes = np.full(len(known), -1)
    codes[known] = code_of_cell[cells]
    described = [
        {attribute.name: attribute.groups[code] for attribute, code in zip(attributes, cell, strict=True)}
        for cell in zip(*np.unravel_index(large, shape), strict=True)
    ]
    return _Cohorts(codes, described)


def _search(
    families: list[_Cohorts], conditions: list[_Conditions], harm: Array, rows: Array
) -> _Candidate | None:
    found = []
    for cohorts in filter(lambda family: family.described, families):
        usable = rows & (cohorts.codes >= 0)
        whole = _Candidate(0.0, cohorts, 0, np.ones(len(rows), dtype=bool), ())
        z = _z_scores(*_tables(cohorts, cohorts.codes[usable], harm[usable], 1))[:, 0]
        found.append(_Candidate(float(z.max()), cohorts, int(z.argmax()), whole.meets, ()))
        beam = sorted(_narrowed(whole, conditions, harm, usable), key=lambda one: -one.merit)[:_BEAM]
        found += beam
        for parent in beam:
            found += sorted(_narrowed(parent, conditions, harm, usable), key=lambda one: -one.merit)[:1]
    return max((one for one in found if one.merit > 0), key=lambda one: one.merit, default=None)


def _narrowed(
    parent: _Candidate, conditions: list[_Conditions], harm: Array, usable: Array
) -> Iterator[_Candidate]:
    """Yield, for each feature, the best cohort and condition to add to those of `parent`."""
    rows = np.flatnonzero(usable & parent.meets)
    cohorts, codes, harm = parent.cohorts, parent.cohorts.codes[rows], harm[rows]
    cost = _COST_OF_CONDITION * (len(parent.conditions) + 1)
    for on_feature in conditions:
        width = len(on_feature.accepts)
        tables = _tables(cohorts, codes * width + on_feature.bins[rows], harm, width)
        z = _z_scores(*(table @ on_feature.accepts for table in tables))
        cohort, condition = map(int, np.unravel_index(np.argmax(z), z.shape))
        meets = parent.meets & (on_feature.accepts[on_feature.bins, condition] > 0)
        described = (*parent.conditions, on_feature.described[condition])
        yield _Candidate(float(z[cohort, condition]) - cost, cohorts, cohort, meets, described)


def _tables(cohorts: _Cohorts, cells: Array, harm: Array, width: int) -> list[Array]:
    """Return the rows, total harm and total squared harm, by cohort and bin."""
    size = (len(cohorts.described) + 1) * width
    return [np.bincount(cells, weights, size).reshape(-1, width) for weights in (None, harm, harm**2)]


def _z_scores(rows: Array, totals: Array, squares: Array) -> Array:
    """Test each cohort but the last against all the others, in each column. Too small a side gives 0."""
    all_rows, all_totals = rows.sum(axis=0), totals.sum(axis=0)
    peers = all_rows - rows
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_square = squares.sum(axis=0) / all_rows
        variance = mean_square - (all_totals / all_rows) ** 2
        z = (totals / rows - (all_totals - totals) / peers) / np.sqrt(variance * (1 / rows + 1 / peers))
    testable = (np.minimum(rows, peers) >= MIN_GROUP_ROWS) & (variance > 1e-12 * mean_square)
    return np.where(testable, z, 0)[:-1]


def _confirm(candidate: _Candidate, harm: Array, rows: Array, measure: HarmMeasure) -> Subgroup | None:
    codes = candidate.cohorts.codes
    alike = rows & candidate.meets & (codes >= 0)
    inside, peers = harm[alike & (codes == candidate.cohort)], harm[alike & (codes != candidate.cohort)]
    if min(len(inside), len(peers)) < MIN_GROUP_ROWS // 2 or np.ptp(harm[alike]) == 0:
        return None
    excess = inside.mean() - peers.mean()
    p_value = float(ndtr(-excess / (harm[alike].std() * np.sqrt(1 / len(inside) + 1 / len(peers)))))
    if p_value >= SIGNIFICANCE or excess < LEAST_EFFECT * harm[rows].std():
        return None
    subgroup: SubgroupFigures = {
        "groups": candidate.cohorts.described[candidate.cohort],
        "conditions": list(candidate.conditions),
        "measure": measure,
        "rows": len(inside),
        "value": float(inside.mean()),
        "peer_rows": len(peers),
        "peer_value": float(peers.mean()),
        "p_value": p_value,
    }
    return {**subgroup, "summary": statement("worst_subgroup", **subgroup)}
