"""The candidate against the live model, and against the decisions made elsewhere, on the same rows."""

import json
from datetime import date

import numpy as np
import pandas as pd

from fairness_lib.arrays import Document
from fairness_lib.data.dataset import Dataset
from fairness_lib.errors import InputError, Refusal
from fairness_lib.evaluation.decisions import Decided, decide
from fairness_lib.evaluation.final_audit import gains
from fairness_lib.evaluation.paired import contest
from fairness_lib.evaluation.training_rows import never_trained
from fairness_lib.models.decider import Decider
from fairness_lib.models.objective import Objective
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Files
from fairness_lib.text import count

MIN_SHARED_ROWS = 30
_FIGURES = ("objective_live", "objective_candidate", "difference", "low", "high", "audit")


def against_live(
    dataset: Dataset, policy: Policy, candidate: Decided, bundle: Files, exposure: pd.DataFrame
) -> Document:
    """`exposure` tells which rows trained the live model. Where `difference` is null, a person decides."""
    try:
        live = Decider.load(bundle)
    except Refusal as error:
        return not_compared(f"The live model cannot be loaded: {error}")
    if live.regression != policy.regression:
        return not_compared("The live model predicts another kind of label.")
    then = json.loads(bundle["policy.json"])["data"]
    unseen = never_trained(dataset, exposure, then["id"] or then["row_id"], live.schema.names)
    shared = candidate.among(unseen[candidate.positions])
    if len(shared.positions) < MIN_SHARED_ROWS:
        return not_compared(
            f"Only {count(len(shared.positions), 'audited row')} can be shown not to have trained the live "
            "model. With data.id, rows are recognised even after their features change."
        )
    try:
        rival = decide(live, dataset, policy, shared.positions)
    except InputError as error:
        return not_compared(f"The live model cannot score the new rows: {error}")
    return _compare(dataset, policy, shared, rival, "the live model")


def against_incumbent(dataset: Dataset, policy: Policy, candidate: Decided) -> Document | None:
    if policy.decisions is None:
        return None
    context, until = dataset.context.iloc[candidate.positions], policy.decisions.trained_until
    outcomes = context["incumbent"].to_numpy()
    known = ~np.isnan(outcomes)
    # The data's times count days from 1970.
    later = until is not None and (context["time"][known] >= (until - date(1970, 1, 1)).days + 1).all()
    warning = (
        None
        if later
        else "The incumbent may have been trained on these rows, which would flatter it. It is in the clear "
        "only where every audited row's data.time is later than decisions.trained_until."
    )
    if known.sum() < MIN_SHARED_ROWS:
        result = not_compared(f"The incumbent decided only {count(int(known.sum()), 'audited row')}.")
    else:
        rival = Decided(candidate.positions, outcomes).among(known)
        result = _compare(dataset, policy, candidate.among(known), rival, "the incumbent")
    return result | {"warning": warning}


def not_compared(why: str) -> Document:
    return {"rows": 0, **dict.fromkeys(_FIGURES), "worse": False, "detail": why}


def _compare(dataset: Dataset, policy: Policy, candidate: Decided, rival: Decided, who: str) -> Document:
    objective = Objective.of(policy, dataset)
    own, other = candidate.rows(dataset, policy), rival.rows(dataset, policy)
    result = contest(gains(objective, other), gains(objective, own), own.clusters, policy)
    if None in result.values():
        return not_compared(f"The objective is undefined on the rows shared with {who}.")
    standing = (
        "clearly worse than"
        if result["worse"]
        else "clearly better than"
        if result["low"] > 0
        else "not clearly different from"
    )
    detail = (
        f"On {count(result['rows'], 'row')} the candidate is {standing} {who}: "
        f"{objective.name.replace('_', ' ')} {result['objective_candidate']:.4g} against "
        f"{result['objective_live']:.4g}."
    )
    needs_scores = rival.scores is None and any(rule.metric == "calibration" for rule in policy.rule)
    return result | {"audit": None if needs_scores else rival.audit(dataset, policy), "detail": detail}
