"""How many audited rows a rule needs: before training, and after an inconclusive verdict."""

import math
from collections.abc import Mapping

import numpy as np

from fairness_lib.audit.comparisons import panels
from fairness_lib.audit.counts import Layout, Tally
from fairness_lib.audit.intervals import z_of
from fairness_lib.audit.rates import FN, FP, RATES, REFUSED_UNLABELLED, SELECTED_UNLABELLED, TN, TP
from fairness_lib.audit.verdict import Judgement
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Standard

POWER = 0.8
# Before training, the model is taken to get this share of each label right.
ASSUMED_RECALL = 0.75


def rows_to_prove(rule: Rule, population: Mapping[Layout, Tally], standard: Standard) -> float:
    """Return about how many audited rows a fair model needs to pass a rule; infinity if none would do.

    It is a normal approximation, from the groups' sizes and label rates.
    """
    tally = population[rule.by, rule.within + rule.given]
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
        pairs = panel.pairs[np.ix_(panel.judged, panel.judged)]
        # Chance can spoil a pass from either side, unless the rule has one pair and one side.
        z = z_of(standard.confidence) + z_of(POWER if pairs.sum() == 1 else (1 + POWER) / 2)
        for name in rule.rates or ("",):
            sizes = RATES[name].denominator(cells) if name else people
            rate = float(RATES[name].proportion(cells.sum(0))) if name else 0.5
            variance = 1.0 if rule.metric == "mean_prediction" else rate * (1 - rate)
            room = rule.limit if rule.min_ratio is None else (1 - rule.limit) * rate
            if not room or not sizes.all():
                return np.inf
            # The error metric's limit is in the label's own units, which counts cannot know.
            if rule.metric != "error" or rule.min_ratio is not None:
                rarity = tally.counts.sum() / sizes
                needed = max(needed, z**2 * variance * np.add.outer(rarity, rarity)[pairs].max() / room**2)
    return float(f"{needed:.2g}")


def more_rows(judgement: Judgement, rows: int) -> int | None:
    """Return about how many more rows would settle an inconclusive verdict, or None if rows would not."""
    if judgement.verdict != "inconclusive" or judgement.obstacles or not 1 < judgement.growth < 1e9:
        return None
    return rounded_up(rows * (judgement.growth - 1))


def at_least_planned(more: int, rows: int, planned: float) -> int:
    """Return `more`, or what `rows` lack of the `planned` number if that is greater.

    A figure that only just misses its limit seems to need a handful of rows, but would hardly stay as it is.
    """
    return max(more, int(planned) - rows) if math.isfinite(planned) else more


def rounded_up(rows: float) -> int:
    """Round a number of rows up to two digits."""
    step = 10 ** max(len(str(math.ceil(rows))) - 2, 0)
    return int(math.ceil(rows / step) * step)
