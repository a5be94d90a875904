"""The candidates that the search measures, and the record of alternatives that compares them on one basis."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.mitigation.search.forecast import Forecast, Outlook
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.decider import Cutoffs, Decider, make_up_rows
from fairness_lib.models.scorer import expit
from fairness_lib.models.training.calibration import cutoffs_at, fit_curve, recalibrated
from fairness_lib.models.training.sample import Validated
from fairness_lib.policy.methods import REFERENCE
from fairness_lib.policy.rule import Rule
from fairness_lib.records.audit import AuditRecord
from fairness_lib.records.output import Output
from fairness_lib.records.search import (
    Alternative,
    Alternatives,
    Attempt,
    CandidateRecord,
    FrontierPoint,
    MethodSettings,
)
from fairness_lib.statements import Statement, statement

FRONTIER_POINTS = 12

# Objectives closer than this look the same in the report.
VISIBLE = 5e-4
# A gap or a ratio for each rule.
Figures = Sequence[float | None]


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
        if untouched or problem.reads_scores or problem.sample.kind.regression:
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
        outcomes = self.forecast.sample.outcomes(self.margins, self.edges)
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
        if cutoffs and not cutoffs.lower:
            cutoffs = cutoffs.with_lower(self.forecast.drops(self.margins - self.edges).tolist())
        made_up, better = make_up_rows(sample.matrix), problem.policy.data.better
        model = Decider(sample.schema, self.trial.build(), cutoffs, problem.grouping, made_up, better)
        return model.under(problem.policy.model)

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


@dataclass(frozen=True)
class StoredCandidate:
    """A candidate's record, with its margins and cut-offs on the development rows.

    They are NaN for a row that did not measure it, and empty where the method gave no model.
    """

    record: CandidateRecord
    margins: Array
    edges: Array


def measurements(candidates: list[Candidate]) -> pd.DataFrame:
    """Return the table from which `stored_candidates` reads these candidates' margins and cut-offs."""
    columns: dict[str, Array] = {}
    for number, candidate in enumerate(candidates):
        if not candidate.probe:
            edges = np.full(len(candidate.trial.margins), np.nan)
            edges[candidate.forecast.positions] = candidate.edges
            columns |= {f"margin {number}": candidate.trial.margins, f"edge {number}": edges}
    return pd.DataFrame(columns, copy=False)


def stored_candidates(output: Output[Attempt]) -> list[StoredCandidate]:
    """Return the finished candidates of one method, or its one record if it gave no model."""
    if (table := output.tables.get("margins")) is None:
        return [StoredCandidate(output.record["candidates"][0], np.empty(0), np.empty(0))]
    return [
        StoredCandidate(record, table[f"margin {number}"].to_numpy(), table[f"edge {number}"].to_numpy())
        for number, record in enumerate(output.record["candidates"])
        if f"margin {number}" in table
    ]


def shared_rows(stored: list[StoredCandidate]) -> Array:
    """Return a mask of the development rows that measured every candidate."""
    return np.all([~np.isnan(each.edges) for each in stored if len(each.edges)], axis=0)


def compare_all(
    problem: Problem, stored: list[StoredCandidate], winner: CandidateRecord, why: Statement
) -> Alternatives:
    """Measure every candidate on the rows that measured them all, at one selection rate.

    That rate is the policy's, or else the winner's own. `why` is the reason for choosing the winner.
    """
    shared = np.flatnonzero(shared_rows(stored))
    forecast, chosen = Forecast(problem, shared), next(each for each in stored if each.record is winner)
    rate = problem.objective.selection_rate
    if rate is None and not problem.sample.kind.regression:
        selected = forecast.sample.outcomes(chosen.margins[shared], chosen.edges[shared])
        rate = float(np.average(selected, weights=forecast.sample.weights))
    best: Alternative = {**_measured(forecast, chosen, rate), "chosen": True, "reason": why}

    def judged(each: StoredCandidate) -> Alternative:
        own = _measured(forecast, each, rate)
        return {**own, "reason": each.record["reason"] or _why_lost(problem, each.record, own, winner, best)}

    models = [best if each is chosen else judged(each) for each in stored]
    return {"rows": len(shared), "selection_rate": rate, "models": models}


