"""The record of alternatives: every model that the search finished, measured on one basis."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.errors import listing
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.calibration import cutoffs_at
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.methods import METHODS, REFERENCE
from fairness_lib.policy.rule import Rule
from fairness_lib.records.output import Output
from fairness_lib.records.search import Alternative, Alternatives, Attempt, CandidateRecord

# Objectives closer than this look the same in the report.
VISIBLE = 5e-4


@dataclass(frozen=True)
class Entry:
    """A candidate's record, with its margins and cut-offs on the development rows that measured it."""

    record: CandidateRecord
    margins: Array | None
    edges: Array | None


def measurements(candidates: list[Candidate]) -> pd.DataFrame:
    """Return the table from which `entries_of` reads these candidates' margins and cut-offs."""
    columns: dict[str, Array] = {}
    for number, candidate in enumerate(candidates):
        if not candidate.probe:
            edges = np.full(len(candidate.trial.margins), np.nan)
            edges[candidate.forecast.positions] = candidate.edges
            columns |= {f"margin {number}": candidate.trial.margins, f"edge {number}": edges}
    return pd.DataFrame(columns, copy=False)


def entries_of(output: Output[Attempt]) -> list[Entry]:
    """Return the finished candidates of one method, or its one record if it gave no model."""
    if (table := output.tables.get("margins")) is None:
        return [Entry(output.record["candidates"][0], None, None)]
    return [
        Entry(record, table[f"margin {number}"].to_numpy(), table[f"edge {number}"].to_numpy())
        for number, record in enumerate(output.record["candidates"])
        if f"margin {number}" in table
    ]


def shared_rows(entries: list[Entry]) -> Array:
    """Return a mask of the development rows that measured every entry."""
    return np.all([~np.isnan(each.edges) for each in entries if each.edges is not None], axis=0)


def with_eased(
    problem: Problem, record: Alternatives, shared: Array, entry: Entry, correction: float
) -> Alternatives:
    """Return the record with the candidate at which a walk stopped as the chosen one."""
    models: list[Alternative] = [
        {**each, "chosen": False, "reason": "The walk along its path stopped elsewhere."}
        if each["chosen"]
        else each
        for each in record["models"]
    ]
    if correction:
        settings = entry.record["settings"]
        share = correction * (blend if isinstance(blend := settings.get("blend"), float) else 1)
        # A blend with the baseline reads every feature again.
        eased = replace(
            entry, record={**entry.record, "settings": {**settings, "blend": share, "dropped": []}}
        )
        best = _measured(Forecast(problem, shared), eased, record["selection_rate"])
    else:
        best = models.pop([each["method"] for each in models].index("baseline"))
    best = {**best, "chosen": True, "reason": "The walk over the test rows stopped here."}

    def judged(model: Alternative) -> Alternative:
        why = _plainly_worse(problem, model, best) if model["publishable"] else None
        return {**model, "reason": why or model["reason"]}

    return {**record, "models": [*map(judged, models), best]}


def compare_all(problem: Problem, entries: list[Entry], winner: CandidateRecord, why: str) -> Alternatives:
    """Measure every entry on the rows that measured them all, at one selection rate.

    That rate is the policy's, or else the winner's own. `why` is the reason for choosing the winner.
    """
    shared = np.flatnonzero(shared_rows(entries))
    forecast, chosen = Forecast(problem, shared), next(each for each in entries if each.record is winner)
    assert chosen.margins is not None
    assert chosen.edges is not None
    rate = problem.objective.selection_rate
    if rate is None and problem.sample.kind is DecisionKind.YES_OR_NO:
        rate = float(np.average((chosen.margins >= chosen.edges)[shared], weights=forecast.sample.weights))
    best: Alternative = {**_measured(forecast, chosen, rate), "chosen": True, "reason": why}

    def judged(entry: Entry) -> Alternative:
        own = _measured(forecast, entry, rate)
        return {
            **own,
            "reason": entry.record["reason"] or _why_lost(problem, entry.record, own, winner, best),
        }

    models = [best if entry is chosen else judged(entry) for entry in entries]
    return {"rows": len(shared), "selection_rate": rate, "models": models}


