"""Repeats, drops or synthesises training rows, toward equal label rates."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._cell_weights import cell_factors
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.sample import Sample

NEIGHBOURS = 5
MOST_GROWTH = 3


@dataclass(eq=False, repr=False, kw_only=True)
class Resample(Method):
    """Train on rows that are repeated or dropped, toward equal label rates in all groups.

    Strength 1 makes the label rates equal, and more goes beyond.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    how : {"both", "over", "under", "smote"}, default "both"
        "over" only repeats rows, "under" only drops them, and "both" keeps each group's size. "smote" makes
        up new rows in place of the repeats.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Resample
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = Resample(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    how: Literal["both", "over", "under", "smote"] = "both"

    name = "resample"
    first = 1.5

    def trainer(self, problem: Problem, strength: float) -> Train:
        return lambda sample: problem.learner.fit(self.resampled(sample, strength, problem.seed))

    def resampled(self, sample: Sample, strength: float, seed: int) -> Sample:
        factors = cell_factors(sample, strength)
        # Groups that overlap cannot each be scaled, so then all rows are scaled together.
        scaled = np.zeros(len(sample), int) if sample.rule_groups else sample.groups
        for group in range(scaled.max() + 1) if self.how != "both" else ():
            if (rows := scaled == group).any():
                factors[rows] /= factors[rows].max() if self.how == "under" else factors[rows].min()
        if factors.mean() > MOST_GROWTH:
            factors *= MOST_GROWTH / factors.mean()
        # Systematic sampling: each cell gets its share to within a row.
        codes = np.column_stack([division.groups for division in sample.divisions()])
        groups = np.unique(codes, axis=0, return_inverse=True)[1] if sample.rule_groups else sample.groups
        order = np.lexsort((sample.labels, groups))
        reached = np.floor(np.random.default_rng(seed).random() + np.r_[0, np.cumsum(factors[order])])
        copies = np.diff(reached).astype(int)[np.argsort(order)]
        resampled = sample.take(origin := np.repeat(np.arange(len(sample)), copies))
        if self.how != "smote":
            return resampled
        matrix, cells = resampled.matrix.copy(), 2 * groups + sample.labels
        for cell in np.unique(cells[copies > 1]):
            repeats = np.flatnonzero((cells[origin] == cell) & np.r_[False, np.diff(origin) == 0])
            if (cells == cell).sum() > NEIGHBOURS and not all(sample.schema.levels):
                matrix[repeats] = _synthetic(sample.take(cells == cell), len(repeats), seed)
        return replace(resampled, matrix=matrix)


def _synthetic(cell: Sample, wanted: int, seed: int) -> Array:
    """Return new rows like those of one group and label, by SMOTE.

    SMOTE-NC takes no missing values, so whether a value is missing becomes a category of its own.
    """
    from imblearn.over_sampling import SMOTE, SMOTENC

    missing, numeric = np.isnan(cell.matrix), np.array(cell.schema.levels) == 0
    known = np.ma.masked_invalid(cell.matrix.astype(float))
    centre, scale = known.mean(0).filled(0) * numeric, np.where(numeric, known.std(0).filled(0), 0)
    scale[scale == 0] = 1
    gappy = np.flatnonzero(missing.any(0))
    table = np.column_stack([((known - centre) / scale).filled(0), missing[:, gappy]])
    categorical = [*np.flatnonzero(~numeric), *range(len(numeric), table.shape[1])]
    options = {"sampling_strategy": {1: len(cell) + wanted}, "k_neighbors": NEIGHBOURS, "random_state": seed}
    sampler = SMOTENC(categorical, **options) if categorical else SMOTE(**options)
    # The sampler wants a second class, and never reads its rows.
    made = sampler.fit_resample(np.vstack([table, table[:1]]), np.r_[np.ones(len(cell), int), 0])[0][-wanted:]
    rows = made[:, : len(numeric)] * scale + centre
    rows[:, gappy] = np.where(made[:, len(numeric) :] > 0, np.nan, rows[:, gappy])
    return rows
