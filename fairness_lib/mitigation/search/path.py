"""The path from the baseline through one method's model, along which the test rows are tested in sequence.

Only development rows shape its candidates, and the one at which that test stops.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.search.alternatives import (
    StoredCandidate,
    stored_candidates,
    with_stopping_point,
)
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.decider import Decider
from fairness_lib.models.path import Path, before_recalibration
from fairness_lib.models.scorer import Blend, logit
from fairness_lib.models.scorers.recalibrated import Recalibrated
from fairness_lib.models.training.calibration import cutoffs_at
from fairness_lib.models.training.recalibration import fit_curve
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.records.audit import WalkRecord
from fairness_lib.records.output import Files, Output
from fairness_lib.records.search import Attempt, CandidateRecord, Choice
from fairness_lib.statements import statement

# Candidates from the baseline to the method's model. The path goes on to twice that distance.
STEPS = 24
FURTHEST = 2.0
# Candidates are spaced on a grid that is this many times finer, by so many rows.
FINER, SPACING_ROWS = 6, 5000


@dataclass(frozen=True)
class MeasuredPath:
    """The baseline's and a method's margins and cut-offs, on the development rows that measured both."""

    method: str
    forecast: Forecast
    margins: tuple[Array, Array]
    edges: tuple[float, Array]
    furthest: float
    # The retrained model's share in the method's own, where that is a blend of it with the baseline.
    blend: float | None

    @classmethod
    def of(cls, problem: Problem, attempt: Output[Attempt]) -> "MeasuredPath":
        own, model = stored_candidates(attempt)[0], Decider.load(attempt.files)
        rows, raw = np.flatnonzero(~np.isnan(own.edges)), before_recalibration(model)
        margins, edges = own.margins[rows], own.edges[rows]
        if raw is not model:
            assert isinstance(model.scorer, Recalibrated)
            margins, edges = model.scorer.curve.inverse(margins), model.scorer.curve.inverse(edges)
        forecast, furthest = Forecast(problem, rows), FURTHEST
        # A second method's blend is with the first one's model, and not with the baseline.
        blend = (
            raw.scorer.shares[1] if isinstance(raw.scorer, Blend) and "combines" not in own.record else None
        )
        if problem.sample.monotone and not np.array_equal(forecast.baseline_margins, margins):
            # Further on, the baseline would count negatively.
            furthest = min(FURTHEST, 1 / (blend or 1))
        fitted = problem.fitted_cutoffs
        start = float(logit(np.array(fitted.common))) if fitted else problem.baseline_cutoff
        ends = (forecast.baseline_margins, margins), (start, edges)
        return cls(own.record["method"], forecast, *ends, furthest, blend)

    @property
    def rescores(self) -> bool:
        return not np.array_equal(*self.margins)

    @cached_property
    def distances(self) -> Array:
        """How far along each candidate is. Candidate `STEPS`, at 1, is the method's own model."""
        beyond = int((self.furthest - 1) * STEPS + 1e-9)
        return np.r_[0, self._spaced(0, 1, STEPS), self._spaced(1, self.furthest, beyond)]

    def _spaced(self, start: float, end: float, count: int) -> Array:
        """Return distances after `start` and up to `end`, between which about equally many decisions change.

        Where one model's margins are far narrower than the other's, most change within a short stretch.
        """
        if not count:
            return np.empty(0)
        grid = np.linspace(start, end, FINER * count + 1)
        changes = np.ones(len(grid) - 1)
        if self.forecast.sample.kind is DecisionKind.YES_OR_NO:
            some = slice(None, None, len(self.margins[0]) // SPACING_ROWS + 1)
            first, last = self._leads(0)[some], self._leads(1)[some]
            leads = first + grid[:, None] * (last - first)
            if self.forecast.problem.objective.cutoff is None:
                rates = np.clip(np.mean(first >= 0) + grid * (np.mean(last >= 0) - np.mean(first >= 0)), 0, 1)
                leads -= [[np.quantile(own, 1 - rate)] for own, rate in zip(leads, rates, strict=True)]
            changed = np.diff(leads >= 0, axis=0).sum(1)
            changes = changed + (changed.mean() or 1) / 5
        travelled = np.r_[0, changes.cumsum()] / changes.sum()
        return np.r_[np.interp(np.arange(1, count) / count, travelled, grid).round(4), end]

    def margins_at(self, distance: float) -> Array:
        return self.margins[0] + distance * (self.margins[1] - self.margins[0])

    def edges_at(self, distance: float) -> Array:
        return self.edges[0] + distance * (self.edges[1] - self.edges[0])

    @cached_property
    def offsets(self) -> Array:
        """What each candidate adds to its cut-offs, so that the selection rate moves evenly."""
        problem, weights = self.forecast.problem, self.forecast.sample.weights
        if problem.objective.cutoff is not None or problem.sample.kind is not DecisionKind.YES_OR_NO:
            return np.zeros(len(self.distances))
        first, last = (np.average(self._leads(end) >= 0, weights=weights) for end in (0, 1))
        rates = np.clip(first + self.distances * (last - first), 0, 1)
        if problem.objective.selection_rate is not None:
            rates[:] = problem.objective.selection_rate
        offsets = [
            0.0 if distance in (0, 1) else cutoffs_at(self._leads(distance), weights, rate[None]).item()
            for distance, rate in zip(self.distances, rates, strict=True)
        ]
        return np.array(offsets)

    @cached_property
    def outcomes(self) -> list[Array]:
        """Each candidate's decisions or predictions."""
        return [
            self.forecast.problem.outcomes(self.margins_at(distance), self.edges_at(distance) + offset)
            for distance, offset in zip(self.distances, self.offsets, strict=True)
        ]

    @cached_property
    def objectives(self) -> Array:
        """Each candidate's objective, smoothed along the path. It is comparable between paths."""
        found = [self.forecast.offset + self.forecast.gains(each).mean() for each in self.outcomes]
        steps = np.arange(len(found))
        return np.polynomial.Polynomial.fit(steps, found, 3)(steps)

    def _leads(self, distance: float) -> Array:
        return self.margins_at(distance) - self.edges_at(distance)


def finish(
    problem: Problem, choice: Output[Choice], baseline: Files, path: Path, tested: WalkRecord
) -> Output[Choice]:
    """Return the choice with the candidate at which the test stopped as its model, and as an alternative."""
    record: Choice = {**choice.record, "walk": tested}
    del record["path"]
    if (distance := tested["correction"]) == 1:
        return Output(record, files=choice.files)
    step = path.record["corrections"].index(distance)
    winner = next(each for each in record["candidates"] if each["chosen"])
    attempt: Attempt = {"candidates": [winner], "frontier": []}
    measured = MeasuredPath.of(problem, Output(attempt, choice.tables, choice.files))
    margins, edges = np.full((2, len(problem.sample)), np.nan)
    margins[measured.forecast.positions] = measured.margins_at(distance)
    edges[measured.forecast.positions] = measured.edges_at(distance) + path.record["offsets"][step]
    shared = Forecast(problem, np.flatnonzero(choice.tables["shared"]["shared"]))
    stopped = StoredCandidate(winner, margins, edges)
    record["alternatives"] = with_stopping_point(shared, record["alternatives"], stopped, distance)
    if not distance:
        return Output(_for_the_baseline(record), files=baseline)
    model = path.model(step)
    if model.cutoffs and measured.rescores and not problem.reads_scores and not model.cutoffs.guessers:
        curve = fit_curve(margins, problem.sample)
        model = replace(model, scorer=Recalibrated(model.scorer, curve), cutoffs=model.cutoffs.mapped(curve))
    return Output(record, files=model.to_files())


def _for_the_baseline(choice: Choice) -> Choice:
    """Return the choice with the baseline chosen in place of the method."""
    why = statement("sequence_ended_at_baseline")
    candidates: list[CandidateRecord] = [
        {**each, "chosen": each["method"] == "baseline", "reason": why}
        if each["chosen"] or each["method"] == "baseline"
        else each
        for each in choice["candidates"]
    ]
    return {**choice, "chosen": "baseline", "reason": why, "candidates": candidates}
