"""One way of deciding that the search has measured, and its entry in the record of alternatives."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.mitigation.search.forecast import Forecast, Outlook
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.decider import Decider, make_up_rows
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.calibration import fit_curve, recalibrated
from fairness_lib.models.training.sample import Validated
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.records.audit import AuditRecord
from fairness_lib.records.search import CandidateRecord, FrontierPoint, MethodSettings
from fairness_lib.statements import Statement, statement

FRONTIER_POINTS = 12


@dataclass(frozen=True)
class Candidate:
    """A model with its cut-offs, and the forecast of how it will do.

    `edges` holds the cut-off of each measured row, in log-odds. `others` are the settings passed over.
    """

    method: str
    forecast: Forecast
    trial: Validated
    cutoffs: Cutoffs
    edges: Array | float
    outlook: Outlook
    others: Outlook | None = None
    strength: float | None = None
    settings: MethodSettings = field(default_factory=dict)
    # The retrained model's share, where it is blended with the base model.
    blend: float | None = None
    # Why it can never be chosen, if so.
    barred: Statement | None = None
    # Whether it is only a step in a search over strengths, which the record of alternatives leaves out.
    probe: bool = False

    @classmethod
    def at_cutoff(cls, method: str, forecast: Forecast, trial: Validated, edge: float) -> "Candidate":
        """Return a model with one cut-off for everyone, in log-odds."""
        outlook = forecast.of(trial.margins[forecast.positions], edge)
        return cls(method, forecast, trial, Cutoffs(as_score(edge)), edge, outlook)

    @classmethod
    def baseline(cls, problem: Problem) -> "Candidate":
        """Return the unmitigated model, at the cut-off that is best for the objective."""
        forecast = Forecast(problem, problem.baseline.measured)
        found = cls.at_cutoff("baseline", forecast, problem.baseline, problem.baseline_cutoff)
        cutoffs = problem.fitted_cutoffs or Cutoffs(problem.objective.cutoff or found.cutoffs.common)
        return replace(found, cutoffs=cutoffs).vetted()

    def vetted(self) -> "Candidate":
        """Return the candidate, barred if it breaks a constraint or a rule that the baseline meets."""
        forecast, problem = self.forecast, self.forecast.problem
        why = None
        if problem.base_is_barred and self.trial.margins is problem.base.margins:
            why = statement("candidate_not_monotone", features=problem.not_monotone)
        elif (broken := forecast.broken(self.outlook)).any():
            why = statement("breaks_met_rule", rule=broken.argmax() + 1)
        elif not forecast.keeps_auc(self.margins):
            why = statement("loses_auc", limit=problem.policy.gate.max_auc_loss)
        return replace(self, barred=self.barred or why)

    def recalibrated(self) -> "Candidate":
        """Return the candidate with scores that are true chances again, and with the same decisions.

        The curve is fitted on margins from models that did not train on their rows.
        """
        problem = self.forecast.problem
        untouched = self.trial.margins is problem.base.margins
        if untouched or problem.reads_scores or problem.sample.kind is not DecisionKind.YES_OR_NO:
            return self
        curve = fit_curve(self.trial.margins, problem.sample)
        edge = float(curve(np.array(self.edges)))
        trial = recalibrated(self.trial, curve)
        return replace(self, trial=trial, cutoffs=Cutoffs(as_score(edge)), edges=edge)

    @cached_property
    def merit(self) -> float:
        """The score that ranks candidates.

        One standard error of the objective is subtracted, so one measured on few rows cannot win by luck.
        """
        outcomes = self.forecast.problem.outcomes(self.margins, self.edges)
        return float(self.forecast.merit(self.outlook, error=self.forecast.standard_error(outcomes)))

    @property
    def margins(self) -> Array:
        return self.trial.margins[self.forecast.positions]

    def audit(self) -> AuditRecord:
        """Audit the candidate on the development rows that measured it."""
        return self.forecast.audit(self.margins, self.edges)

    def decider(self) -> Decider:
        """Return the model as it would be published. This may refit it on all development rows."""
        problem = self.forecast.problem
        sample = problem.sample
        cutoffs = sample.kind.pick(yes_or_no=self.cutoffs, numeric=None)
        made_up = make_up_rows(sample.matrix)
        scorer, better = self.trial.build(), problem.policy.data.better
        return Decider(sample.schema, scorer, cutoffs, problem.grouping, made_up, better)

    def record(self) -> CandidateRecord:
        audit, outlook = self.audit(), self.outlook
        return {
            "method": self.method,
            "strength": self.strength,
            "settings": self.settings if self.blend is None else {"blend": self.blend, **self.settings},
            "objective": finite_or_none(float(outlook.objective)),
            "accuracy": audit["accuracy"],
            "selection_rate": audit["selection_rate"],
            "gaps": [rule["observed"] for rule in audit["rules"]],
            "verdict": audit["verdict"],
            "rows": audit["rows"],
            "chance": 0.0 if self.forecast.blocked else float(np.exp(outlook.passing)),
            "merit": finite_or_none(self.merit),
            "publishable": self.barred is None,
            "chosen": False,
            "reason": self.barred,
        }

    def frontier(self) -> list[FrontierPoint]:
        """Return the trade-off: the settings that no other beats in both objective and first rule."""
        points = Outlook.stack([self.outlook]) if self.others is None else self.others
        useful = ~self.forecast.collapsed(points) & (points.objective > self.forecast.constant)
        gaps, objectives = points.gaps[useful][:, 0], points.objective[useful]
        order = np.lexsort((-objectives, gaps))
        best = order[objectives[order] >= np.maximum.accumulate(objectives[order])]
        if not len(best):
            return []
        spaced = np.searchsorted(gaps[best], np.linspace(gaps[best[0]], gaps[best[-1]], FRONTIER_POINTS))
        as_ratio = self.forecast.rules[0].min_ratio is not None
        return [
            {
                "method": self.method,
                "strength": self.strength,
                "objective": float(objectives[point]),
                "gap": float(1 - gaps[point] if as_ratio else gaps[point]),
                "publishable": self.barred is None,
            }
            for point in best[np.unique(spaced.clip(max=len(best) - 1))]
        ]


def as_score(edge: float) -> float:
    """Return a cut-off in log-odds as one on the scale of scores."""
    return float(expit(np.array(edge)))
