"""The candidate against the live model, and against the decisions made elsewhere, on the same rows."""

import numpy as np

from fairness_lib.data.dataset import Dataset
from fairness_lib.data.sides import day_number
from fairness_lib.errors import InputError
from fairness_lib.evaluation.decisions import Decided, DecisionMaker, decide
from fairness_lib.evaluation.final_audit import gains
from fairness_lib.evaluation.paired import contest
from fairness_lib.evaluation.training_rows import TrainingRows, never_trained
from fairness_lib.models.objective import Objective
from fairness_lib.policy.schema import Policy
from fairness_lib.records.evaluation import Comparison, IncumbentComparison
from fairness_lib.text import count

MIN_SHARED_ROWS = 30


def against_live(
    dataset: Dataset, policy: Policy, candidate: Decided, live: DecisionMaker, trained_on: TrainingRows
) -> Comparison:
    """Compare the candidate with the live model, on audited rows that are known not to have trained it."""
    if live.kind is not policy.kind:
        return not_compared("The live model predicts another kind of label.")
    unseen = never_trained(dataset, trained_on.rows, trained_on.keyed_by, live.schema.names)
    shared = candidate.among(unseen[candidate.positions])
    if (rows := int(dataset.labelled[shared.positions].sum())) < MIN_SHARED_ROWS:
        return not_compared(
            f"Only {count(rows, 'audited row')} can be shown not to have trained the live "
            "model. With data.id, rows are recognised even after their features change."
        )
    try:
        rival = decide(live, dataset, policy, shared.positions)
    except InputError as error:
        return not_compared(f"The live model cannot score the new rows: {error}")
    return _compare(dataset, policy, shared, rival, "the live model")


def against_incumbent(dataset: Dataset, policy: Policy, candidate: Decided) -> IncumbentComparison | None:
    """Compare the candidate with the decisions made elsewhere, if the policy names any."""
    if policy.incumbent is None:
        return None
    context, until = dataset.context.iloc[candidate.positions], policy.incumbent.trained_until
    outcomes = context["incumbent"].to_numpy()
    known = ~np.isnan(outcomes)
    later = until is not None and (context["time"][known] >= day_number(until) + 1).all()
    warning = (
        None
        if later
        else "The incumbent may have been trained on these rows, which would flatter it. It is in the clear "
        "only where every audited row's data.time is later than decisions.trained_until."
    )
    if (rows := int((known & dataset.labelled[candidate.positions]).sum())) < MIN_SHARED_ROWS:
        result = not_compared(f"The incumbent decided only {count(rows, 'audited row')} with a label.")
    else:
        rival = Decided(candidate.positions, outcomes).among(known)
        result = _compare(dataset, policy, candidate.among(known), rival, "the incumbent")
    return {**result, "warning": warning}


def not_compared(why: str) -> Comparison:
    return Comparison(
        rows=0, objective_live=None, objective_candidate=None, difference=None, low=None, high=None,
        audit=None, worse=False, detail=why,
    )  # fmt: skip


def _compare(dataset: Dataset, policy: Policy, candidate: Decided, rival: Decided, who: str) -> Comparison:
    objective = Objective.of(policy, dataset)
    own, other = candidate.rows(dataset, policy), rival.rows(dataset, policy)
    result = contest(gains(objective, other), gains(objective, own), own.clusters, policy, own.labels)
    if None in result.values():
        return not_compared(f"The objective is undefined on the rows shared with {who}.")
    standing = (
        "clearly worse than"
        if result["worse"]
        else "clearly better than"
        if (result["low"] or 0) > 0
        else "not clearly different from"
    )
    detail = (
        f"On {count(result['rows'], 'row')} the candidate is {standing} {who}: "
        f"{objective.name.replace('_', ' ')} {result['objective_candidate']:.4g} against "
        f"{result['objective_live']:.4g}."
    )
    needs_scores = rival.scores is None and any(rule.metric == "calibration" for rule in policy.rule)
    return {**result, "audit": None if needs_scores else rival.audit(dataset, policy), "detail": detail}
