"""A run that got as far as a model, with the parts that a stopped run lacks."""

from dataclasses import dataclass

from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.audit import AuditRecord, FinalAudit
from fairness_lib.records.evaluation import ObjectiveRecord
from fairness_lib.records.run import RunRecord
from fairness_lib.report.wording.table import say

BEFORE, FITTED = "Before adjustment", "The fitted model"


@dataclass(frozen=True)
class TrainedRun:
    """A run's record, beside the parts of it that are null only if it stopped."""

    record: RunRecord
    kind: DecisionKind
    final: FinalAudit
    # The baseline on the audited rows, unless it is the choice (in every fold, when cross-fitted).
    before: AuditRecord | None
    objective: ObjectiveRecord
    chosen: str
    choice_reason: str

    @property
    def earlier(self) -> str:
        """The baseline's name, as a heading."""
        return FITTED if "fitted" in self.record else BEFORE

    @property
    def baseline(self) -> str:
        """The baseline's name, in a sentence."""
        return "the fitted model" if "fitted" in self.record else "the model before adjustment"


def trains(run: RunRecord) -> bool:
    """Return whether a run may train anything. A fitted model with no search is only judged."""
    return run["policy"]["mitigation"]["budget"] > 0


def as_trained(run: RunRecord) -> TrainedRun | None:
    """Return the run with its model's results, or None if a failed check stopped it before training."""
    final, baseline, objective, chosen = run["final"], run["baseline_test"], run["objective"], run["chosen"]
    if final is None or objective is None or chosen is None:
        return None
    same = baseline is None or (chosen == "baseline" and baseline["groups"] == final["groups"])
    kind = DecisionKind.of(regression=run["regression"])
    return TrainedRun(
        run, kind, final, None if same else baseline, objective, chosen, say(run["choice_reason"] or "")
    )
