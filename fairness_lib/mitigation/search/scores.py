"""Gives a mitigated model honest scores again, and changes none of its decisions.

Mitigation bends scores everywhere, though only their side of the cut-off matters to a rule on rates.
"""

from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.scores import auc
from fairness_lib.mitigation.search.candidate import Measured
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.decider import Cutoffs, Decider
from fairness_lib.models.scorer import Banded, Blend, Recalibrated, expit, in_bands
from fairness_lib.models.training.calibration import cutoffs_at, drops_of, fit_curve

# The baseline's order is kept only for this much AUC, since the model is then harder to describe.
WORTH_BANDS = 0.002


def published(problem: Problem, candidate: Measured, model: Decider) -> Decider:
    """Return a candidate's model in the baseline's order where that ranks better, or else recalibrated."""
    untouched = np.array_equal(candidate.margins, problem.baseline.margins, equal_nan=True)
    if untouched or problem.reads_scores or not (cutoffs := model.cutoffs):
        return model
    if (bands := _bands(problem, candidate)) is None:
        curve = fit_curve(candidate.margins, problem.sample)
        return replace(model, scorer=Recalibrated(model.scorer, curve), cutoffs=cutoffs.mapped(curve))
    assert isinstance(model.scorer, Blend)
    scorer = Banded(model.scorer, np.array([each.common for each in (*cutoffs.lower, cutoffs)]), bands[0])
    *lower, best = map(Cutoffs, expit(bands[0]).tolist())
    return replace(model, scorer=scorer, cutoffs=replace(best, lower=tuple(lower)))


def ranking(problem: Problem, candidate: Measured) -> Array:
    """Return margins that put the development rows in the order that the published model would."""
    return candidate.margins if (bands := _bands(problem, candidate)) is None else bands[1]


def _bands(problem: Problem, candidate: Measured) -> tuple[Array, Array] | None:
    """Return the baseline's cut-offs that select as many as a blend, and its margins held to those bands."""
    policy, rows = problem.policy, candidate.rows
    scored = policy.kind.regression or problem.reads_scores or any(r.info.needs_scores for r in policy.rule)
    if scored or not candidate.blend:
        return None
    sample, baseline = problem.sample.take(rows), problem.baseline.margins[rows]
    leads = (candidate.margins - candidate.edges)[rows]
    clears = leads >= -np.r_[drops_of(leads, sample, problem.objective), 0][:, None]
    cuts = cutoffs_at(baseline, sample, np.average(sample.unless_refused(clears), 1, sample.weights))
    cuts = cuts.clip(-10, 10) + 0.001 * np.arange(len(cuts))
    margins = candidate.margins.copy()
    margins[rows] = in_bands(baseline, clears.sum(0), cuts)
    own, banded = (auc(each[rows], sample.labels, sample.weights) for each in (candidate.margins, margins))
    return (cuts, margins) if banded > own + WORTH_BANDS else None
