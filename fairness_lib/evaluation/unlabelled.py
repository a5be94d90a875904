"""Keeps the people who were refused in the audit. A gap among the approved says little about applicants."""

import numpy as np

from fairness_lib.audit.holding import hold_back
from fairness_lib.audit.label_coverage import labels_follow_outcomes
from fairness_lib.audit.shortfall import falls_short
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.unlabelled import settled
from fairness_lib.evaluation.decisions import Decided, DecisionMaker, decide
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import FinalAudit

_ADVICE = (
    "Let the rows with no label into the test: give them their dates, bring their extract up to date, or "
    "leave their side blank in the split column. List under data.exclude any that do not belong."
)


def require_the_unlabelled(
    audit: FinalAudit, dataset: Dataset, policy: Policy, audited: Decided, model: DecisionMaker
) -> None:
    """Record the audited rows' unlabelled share, and hold back every rule if it is under that of those read.

    That includes rules that need labels, since it is the unlabelled who show that labels are one-sided.
    Nothing is held where the model decides on all of the unlabelled as it does on the others.
    """
    if (shares := dataset.facts.get("unlabelled")) is None:
        return
    old = settled(dataset.labelled, dataset.context["time"].to_numpy(float))
    inside = audited.positions[old[audited.positions]]
    found, rows = int((~dataset.labelled[inside]).sum()), len(inside)
    everyone = decide(model, dataset, policy, np.flatnonzero(old)).rows(dataset, policy)
    one_sided = any(labels_follow_outcomes(everyone, rule.by) for rule in policy.rule)
    audit["unlabelled"] = {"rows": found, "of": rows, "one_sided": one_sided}
    if (one_sided or shares["left_out"]) and falls_short(found, rows, shares["wanted"]):
        reason = (
            f"Rows with no label make up {shares['wanted']:.0%} of those read, but {found / rows:.0%} of "
            "those audited, so the audit may lack the people who were refused."
        )
        for index in range(len(policy.rule)):
            hold_back(audit, index, reason, advice=_ADVICE)
