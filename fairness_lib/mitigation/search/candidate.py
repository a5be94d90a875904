"""One way of deciding that the search has measured, and its entry in the record of alternatives."""

from dataclasses import dataclass, field

import numpy as np

from fairness_lib.arrays import Array, Document, finite_or_none
from fairness_lib.mitigation.search.forecast import Forecast, Outlook
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.decider import Decider, make_up_rows
from fairness_lib.training.development import Trial

FRONTIER_POINTS = 12


@dataclass(frozen=True)
class Candidate:
    """`edges` holds the cut-off of each measured row, in log-odds. `others` are the settings passed over."""

    method: str
    forecast: Forecast
    trial: Trial
    cutoffs: Cutoffs
    edges: Array | float
    outlook: Outlook
    others: Outlook | None = None
    strength: float | None = None
    settings: Document = field(default_factory=dict)
    # Why it can never be chosen, if so.
    barred: str | None = None

    @property
    def merit(self) -> float:
        """Less a standard error of the objective, or a candidate measured on few rows would win by luck."""
        forecast, problem = self.forecast, self.forecast.problem
        own, baseline = self.margins, problem.baseline.margins[forecast.positions]
        if not forecast.sample.regression:
            own, baseline = own >= self.edges, baseline >= problem.baseline_cutoff
        gains = [
            problem.objective.gains(each, forecast.sample.labels, forecast.sample.weights)
            for each in (own, baseline)
        ]
        doubt = np.std(gains[0] - gains[1]) / np.sqrt(len(own))
        return float(forecast.merit(self.outlook, doubt=doubt))

    @property
    def margins(self) -> Array:
        return self.trial.margins[self.forecast.positions]

    def audit(self) -> Document:
        return self.forecast.audit(self.margins, self.edges)

    def decider(self) -> Decider:
        problem = self.forecast.problem
        sample = problem.sample
        cutoffs = None if sample.regression else self.cutoffs
        made_up = make_up_rows(sample.matrix)
        return Decider(
            sample.schema, self.trial.build(), cutoffs, problem.grouping, made_up, problem.policy.data.better
        )

    def record(self) -> Document:
        audit, outlook = self.audit(), self.outlook
        return {
            "method": self.method,
            "strength": self.strength,
            "settings": self.settings,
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

    def frontier(self) -> list[Document]:
        """The settings that no other beats in both the objective and the first rule."""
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
