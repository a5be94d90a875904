"""What refuses a model whatever its gaps. Nobody can waive a guard."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.audit.counts import count_rows
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.rows import AuditRows, spoken
from fairness_lib.audit.verdict import ROUNDING, SIDE_CONFIDENCE
from fairness_lib.evaluation.paired import mean_with_bounds
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import AuditRecord
from fairness_lib.records.data import CheckResult
from fairness_lib.records.evaluation import ObjectiveRecord
from fairness_lib.text import count

MOST_ALIKE = 0.99


def guard(name: str, holds: object, detail: str) -> CheckResult:
    return {"name": name, "status": "pass" if holds else "fail", "detail": detail}


def finite_scores(scores: Array) -> CheckResult:
    broken = int((~np.isfinite(scores)).sum())
    detail = (
        f"The score is not a number for {count(broken, 'row')}." if broken else "Every score is a number."
    )
    return guard("finite_scores", not broken, detail)


def varied_decisions(rows: AuditRows, policy: Policy) -> CheckResult:
    share = np.unique(rows.outcomes, return_counts=True)[1].max() / len(rows)
    answer = rows.kind.pick(yes_or_no="decision", numeric="prediction")
    detail = f"The commonest {answer} goes to {share:.1%} of people"
    rate = policy.model.selection_rate
    if rate is not None and max(rate, 1 - rate) >= MOST_ALIKE - ROUNDING:
        return guard("varied_decisions", share < 1, f"{detail}; the policy fixes the rate at {rate:.2%}.")
    return guard("varied_decisions", share <= MOST_ALIKE, f"{detail}; the limit is {MOST_ALIKE:.0%}.")


def better_than_chance(rows: AuditRows, policy: Policy) -> CheckResult:
    name, measure, chance = rows.kind.pick(
        yes_or_no=("Balanced accuracy", _balance, 0.5), numeric=("R²", _r2, 0.0)
    )
    figure, low = measure(rows, policy)
    if np.isnan(low):
        return guard("better_than_chance", False, f"{name} is undefined: the audited labels do not vary.")
    detail = f"{name} is {figure:.3f} and at least {low:.3f}; chance gives {chance:g}."
    if policy.model.fitted and figure < chance:
        detail += " Check that model.high_score is not the wrong way round."
    return guard("better_than_chance", low > chance, detail)


def _balance(rows: AuditRows, policy: Policy) -> tuple[float, float]:
    """Return balanced accuracy and its lower bound.

    It is (1 + TPR − FPR)/2, so it inherits Newcombe's bound on that difference.
    """
    everyone = pd.DataFrame({"all": pd.Categorical.from_codes(np.zeros(len(rows), np.int8), ["all"])})
    tally = count_rows(replace(rows, groups=everyone, memberships={}), ["all"])
    z = z_of(policy.gate.confidence or SIDE_CONFIDENCE)
    hits, alarms = tally.estimates("tpr"), tally.estimates("fpr")
    edge = hits.values - alarms.values
    reach = np.hypot(hits.values - hits.bounds(z)[0], alarms.bounds(z)[1] - alarms.values)
    return float(1 + edge[0]) / 2, float(1 + edge[0] - reach[0]) / 2


def _r2(rows: AuditRows, policy: Policy) -> tuple[float, float]:
    assert rows.labels is not None
    rows = rows.take(np.flatnonzero(~np.isnan(rows.labels)))
    if rows.labels is None or not len(rows):
        return np.nan, np.nan
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    spread = weights * (rows.labels - np.average(rows.labels, weights=weights)) ** 2
    if not spread.any():
        return np.nan, np.nan
    saved = (spread - weights * (rows.labels - rows.outcomes) ** 2) / spread.mean()
    return mean_with_bounds(saved, rows.clusters, policy)[:2]


def objective_loss(objective: ObjectiveRecord, policy: Policy) -> CheckResult:
    """Refuse a model that gives up too much of the baseline's gain over a constant decision."""
    name, limit = objective["name"].replace("_", " "), policy.gate.max_objective_loss
    baseline, final, constant = objective["baseline"], objective["final"], objective["constant"]
    if baseline is None or final is None or constant is None:
        return guard("objective_loss", False, f"The objective, {name}, is undefined on the audited rows.")
    gain, loss = baseline - constant, baseline - final
    detail = f"The objective, {name}, is {final:.4g} against the baseline's {baseline:.4g}"
    if loss <= ROUNDING:
        return guard("objective_loss", True, f"{detail}: nothing is lost.")
    if gain <= 0:
        return guard("objective_loss", False, f"{detail}, and a constant decision gives {constant:.4g}.")
    share = f"{loss / gain:.0%} of its gain over a constant decision is lost; the limit is {limit:.0%}"
    return guard("objective_loss", loss <= limit * gain + ROUNDING, f"{detail}: {share}.")


def auc_loss(before: AuditRecord, after: AuditRecord, limit: float) -> CheckResult:
    """Refuse a model that ranks people too much worse than the baseline does."""
    baseline, final = before.get("auc"), after.get("auc")
    if baseline is None or final is None:
        return guard("auc_loss", False, "AUC is undefined on the audited rows.")
    detail = f"AUC is {final:.3f} against the baseline's {baseline:.3f}; it may be {limit:g} lower."
    return guard("auc_loss", baseline - final <= limit + ROUNDING, detail)


def minimum_rates(audit: AuditRecord) -> CheckResult:
    under = [
        f"{spoken(group)} is under {rule['min_rate']:.1%} ({rule['description']})"
        for rule in audit["rules"]
        for part in rule.get("strata", [rule])
        for group in part["under_min_rate"]
    ]
    detail = f"{'; '.join(dict.fromkeys(under))}." if under else "No judged group is under a rule's min_rate."
    return guard("min_rate", not under, detail)