def _measured(forecast: Forecast, entry: Entry, rate: float | None) -> Alternative:
    record, sample = entry.record, forecast.sample
    dropped = record["settings"].get("dropped")
    found = Alternative(
        method=record["method"], changed=_changed(forecast.problem, record),
        dropped=list(dropped) if isinstance(dropped, list) else [],
        objective=None, auc=None, selection_rate=None, unfavourable_among_selected=None, gaps=[],
        publishable=record["publishable"], chosen=False, reason="",
    )  # fmt: skip
    if entry.margins is None or entry.edges is None:
        return found
    margins, edges = entry.margins[forecast.positions], entry.edges[forecast.positions]
    if rate is not None:
        edges = edges + cutoffs_at(margins - edges, sample.weights, np.array([rate]))
    audit = forecast.audit(margins, edges)
    outcomes = forecast.problem.outcomes(margins, edges)
    gains = forecast.problem.objective.gains(outcomes, sample.labels, sample.weights)
    return {
        **found,
        "objective": finite_or_none(float(gains.mean())),
        "auc": audit.get("auc"),
        "selection_rate": audit["selection_rate"],
        "unfavourable_among_selected": audit.get("unfavourable_among_selected"),
        "gaps": [rule["observed"] for rule in audit["rules"]],
    }


def _changed(problem: Problem, record: CandidateRecord) -> str:
    """Say how a candidate differs from the baseline."""
    method, settings = record["method"], record["settings"]
    if method == "baseline":
        return "Nothing: it is the fitted model." if problem.policy.model.fitted else "Nothing."
    if method == REFERENCE or "solver" in settings:
        steps = [METHODS[name].change for name in method.split("+")[:-1]]
        steps.append("a cut-off for each group")
    else:
        steps = [METHODS[name].change for name in method.split("+")]
    parts = ["; then ".join(steps).capitalize()]
    if isinstance(dropped := settings.get("dropped"), list) and dropped:
        parts.append(f" without {listing(dropped)}")
    if "depth" in settings:
        parts.append(f" with trees of depth {settings['depth']}")
    if "seed" in settings:
        parts.append(f" on a random part of the rows, with seed {settings['seed']}")
    if record["strength"] is not None:
        parts.append(f", at strength {record['strength']:.3g}")
    if isinstance(share := settings.get("blend"), float) and share != 1:
        parts.append(f", and applied at {share:.0%}")
    return f"{''.join(parts)}."


def _why_lost(
    problem: Problem, record: CandidateRecord, own: Alternative, winner: CandidateRecord, best: Alternative
) -> str:
    """Give the reason that the shared rows show, or else the one that the search had."""
    if why := _plainly_worse(problem, own, best):
        return why
    rules = list(enumerate(zip(problem.policy.rule, own["gaps"], best["gaps"], strict=True), 1))
    wider = [number for number, (rule, gap, other) in rules if _worse(rule, gap, other)]
    chance, best_chance = record["chance"] or 0, winner["chance"] or 0
    if wider and chance < best_chance - 0.01:
        nearer = _rules(wider, len(rules))
        return (
            f"Nearer the limit of {nearer}, so less likely to pass: {chance:.0%} against {best_chance:.0%}."
        )
    if winner["method"] == "baseline":
        fairer = any(_worse(rule, other, gap) for _, (rule, gap, other) in rules)
        if fairer and not wider:
            return "The baseline is kept while it is likely to pass. This one is as good here, and fairer."
        return "No better than the baseline by a useful margin."
    if record["rows"] != winner["rows"] or record["rows"] != len(problem.sample):
        return "It may look as good on these rows, but the search's own measurement gave it less assurance."
    return "It may look as good on these rows, but did less well on all the development rows."


def _plainly_worse(problem: Problem, own: Alternative, best: Alternative) -> str | None:
    """Say so if a model is further beyond a limit than the chosen one, or has a lower objective."""
    rules = list(enumerate(zip(problem.policy.rule, own["gaps"], best["gaps"], strict=True), 1))
    beyond = [
        n for n, (rule, gap, other) in rules if _worse(rule, gap, other) and _worse(rule, gap, rule.limit)
    ]
    if beyond:
        return f"Beyond the limit of {_rules(beyond, len(rules))}."
    if (own["objective"] or 0) >= (best["objective"] or 0) - VISIBLE:
        return None
    name = problem.objective.name.replace("_", " ").replace("r2", "R²")
    return "A higher cost." if problem.objective.costs else f"Lower {name}."


def _worse(rule: Rule, figure: float | None, other: float | None) -> bool:
    if figure is None or other is None:
        return False
    return figure > other if rule.min_ratio is None else figure < other


def _rules(numbers: list[int], total: int) -> str:
    if total == 1:
        return "the rule"
    return f"rule{'s' * (len(numbers) > 1)} {' and '.join(map(str, numbers))}"
