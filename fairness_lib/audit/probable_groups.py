"""What a finding says where groups are known as probabilities, and the sample that would settle it."""

import math
from dataclasses import replace

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.comparisons import Comparison, excess_limit, rate_contrasts
from fairness_lib.audit.counts import Tally
from fairness_lib.audit.verdict import ROUNDING, Judgement, judge
from fairness_lib.policy.rule import Rule
from fairness_lib.records.audit import ProxyEstimates

_ESTIMATED = "These figures are estimates from group probabilities, not measurements, so they prove no rule."
_RECORD_GROUPS = "Record each person's own group, or that of a random sample, and name it in random_sample."
_DRAW_AGAIN = (
    "Draw the sample by lot from all rows, and follow up those who do not answer. People who volunteer their "
    "group are not a random sample."
)


def with_probable_groups(rule: Rule, comparison: Comparison, tally: Tally, judgement: Judgement) -> Judgement:
    """Withhold the verdict and the bounds of an estimate that no random sample has corrected."""
    if tally.sample is None:
        assumed = _assumptions(rule, proxy_estimates(rule, comparison, tally)) if tally.proxy else ""
        obstacles, remedy = [_ESTIMATED, assumed], _RECORD_GROUPS
    else:
        obstacles = [
            f"The sample whose group is known is not random: being in it goes with {tally.sample_goes_with}."
        ]
        remedy = _DRAW_AGAIN
    return replace(
        judgement,
        verdict="inconclusive",
        low=np.nan,
        high=np.nan,
        obstacles=[*filter(None, obstacles), *judgement.obstacles],
        remedy=remedy,
    )


def proxy_estimates(rule: Rule, comparison: Comparison, tally: Tally) -> ProxyEstimates:
    """Return a rule's figure from probabilities alone, in two ways that assume opposite things."""
    assert tally.proxy is not None

    def figure(cells: Array) -> float | None:
        table = Tally(tally.strata, tally.groups, cells, cells)
        contrasts, _ = rate_contrasts(rule, table, comparison.layers, comparison.panel)
        observed = judge(contrasts, comparison.panel, math.inf, None, 1).observed
        return finite_or_none(observed if rule.min_ratio is None else 1 - observed)

    return {"weighted": figure(tally.proxy.weighted.weighted), "regression": figure(tally.proxy.regressed)}


def is_beyond(rule: Rule, figure: float | None) -> bool:
    excess = None if figure is None else figure if rule.min_ratio is None else 1 - figure
    return excess is not None and excess > excess_limit(rule) + ROUNDING


def _assumptions(rule: Rule, estimates: ProxyEstimates) -> str:
    if estimates["weighted"] is None:
        return ""
    what = "gap" if rule.min_ratio is None else "ratio"
    said = (
        f"Weighting people by their probabilities gives a {what} of {estimates['weighted']:.3f}, which is "
        "right only if people with equal probabilities fare alike whatever their group."
    )
    if estimates["regression"] is None:
        return said
    return (
        f"{said} Regression on the probabilities gives {estimates['regression']:.3f}, which is right only if "
        "people of one group fare alike whatever their probabilities. The truth may lie outside both."
    )
