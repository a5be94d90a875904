"""What a favourable decision is worth at each score. Smoothed, so that cut-offs do not chase noise."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.objective import Objective
from fairness_lib.models.scorer import logit
from fairness_lib.models.training.sample import Sample

# Scores closer than this, in log-odds, count as tied.
TIE = 1e-7
# A cut-off lies this far beyond the last score where it takes everyone or nobody.
BEYOND = 0.01


def advantages(margins: Array, sample: Sample, objective: Objective, *, by_group: bool = False) -> Array:
    """Each row's expected gain from a favourable decision over an unfavourable one."""
    from sklearn.linear_model import LogisticRegression

    rate = sample.label_rate
    chances = np.full(len(margins), rate)
    if 0 < rate < 1:
        standard = (margins - margins.mean()) / (margins.std() or 1)
        bends = np.maximum(standard[:, None] - np.quantile(standard, [0.25, 0.5, 0.75]), 0)
        # The scale of a column sets how little the L2 penalty holds it back.
        columns = [10 * standard[:, None], 0.3 * bends]
        if by_group:
            member = sample.groups[:, None] == np.arange(min(sample.group_count, 30))
            columns += [0.15 * member, 0.1 * member * standard[:, None]]
        basis = np.hstack(columns)
        known, model = sample.labelled(), LogisticRegression(solver="newton-cholesky")
        model.fit(basis[sample.has_label], known.labels, known.unequal_weights)
        chances = model.predict_proba(basis)[:, 1]
    tn, fp, fn, tp = objective.payoffs(rate)
    return sample.weights * (chances * (tp - fn) + (1 - chances) * (fp - tn))


def steps(margins: Array) -> tuple[Array, Array, Array]:
    """Return the rows by falling score, how many each possible cut-off selects, and those cut-offs."""
    order = np.argsort(-margins)
    falling = margins[order]
    ends = np.flatnonzero(falling[:-1] - falling[1:] > TIE) + 1
    cutoffs = np.r_[falling[0] + BEYOND, (falling[ends - 1] + falling[ends]) / 2, falling[-1] - BEYOND]
    return order, np.r_[0, ends, len(margins)], cutoffs


def running(values: Array, order: Array, selected: Array) -> Array:
    """Return the sum of `values` over the rows that each cut-off of `steps` selects."""
    return np.r_[0, np.cumsum(values[order])][selected]


def cutoffs_at(margins: Array, weights: Array, rates: Array) -> Array:
    """The cut-offs that come nearest to each selection rate."""
    order, selected, cutoffs = steps(margins)
    reached = running(weights, order, selected) / weights.sum()
    return cutoffs[np.rint(np.interp(rates, reached, np.arange(len(reached)))).astype(int)]


def best_cutoff(margins: Array, sample: Sample, objective: Objective) -> float:
    """Return the one cut-off, in log-odds, that best serves the objective; 0 for a numeric label."""
    return sample.kind.pick(yes_or_no=_best_cutoff, numeric=_no_cutoff)(margins, sample, objective)


def _no_cutoff(margins: Array, sample: Sample, objective: Objective) -> float:
    return 0.0


def _best_cutoff(margins: Array, sample: Sample, objective: Objective) -> float:
    if objective.cutoff is not None:
        return float(logit(np.array(objective.cutoff)))
    if objective.selection_rate is not None:
        return float(cutoffs_at(margins, sample.weights, np.array([objective.selection_rate]))[0])
    order, selected, cutoffs = steps(margins)
    return float(cutoffs[running(advantages(margins, sample, objective), order, selected).argmax()])
