"""Plans the share of rows to test on, before training, from the groups' sizes and label rates alone."""

import math
from dataclasses import dataclass

from fairness_lib.audit.counts import Tallies
from fairness_lib.audit.power import rows_to_prove
from fairness_lib.policy.inputs import USUAL_TEST_SHARE
from fairness_lib.policy.schema import Policy

MOST_TESTED = 0.5
# In twentieths, so that a little more data seldom moves rows across the split.
STEPS = 20
# A model with half the allowed gap needs four times the rows of one with none.
HEADROOM = 4
# More rows than these add little to a model. The test takes the others until its margin of error is a tenth
# of the limit, since a walk must stop that far inside. That takes this many times the rows of a fair model.
ENOUGH_TO_TRAIN, NARROW = 50_000, 32


@dataclass(frozen=True)
class Plan:
    share: float
    reason: str


def plan_test_share(population: Tallies, rows: int, policy: Policy) -> Plan:
    """Return the least share, from 20% to 50%, on which a model well within every limit should pass.

    It is larger where training has rows to spare, and the test can use them.
    """
    needs = [
        (HEADROOM * rows_to_prove(rule, population, policy.gate.standard()), rule) for rule in policy.rule
    ]
    if not rows or not (finite := [each for each in needs if 0 < each[0] < math.inf]):
        return Plan(USUAL_TEST_SHARE, "More test rows would not help any rule.")
    needed, rule = max(finite, key=lambda each: each[0])
    spare = min(rows - ENOUGH_TO_TRAIN, needed * NARROW / HEADROOM)
    share = min(max(math.ceil(STEPS * max(needed, spare) / rows) / STEPS, USUAL_TEST_SHARE), MOST_TESTED)
    rank = {USUAL_TEST_SHARE: "That is the least.", MOST_TESTED: "That is the most."}.get(share, "")
    aim = f"A model at half its limit needs about {needed:,.0f} test rows, four times what a fair one does"
    if spare > max(needed, USUAL_TEST_SHARE * rows):
        rank = f"Training can spare more, which narrows the margin. {rank}"
    return Plan(share, f"{aim} ({rule.describe()}). {rank}".strip())