def with_stopping_point(
    forecast: Forecast, record: Alternatives, stopped: StoredCandidate, distance: float
) -> Alternatives:
    """Return the record with the candidate at which the fixed-sequence test stopped as the chosen one.

    `stopped` has the record of the method's own model, and lies at this `distance` along its path.
    """
    models: list[Alternative] = [
        {**each, "chosen": False, "reason": statement("sequence_stopped_elsewhere")}
        if each["chosen"]
        else each
        for each in record["models"]
    ]
    if distance:
        settings = stopped.record["settings"]
        share = distance * (blend if isinstance(blend := settings.get("blend"), float) else 1)
        # A blend with the baseline reads every feature again.
        own: CandidateRecord = {**stopped.record, "settings": {**settings, "blend": share, "dropped": []}}
        best = _measured(forecast, replace(stopped, record=own), record["selection_rate"])
    else:
        best = models.pop([each["method"] for each in models].index("baseline"))
    best = {**best, "chosen": True, "reason": statement("sequence_stopped_here")}

    def judged(model: Alternative) -> Alternative:
        why = _plainly_worse(forecast.problem, model, best) if model["publishable"] else None
        return {**model, "reason": why or model["reason"]}

    return {**record, "models": [*map(judged, models), best]}


def _measured(forecast: Forecast, candidate: StoredCandidate, rate: float | None) -> Alternative:
    record = candidate.record
    dropped = record["settings"].get("dropped")
    found: Alternative = {
        "method": record["method"],
        "changed": _changed(forecast.problem, record),
        "dropped": list(dropped) if isinstance(dropped, list) else [],
        "objective": None,
        "auc": None,
        "selection_rate": None,
        "unfavourable_among_selected": None,
        "gaps": [],
        "publishable": record["publishable"],
        "chosen": False,
        "reason": "",
    }
    if not len(candidate.margins):
        return found
    margins, edges = candidate.margins[forecast.positions], candidate.edges[forecast.positions]
    if rate is not None:
        edges = edges + cutoffs_at(margins - edges, forecast.sample, [rate])
    audit, outcomes = forecast.audit(margins, edges), forecast.sample.outcomes(margins, edges)
    return {
        **found,
        "objective": finite_or_none(float(forecast.gains(outcomes).mean())),
        "auc": audit.get("auc"),
        "selection_rate": audit["selection_rate"],
        "unfavourable_among_selected": audit.get("unfavourable_among_selected"),
        "gaps": [rule["observed"] for rule in audit["rules"]],
    }


def _changed(problem: Problem, record: CandidateRecord) -> Statement:
    """Say how a candidate differs from the baseline."""
    method, settings = record["method"], record["settings"]
    if method == "baseline":
        return statement("unchanged_fitted" if problem.policy.model.made_elsewhere else "unchanged")
    return statement(
        "changed",
        methods=record.get("combines", [method]),
        cutoffs_by_group=method == REFERENCE or "solver" in settings,
        strength=record["strength"],
        **{key: settings.get(key) for key in ("dropped", "depth", "seed", "blend")},
    )


def _why_lost(
    problem: Problem, record: CandidateRecord, own: Alternative, winner: CandidateRecord, best: Alternative
) -> Statement:
    """Give the reason that the shared rows show, or else the one that the search had."""
    if why := _plainly_worse(problem, own, best):
        return why
    rules = problem.policy.rule
    wider = _worse_under(rules, own["gaps"], best["gaps"])
    fairer = _worse_under(rules, best["gaps"], own["gaps"])
    chance, best_chance = record["chance"] or 0, winner["chance"] or 0
    if wider and chance < best_chance - 0.01:
        return statement("nearer_limit", rules=wider, of=len(rules), chance=chance, best=best_chance)
    if winner["method"] == "baseline":
        return statement("fairer_than_baseline" if fairer and not wider else "no_better_than_baseline")
    on_all_rows = record["rows"] == winner["rows"] == len(problem.sample)
    return statement("worse_on_all_rows" if on_all_rows else "less_assured")


def _plainly_worse(problem: Problem, own: Alternative, best: Alternative) -> Statement | None:
    """Say so if a model is further beyond a limit than the chosen one, or has a lower objective."""
    rules, objective = problem.policy.rule, problem.objective
    over = _worse_under(rules, own["gaps"], [rule.limit for rule in rules])
    if beyond := [number for number in _worse_under(rules, own["gaps"], best["gaps"]) if number in over]:
        return statement("alternative_beyond_limit", rules=beyond, of=len(rules))
    if (own["objective"] or 0) >= (best["objective"] or 0) - VISIBLE:
        return None
    return statement("higher_cost") if objective.costs else statement("worse_objective", name=objective.name)


def _worse_under(rules: Sequence[Rule], figures: Figures, others: Figures) -> list[int]:
    """Return the numbers, from 1, of the rules under which a figure is worse than the other."""
    return [
        number
        for number, (rule, own, other) in enumerate(zip(rules, figures, others, strict=True), 1)
        if own is not None and other is not None and (own > other if rule.min_ratio is None else own < other)
    ]
