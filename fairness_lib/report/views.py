"""Reads result records as a report needs them: a rule with its names and limit, and a run with its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fairness_lib.policy.metrics import DecisionKind, FigureName
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import (
    AuditRecord,
    DecidingPeriod,
    FinalAudit,
    Finding,
    GroupRecord,
    RuleResult,
    StepFinding,
    StepRecord,
)
from fairness_lib.records.evaluation import ObjectiveRecord
from fairness_lib.records.run import RunRecord, State
from fairness_lib.records.search import Alternative
from fairness_lib.report.formatting import Style, beside, decimal, group_name, percent, span, words
from fairness_lib.report.wording.words import MEASURES
from fairness_lib.statements import Text

# Whatever has a rule's figure, with its bounds and verdict.
Figured = Finding | DecidingPeriod | StepFinding
THIS_MODEL = "This model"
# A chart shows no more groups or strata than this. Its table has them all.
MOST_PLOTTED = 14
WORST_FIRST = ("fail", "inconclusive", "pass")
_PLAIN_MEASURES: dict[FigureName, str] = {
    "selection_rate": "share who get the favourable decision",
    "tpr": "share favoured among those whose real outcome was favourable",
    "fpr": "share favoured among those whose real outcome was unfavourable",
    "precision": "share of favourable decisions that were borne out",
    "accuracy": "share of decisions that were right",
    "mean_prediction": "average prediction",
    "mean_label": "average outcome",
    "rmse": "typical error",
}
Figures = dict[str, Any]


class ShownRule(Rule):
    """The rule that a result is of, with the words in which a report gives it."""

    estimated: bool

    @property
    def is_ratio(self) -> bool:
        return self.min_ratio is not None

    @property
    def title(self) -> str:
        """The rule less its limit, as in "equal opportunity by sex within each job"."""
        return self.subject + (f", against {self.reference_name}" if self.one_sided else "")

    @property
    def measured(self) -> str:
        """The name of the figure that it limits, as in "gap" or "estimated ratio"."""
        return ("estimated " if self.estimated else "") + ("ratio" if self.is_ratio else "gap")

    @property
    def limit_in_words(self) -> str:
        return f"{'at least' if self.is_ratio else 'at most'} {self.limit:g}"

    @property
    def reference_name(self) -> str:
        parts = self.reference if isinstance(self.reference, tuple) else [self.reference]
        return group_name(list(map(str, parts)))

    def is_beyond(self, value: float, limit: float) -> bool:
        return value < limit if self.is_ratio else value > limit

    def figure(self, value: float | None) -> str:
        return beside(value, self.limit)

    def bounds(self, part: Figured) -> str:
        return span(part["low"], part["high"], self.figure)


@dataclass(frozen=True)
class Before:
    """The baseline's audit on the same rows, which a report sets beside the chosen model's."""

    audit: AuditRecord
    fitted: bool

    @property
    def heading(self) -> str:
        return "The fitted model" if self.fitted else "Before adjustment"


@dataclass(frozen=True)
class TrainedRun:
    """A run's record, beside the parts of it that are null only if it stopped."""

    record: RunRecord
    policy: Policy
    final: FinalAudit
    # None where the baseline is the choice (in every fold, when cross-fitted).
    before: Before | None
    objective: ObjectiveRecord
    chosen: str

    @property
    def fitted(self) -> bool:
        return "fitted" in self.record

    @property
    def baseline(self) -> str:
        """The baseline's name, in a sentence."""
        return "the fitted model" if self.fitted else "the model before adjustment"

    @property
    def choice(self) -> Alternative | None:
        """The chosen model's row in the record of alternatives, if there is such a record."""
        record = self.record.get("alternatives")
        return next(each for each in record["models"] if each["chosen"]) if record else None

    @property
    def objective_shown(self) -> tuple[str, Style]:
        """The objective's name for people, and the style of its values. Higher is always better."""
        if self.objective["name"] in ("accuracy", "balanced_accuracy"):
            return words(self.objective["name"]), percent
        return self.policy.kind.pick(yes_or_no="score (minus the cost of mistakes)", numeric="R²"), decimal

    def estimated_among(self, attributes: Sequence[str]) -> list[str]:
        """Return those of the attributes whose groups are known only as probabilities."""
        return [name for name in attributes if self.policy.sensitive[name].probabilities]


def as_trained(run: RunRecord) -> TrainedRun | None:
    """Return the run with its model's results, or None if a failed check stopped it before training."""
    final, baseline, objective, chosen = run["final"], run["baseline_test"], run["objective"], run["chosen"]
    if final is None or objective is None or chosen is None:
        return None
    before = None
    if baseline and (chosen != "baseline" or baseline["groups"] != final["groups"]):
        before = Before(baseline, "fitted" in run)
    return TrainedRun(run, Policy.from_record(run["policy"]), final, before, objective, chosen)


def state_of(run: RunRecord) -> State:
    """Return the run's state in the ledger, or its status where the state was not read.

    Only the state tells a rejected or expired request from a refused run.
    """
    status = run["status"]
    return run.get("state") or ("waiting" if status == "awaiting_approval" else status)


def code_of(text: Text) -> str | None:
    return None if isinstance(text, str) else text["code"]


def rules_of(audit: AuditRecord) -> list[ShownRule]:
    return list(map(ShownRule.from_record, audit["rules"]))


def results_of(
    audit: AuditRecord, before: Before | None = None
) -> list[tuple[ShownRule, RuleResult, RuleResult | None]]:
    """Return each rule with its result, and with its result before adjustment if there is one."""
    earlier = before.audit["rules"] if before else [None] * len(audit["rules"])
    return list(zip(rules_of(audit), audit["rules"], earlier, strict=True))


def groups_by(audit: AuditRecord | StepRecord, by: Sequence[str]) -> list[GroupRecord]:
    return [group for group in audit["groups"] if group["by"] == list(by)]


def groupings(audit: AuditRecord) -> list[list[str]]:
    """Return the attributes and intersections that an audit has groups for, those with a rule first."""
    every = [tuple(rule["by"]) for rule in audit["rules"]] + [tuple(group["by"]) for group in audit["groups"]]
    return [list(by) for by in dict.fromkeys(every) if groups_by(audit, by)]


def kind_of(audit: AuditRecord) -> DecisionKind:
    """Return the kind of decision that was audited. Only an audit of numeric predictions has "rmse"."""
    return DecisionKind.of(regression="rmse" in audit)


def has_labels(audit: AuditRecord) -> bool:
    return audit["accuracy"] is not None or audit.get("rmse") is not None


def measure_of(key: FigureName) -> str:
    """Name a group's rate or mean for a reader who knows no statistics."""
    return _PLAIN_MEASURES.get(key) or MEASURES[key]


def figures_of(record: GroupRecord | Alternative) -> Figures:
    """Return a record with its figures flat, as in `tpr_low` and, for an alternative, `rule_1_high`."""
    flat: Figures = {**record}
    flat |= {f"rule_{number}": gap for number, gap in enumerate(flat.pop("gaps", ()), 1)}
    for name, (low, high) in flat.pop("intervals", {}).items():
        flat |= {f"{name}_low": low, f"{name}_high": high}
    return flat
