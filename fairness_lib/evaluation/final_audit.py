"""The final audit: the one meeting of the chosen model with the sealed test rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.rows import AuditRows
from fairness_lib.data.dataset import Dataset
from fairness_lib.evaluation import guards
from fairness_lib.evaluation.decisions import Decided, DecisionMaker, decide
from fairness_lib.evaluation.paired import changes
from fairness_lib.models.objective import Objective
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import CheckResult
from fairness_lib.records.evaluation import CROSS_FIT, Evaluation, ObjectiveRecord
from fairness_lib.records.output import Output


def audit_on_test_rows(
    dataset: Dataset, policy: Policy, chosen: DecisionMaker, baseline: DecisionMaker
) -> Output[Evaluation]:
    """Audit the chosen model on the test rows, beside the baseline."""
    final, before = (decide(model, dataset, policy, dataset.test) for model in (chosen, baseline))
    return weigh(dataset, policy, final, before)


def audit_pooled(
    dataset: Dataset, policy: Policy, chosen: DecisionMaker, pooled: pd.DataFrame
) -> Output[Evaluation]:
    """Audit the out-of-fold decisions of a cross-fit, which cover every row."""
    everyone = np.arange(len(dataset))
    final, before = (
        Decided(everyone, pooled[f"{prefix}outcome"].to_numpy(), pooled[f"{prefix}score"].to_numpy())
        for prefix in ("", "baseline_")
    )
    # The bundle has seen these rows, so they prove nothing of its gaps. They can still show it broken.
    bundle = decide(chosen, dataset, policy, everyone)
    evidence = weigh(dataset, policy, replace(final, flips=bundle.flips), before)
    broken = {
        guard["name"]: guard for guard in _soundness(dataset, policy, bundle) if guard["status"] == "fail"
    }
    evidence.record["guards"] = [broken.get(guard["name"], guard) for guard in evidence.record["guards"]]
    evidence.record["final"]["warnings"].append(CROSS_FIT)
    return evidence


def weigh(dataset: Dataset, policy: Policy, final: Decided, baseline: Decided) -> Output[Evaluation]:
    """Audit two sets of decisions on the same rows, and apply the guards to the final ones."""
    after, before = final.rows(dataset, policy), baseline.rows(dataset, policy)
    audit = final.audit(dataset, policy)
    objective = _objective(Objective.of(policy, dataset), before, after)
    record: Evaluation = {
        "final": {**audit, "evidence": policy.gate.evidence},
        "baseline_test": baseline.audit(dataset, policy),
        "objective": objective,
        "changes": changes(before, after, policy),
        "guards": [
            *_soundness(dataset, policy, final),
            guards.better_than_chance(after, policy),
            guards.objective_loss(objective, policy),
            guards.minimum_rates(audit),
        ],
    }
    return Output(record, {"decisions": pd.DataFrame({"row": final.positions, "outcome": after.outcomes})})


def decisions_of(evidence: Output[Evaluation]) -> Decided:
    table = evidence.tables["decisions"]
    return Decided(table["row"].to_numpy(), table["outcome"].to_numpy())


def gains(objective: Objective, rows: AuditRows) -> Array:
    """Return each row's part in the objective."""
    assert rows.labels is not None
    return objective.gains(rows.outcomes, rows.labels, rows.weights)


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
