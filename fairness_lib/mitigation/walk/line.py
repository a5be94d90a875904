"""The candidates between the baseline and one method's model, measured on development rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.mitigation.search.alternatives import entries_of
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.decider import Decider
from fairness_lib.models.path import before_recalibration, retrained_share
from fairness_lib.models.scorer import logit
from fairness_lib.models.scorers.recalibrated import Recalibrated
from fairness_lib.models.training.calibration import cutoffs_at
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.output import Output
from fairness_lib.records.search import Attempt

# Candidates from the baseline to the method's model. The line goes on to twice that correction.
STEPS = 24
FURTHEST = 2.0
# Candidates are spaced on a grid that is this many times finer, by so many rows.
FINER, SPACING_ROWS = 6, 5000


@dataclass(frozen=True)
class Line:
    """The baseline's and a method's margins and cut-offs, on the development rows that measured both."""

    method: str
    forecast: Forecast
    margins: tuple[Array, Array]
    edges: tuple[float, Array]
    furthest: float

    @classmethod
    def of(cls, problem: Problem, attempt: Output[Attempt]) -> "Line":
        entry, model = entries_of(attempt)[0], Decider.load(attempt.files)
        assert entry.margins is not None
        assert entry.edges is not None
        rows, method = np.flatnonzero(~np.isnan(entry.edges)), entry.record["method"]
        margins, edges, raw = entry.margins[rows], entry.edges[rows], before_recalibration(model)
        if raw is not model:
            assert isinstance(model.scorer, Recalibrated)
            margins, edges = model.scorer.curve.inverse(margins), model.scorer.curve.inverse(edges)
        baseline, furthest = problem.baseline.margins[rows], FURTHEST
        if problem.sample.monotone and not np.array_equal(baseline, margins):
            # Further on, the baseline would count negatively.
            furthest = min(FURTHEST, 1 / (retrained_share(raw.scorer, method) or 1))
        fitted = problem.fitted_cutoffs
        start = float(logit(np.array(fitted.common))) if fitted else problem.baseline_cutoff
        return cls(method, Forecast(problem, rows), (baseline, margins), (start, edges), furthest)

    @property
    def rescores(self) -> bool:
        return not np.array_equal(*self.margins)

    @cached_property
    def corrections(self) -> Array:
        """The candidates' places. Candidate `STEPS` is the method's own model."""
        beyond = int((self.furthest - 1) * STEPS + 1e-9)
        return np.r_[0, self._spaced(0, 1, STEPS), self._spaced(1, self.furthest, beyond)]

    def _spaced(self, start: float, end: float, count: int) -> Array:
        """Return places after `start` and up to `end`, between which about equally many decisions change.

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
                leads -= np.array(
                    [np.quantile(own, 1 - rate) for own, rate in zip(leads, rates, strict=True)]
                )[:, None]
            changed = np.diff(leads >= 0, axis=0).sum(1)
            changes = changed + (changed.mean() or 1) / 5
        travelled = np.r_[0, changes.cumsum()] / changes.sum()
        return np.r_[np.interp(np.arange(1, count) / count, travelled, grid).round(4), end]

    def margins_at(self, correction: float) -> Array:
        return self.margins[0] + correction * (self.margins[1] - self.margins[0])

    def edges_at(self, correction: float) -> Array:
        return self.edges[0] + correction * (self.edges[1] - self.edges[0])

    @cached_property
    def offsets(self) -> Array:
        """What each candidate adds to its cut-offs, so that the selection rate moves evenly."""
        problem, weights = self.forecast.problem, self.forecast.sample.weights
        if problem.objective.cutoff is not None or problem.sample.kind is not DecisionKind.YES_OR_NO:
            return np.zeros(len(self.corrections))
        first, last = (np.average(self._leads(end) >= 0, weights=weights) for end in (0, 1))
        rates = np.clip(first + self.corrections * (last - first), 0, 1)
        if problem.objective.selection_rate is not None:
            rates[:] = problem.objective.selection_rate
        return np.array(
            [
                0.0
                if correction in (0, 1)
                else cutoffs_at(self._leads(correction), weights, rate[None]).item()
                for correction, rate in zip(self.corrections, rates, strict=True)
            ]
        )

    @cached_property
    def outcomes(self) -> list[Array]:
        """Each candidate's decisions or predictions."""
        return [
            self.forecast.problem.outcomes(self.margins_at(correction), self.edges_at(correction) + offset)
            for correction, offset in zip(self.corrections, self.offsets, strict=True)
        ]

    @cached_property
    def objectives(self) -> Array:
        """Each candidate's objective, smoothed along the line. It is comparable between lines."""
        sample, gains = self.forecast.sample, self.forecast.problem.objective.gains
        found = [
            self.forecast.offset + gains(each, sample.labels, sample.weights).mean() for each in self.outcomes
        ]
        steps = np.arange(len(found))
        return np.polynomial.Polynomial.fit(steps, found, 3)(steps)

    def _leads(self, correction: float) -> Array:
        return self.margins_at(correction) - self.edges_at(correction)
