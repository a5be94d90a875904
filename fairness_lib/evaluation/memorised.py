"""Notices a fitted model that seems to know the audited rows' labels, as it would if they trained it."""

from fairness_lib.audit.holding import hold_back
from fairness_lib.policy.schema import Policy
from fairness_lib.records.evaluation import Evaluation

NEARLY_PERFECT = 0.97
_ADVICE = (
    "Audit it on rows that did not train it, and say which those are: set data.time and "
    "decisions.trained_until, or data.split."
)


def doubt_memorised(evaluation: Evaluation, policy: Policy, *, declared: bool) -> None:
    """Hold back the rules if the fitted model is nearly perfect on these rows.

    On its own training rows a model errs for no group, and selects each at its label rate. A declaration of
    those rows may be out of date, so it excuses only the rules that need no labels.
    """
    baseline = evaluation["baseline_test"]
    name, figure = policy.kind.pick(
        yes_or_no=("AUC", baseline.get("auc")), numeric=("R²", baseline.get("r2"))
    )
    if figure is not None and figure > NEARLY_PERFECT:
        reason = f"The fitted model's {name} is {figure:.3f} on these rows, so they may have trained it."
        for index, rule in enumerate(policy.rule):
            if rule.info.needs_labels or not declared:
                hold_back(evaluation["final"], index, reason, advice=_ADVICE)
