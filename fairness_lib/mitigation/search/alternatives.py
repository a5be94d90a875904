"""The record of alternatives: every model that the search finished, measured on one basis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.calibration import cutoffs_at
from fairness_lib.policy.methods import REFERENCE
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.records.output import Output
from fairness_lib.records.search import Alternative, Alternatives, Attempt, CandidateRecord
from fairness_lib.statements import Statement, statement

# Objectives closer than this look the same in the report.
VISIBLE = 5e-4
# A gap or a ratio for each rule.
Figures = Sequence[float | None]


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
    if rate is None and problem.sample.kind is DecisionKind.YES_OR_NO:
        rate = float(np.average((chosen.margins >= chosen.edges)[shared], weights=forecast.sample.weights))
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
    found = Alternative(
        method=record["method"], changed=_changed(forecast.problem, record),
        dropped=list(dropped) if isinstance(dropped, list) else [],
        objective=None, auc=None, selection_rate=None, unfavourable_among_selected=None, gaps=[],
        publishable=record["publishable"], chosen=False, reason="",
    )  # fmt: skip
    if not len(candidate.margins):
        return found
    margins, edges = candidate.margins[forecast.positions], candidate.edges[forecast.positions]
    if rate is not None:
        edges = edges + cutoffs_at(margins - edges, forecast.sample.weights, np.array([rate]))
    audit, outcomes = forecast.audit(margins, edges), forecast.problem.outcomes(margins, edges)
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
        return statement("unchanged_fitted" if problem.policy.model.fitted else "unchanged")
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
    wider, fairer = (
        _worse_under(rules, own["gaps"], best["gaps"]),
        _worse_under(rules, best["gaps"], own["gaps"]),
    )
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
