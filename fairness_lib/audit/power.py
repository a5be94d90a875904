"""How many audited rows a rule needs before even a perfectly fair model is likely to pass."""

import numpy as np

from fairness_lib.audit.comparisons import panels
from fairness_lib.audit.engine import Tallies, layout_of
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.rates import FN, FP, RATES, REFUSED_UNLABELLED, SELECTED_UNLABELLED, TN, TP
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard

POWER = 0.8
# Before training, the model is taken to get this share of each label right.
ASSUMED_RECALL = 0.75


def rows_to_prove(rule: Rule, population: Tallies, standard: Standard) -> float:
    """Return about how many audited rows a fair model needs to pass a rule; infinity if none would do.

    It is a normal approximation, from the groups' sizes and label rates.
    """
    tally = population[layout_of(rule)]
    needed = 0.0
    for _, layers, panel in panels(rule, tally, tally, standard):
        if panel.obstacles or tally.estimated:
            return np.inf
        if standard.confidence is None:
            continue
        counts = tally.counts[layers].sum(0)[panel.judged]
        cells = np.zeros(counts.shape)
        for right, wrong in ((TP, FN), (TN, FP)):
            labelled = counts[:, right] + counts[:, wrong]
            cells[:, right], cells[:, wrong] = labelled * ASSUMED_RECALL, labelled * (1 - ASSUMED_RECALL)
        unlabelled = counts[:, [REFUSED_UNLABELLED, SELECTED_UNLABELLED]].sum(1)
        selected = np.nan_to_num(RATES["selection_rate"].proportion(cells.sum(0)), nan=0.5)
        cells[:, SELECTED_UNLABELLED] = unlabelled * selected
        cells[:, REFUSED_UNLABELLED] = unlabelled * (1 - selected)
        labelled_only = rule.info.needs_labels and rule.info.kind is DecisionKind.YES_OR_NO
        people = counts.sum(1) - unlabelled * labelled_only
        z = z_of(standard.confidence) + z_of((1 + POWER) / 2)
        for name in rule.rates or ("",):
            sizes = RATES[name].denominator(cells) if name else people
            rate = float(RATES[name].proportion(cells.sum(0))) if name else 0.5
            variance = 1.0 if rule.metric == "mean_prediction" else rate * (1 - rate)
            room = rule.limit if rule.min_ratio is None else (1 - rule.limit) * rate
            if not room or not sizes.all():
                return np.inf
            # The error metric's limit is in the label's own units, which counts cannot know.
            if rule.metric != "error" or rule.min_ratio is not None:
                needed = max(
                    needed, z**2 * variance * np.sort(tally.counts.sum() / sizes)[-2:].sum() / room**2
                )
    return float(f"{needed:.2g}")
