"""The final audit: the one meeting of the chosen model with the sealed test rows."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.holding import hold_back
from fairness_lib.audit.periods import judge_newest
from fairness_lib.audit.rows import AuditRows
from fairness_lib.data.dataset import Dataset
from fairness_lib.evaluation import guards
from fairness_lib.evaluation.decisions import Decided, DecisionMaker, decide
from fairness_lib.evaluation.memorised import doubt_memorised
from fairness_lib.evaluation.paired import changes
from fairness_lib.evaluation.unlabelled import require_the_unlabelled
from fairness_lib.models.objective import Objective
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import AuditRecord, FinalAudit
from fairness_lib.records.data import CheckResult
from fairness_lib.records.evaluation import CROSS_FIT, Evaluation, ObjectiveRecord
from fairness_lib.records.output import Output
from fairness_lib.tables.dates import day_text

_TUNED = "Cross-fitting cannot prove a mitigated model: its folds' errors cancel, and the bundle's do not."
_BUNDLE_DIFFERS = (
    "The pooled folds are within the limit, but the bundle itself is not proved so on the same rows."
)
_TEST_ROWS = 'Set evidence = "test", with a test_share of up to 0.5, so that the bundle itself is audited.'


def audit_on_test_rows(
    dataset: Dataset, policy: Policy, chosen: DecisionMaker, baseline: DecisionMaker
) -> Output[Evaluation]:
    """Audit the chosen model on the test rows, beside the baseline."""
    final, before = (decide(model, dataset, policy, dataset.test) for model in (chosen, baseline))
    evidence = weigh(dataset, policy, final, before)
    require_the_unlabelled(evidence.record["final"], dataset, policy, final, chosen)
    if fitted := dataset.facts.get("fitted"):
        doubt_memorised(evidence.record, policy, declared=fitted["trained_rows"] is not None)
    if dataset.facts.get("timed"):
        everyone, sealed = np.arange(len(dataset)), dataset.targets["test"].to_numpy()
        for audit, model in (
            (evidence.record["final"], chosen),
            (evidence.record["baseline_test"], baseline),
        ):
            _judge_newest(audit, dataset, policy, decide(model, dataset, policy, everyone), sealed)
    return evidence


def audit_pooled(
    dataset: Dataset, policy: Policy, chosen: DecisionMaker, pooled: pd.DataFrame, *, mitigated: bool
) -> Output[Evaluation]:
    """Audit the out-of-fold decisions of a cross-fit, which cover every row.

    A mitigated model never passes on them. Each fold's model errs in its own direction as it is tuned to the
    rules, and those errors cancel in the pool, while the bundle keeps its own.
    """
    everyone = np.arange(len(dataset))
    final, before = (
        Decided(everyone, pooled[f"{prefix}outcome"].to_numpy(), pooled[f"{prefix}score"].to_numpy())
        for prefix in ("" if mitigated else "baseline_", "baseline_")
    )
    # The bundle has seen these rows, so they prove nothing of its gaps. They can still speak against it.
    bundle = decide(chosen, dataset, policy, everyone)
    evidence = weigh(dataset, policy, replace(final, flips=bundle.flips), before)
    audit = evidence.record["final"]
    for index, own in enumerate(bundle.audit(dataset, policy)["rules"]):
        if audit["rules"][index]["verdict"] == "pass" and (mitigated or own["verdict"] != "pass"):
            hold_back(audit, index, _TUNED if mitigated else _BUNDLE_DIFFERS, advice=_TEST_ROWS)
    require_the_unlabelled(audit, dataset, policy, final, chosen)
    if dataset.facts.get("timed"):
        _judge_newest(audit, dataset, policy, final, np.ones(len(dataset), bool))
    broken = {
        guard["name"]: guard for guard in _soundness(dataset, policy, bundle) if guard["status"] == "fail"
    }
    evidence.record["guards"] = [broken.get(guard["name"], guard) for guard in evidence.record["guards"]]
    audit["warnings"].append(CROSS_FIT)
    return evidence


def weigh(dataset: Dataset, policy: Policy, final: Decided, baseline: Decided) -> Output[Evaluation]:
    """Audit two sets of decisions on the same rows, and apply the guards to the final ones."""
    after, before = final.rows(dataset, policy), baseline.rows(dataset, policy)
    audit, baseline_audit = final.audit(dataset, policy), baseline.audit(dataset, policy)
    objective = _objective(
        Objective.of(policy, dataset).beside(before.outcomes, before.weights), before, after
    )
    record: Evaluation = {
        "final": cast(FinalAudit, audit) | {"evidence": policy.gate.evidence},
        "baseline_test": baseline_audit,
        "objective": objective,
        "changes": changes(before, after, policy),
        "guards": [
            *_soundness(dataset, policy, final),
            guards.better_than_chance(after, policy),
            guards.objective_loss(objective, policy),
            guards.minimum_rates(audit),
        ],
    }
    if (limit := policy.gate.max_auc_loss) is not None:
        record["guards"].append(guards.auc_loss(baseline_audit, audit, limit))
    if len(days := dataset.context["time"].iloc[final.positions].dropna()):
        record["final"]["period"] = {"first": day_text(days.min()), "last": day_text(days.max())}
    return Output(record, {"decisions": pd.DataFrame({"row": final.positions, "outcome": after.outcomes})})


def decisions_of(evidence: Output[Evaluation]) -> Decided:
    table = evidence.tables["decisions"]
    return Decided(table["row"].to_numpy(), table["outcome"].to_numpy())


def gains(objective: Objective, rows: AuditRows) -> Array:
    """Return each row's part in the objective."""
    assert rows.labels is not None
    return objective.gains(rows.outcomes, rows.labels, rows.weights)


def _judge_newest(
    audit: AuditRecord, dataset: Dataset, policy: Policy, everyone: Decided, sealed: Array
) -> None:
    days = dataset.context["time"].to_numpy(float)
    judge_newest(audit, everyone.rows(dataset, policy), days, policy.rule, policy.gate.standard(), sealed)


def _soundness(dataset: Dataset, policy: Policy, decided: Decided) -> list[CheckResult]:
    scores = decided.outcomes if decided.scores is None else decided.scores
    return [guards.finite_scores(scores), guards.varied_decisions(decided.rows(dataset, policy), policy)]


def _objective(objective: Objective, before: AuditRows, after: AuditRows) -> ObjectiveRecord:
    assert after.labels is not None
    return {
        "name": objective.name,
        "baseline": finite_or_none(gains(objective, before).mean()),
        "final": finite_or_none(gains(objective, after).mean()),
        "constant": finite_or_none(objective.constant(after.labels, after.weights)),
    }
