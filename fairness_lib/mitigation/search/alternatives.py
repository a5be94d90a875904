"""The record of alternatives: every finished model on the same rows, and what those figures say of each.

The choice obeys it. A model that another beats on every count is never chosen, and a reason names only the
counts on which the table shows a model to be worse.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.intervals import wilson
from fairness_lib.audit.scores import ScoredRows, auc
from fairness_lib.mitigation.search.candidate import Measured
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.search.scores import ranking
from fairness_lib.records.search import Alternative, Alternatives
from fairness_lib.statements import Statement, Text, statement


@dataclass(frozen=True)
class Basis:
    """The development rows on which all alternatives are compared, each at its own cut-offs."""

    forecast: Forecast

    @classmethod
    def shared_by(cls, problem: Problem, candidates: Sequence[Measured]) -> "Basis":
        measured = [~np.isnan(each.edges) for each in candidates if len(each.edges)]
        return cls(Forecast(problem, np.flatnonzero(np.all(measured, axis=0))))

    def row(self, candidate: Measured, *, scored: bool = True) -> Alternative:
        """Return a candidate's figures. Its reason is empty, unless something bars it."""
        forecast, record = self.forecast, candidate.record
        dropped = record["settings"].get("dropped")
        found = Alternative(
            method=record["method"], changed=self._changed(candidate),
            dropped=list(dropped) if isinstance(dropped, list) else [], objective=None, auc=None,
            selection_rate=None, unfavourable_among_selected=None, gaps=[], publishable=record["publishable"],
            chosen=False, reason=record["reason"] or "",
        )  # fmt: skip
        if not len(candidate.margins):
            return found
        margins, edges = candidate.margins[forecast.positions], candidate.edges[forecast.positions]
        audit, gains = forecast.audit(margins, edges, scored=scored), self._gains(candidate)
        reach = forecast.z * gains.std() / np.sqrt(len(gains))
        spans = {"objective": [gains.mean() - reach, gains.mean() + reach]}
        spans |= {f"rule_{n}": [rule["low"], rule["high"]] for n, rule in enumerate(audit["rules"], 1)}
        if (bad := audit.get("unfavourable_among_selected")) is not None:
            selected = forecast.sample.outcomes(margins, edges) & forecast.sample.has_label
            spans["unfavourable_among_selected"] = list(wilson(np.array(bad), selected.sum(), forecast.z))
        if scored and audit.get("auc") is not None:
            spans["auc"] = list(
                ScoredRows(forecast.audited(self._ranking(candidate), 0)).auc_bounds(forecast.z)
            )
        return {
            **found,
            "objective": self._shown(gains.mean()),
            "auc": self._auc(candidate) if scored else None,
            "selection_rate": audit["selection_rate"],
            "unfavourable_among_selected": self._shown(bad),
            "gaps": [self._shown(rule["observed"]) for rule in audit["rules"]],
            "intervals": {name: list(map(self._shown, own)) for name, own in spans.items() if forecast.z},
        }

    def worse_in(self, own: Alternative, other: Alternative) -> list[str | int]:
        """Return the counts on which one model is worse: "objective", "auc", or a rule's number from 1."""
        counts: list[tuple[str | int, float | None, float | None]] = [
            ("objective", own["objective"], other["objective"]),
            ("auc", own["auc"], other["auc"]),
        ]
        gaps = zip(self.forecast.rules, own["gaps"], other["gaps"], strict=True)
        for number, (rule, ours, theirs) in enumerate(gaps, 1):
            counts.append((number, theirs, ours) if rule.min_ratio is None else (number, ours, theirs))
        return [name for name, low, high in counts if low is not None and high is not None and low < high]

    def beats(self, rival: Alternative, own: Alternative) -> bool:
        """Return whether a rival that could be published is no worse on any count, and better on one."""
        return rival["publishable"] and bool(self.worse_in(own, rival)) and not self.worse_in(rival, own)

    def is_beaten(self, candidate: Measured, rivals: Sequence[Alternative]) -> bool:
        """Return whether any rival beats a candidate. Its AUC is the slow part, so that comes last."""
        own = self.row(candidate, scored=False)
        close = [each for each in rivals if each["publishable"] and not self.worse_in(each, own)]
        return any(self.beats(each, {**own, "auc": self._auc(candidate)}) for each in close)

    def record(self, rows: Sequence[Alternative], chosen: Alternative, why: Text) -> Alternatives:
        """Return the record in which one of the rows is chosen, and each other has its reason."""
        models: list[Alternative] = [
            {**each, "chosen": True, "reason": why}
            if each is chosen
            else {
                **each,
                "chosen": False,
                "reason": self._why_lost(each, chosen) if each["publishable"] else each["reason"],
            }
            for each in rows
        ]
        rate = self.forecast.problem.objective.selection_rate
        return {"rows": len(self.forecast.positions), "selection_rate": rate, "models": models}

    def _why_lost(self, own: Alternative, chosen: Alternative) -> Statement:
        if not (counts := self.worse_in(own, chosen)):
            return statement("same_as_chosen")
        name, rules = self.forecast.problem.objective.name, len(self.forecast.rules)
        return statement("worse_than_chosen", counts=counts, objective=name, rules=rules)

    def _changed(self, candidate: Measured) -> Statement:
        """Say how a candidate differs from the baseline."""
        record, settings = candidate.record, candidate.record["settings"]
        if record["method"] == "baseline":
            return statement(
                "unchanged_fitted" if self.forecast.problem.policy.model.made_elsewhere else "unchanged"
            )
        return statement(
            "changed",
            methods=[record["method"]],
            cutoffs_by_group="fallback_groups" in settings,
            strength=record["strength"],
            **{key: settings.get(key) for key in ("dropped", "depth", "seed", "blend")},
        )

    def _gains(self, candidate: Measured) -> Array:
        rows = self.forecast.positions
        return self.forecast.gains(
            self.forecast.sample.outcomes(candidate.margins[rows], candidate.edges[rows])
        )

    def _ranking(self, candidate: Measured) -> Array:
        return ranking(self.forecast.problem, candidate)[self.forecast.positions]

    def _auc(self, candidate: Measured) -> float | None:
        sample = self.forecast.sample
        return (
            None
            if sample.kind.regression
            else self._shown(auc(self._ranking(candidate), sample.labels, sample.weights))
        )

    def _shown(self, figure: float | None) -> float | None:
        """Round a figure as a report does, so that no choice rests on a difference that nobody sees."""
        return None if figure is None else finite_or_none(round(float(figure), 3))
