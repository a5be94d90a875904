"""Chooses the path that the test rows will walk, on development rows alone."""

from dataclasses import replace

import numpy as np

from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.walk.line import STEPS, Line
from fairness_lib.mitigation.walk.rehearsal import Plan, best_plan, can_rehearse
from fairness_lib.records.output import Output
from fairness_lib.records.search import Attempt, PathRecord

# Where a pass is less likely than this, what matters is that the audited model is within the limits.
WORTH_AIMING = 0.4


def plan_for(problem: Problem, attempt: Output[Attempt]) -> Plan | None:
    """Return the best walk along this method's line, or None if there is none to take.

    Where no walk can be rehearsed, or the best is unlikely to pass at its only look, it goes
    back from the method's own model.
    """
    if problem.not_monotone:
        return None
    line = Line.of(problem, attempt)
    if line.forecast.blocked or np.array_equal(line.outcomes[0], line.outcomes[STEPS]):
        return None
    back = Plan(line, int(np.argmax(line.objectives[: STEPS + 1])), STEPS, STEPS)
    if not can_rehearse(line.forecast):
        return back
    plan = best_plan(line)
    aims = plan.chance >= WORTH_AIMING or problem.policy.gate.max_looks > 1
    return plan if aims else replace(back, worth=plan.worth)


def frozen(plan: Plan) -> PathRecord:
    line, steps = plan.line, slice(plan.first, plan.last + 1)
    return {
        "method": line.method,
        "rescores": line.rescores,
        "corrections": line.corrections[steps].tolist(),
        "offsets": line.offsets[steps].tolist(),
        "fallback": plan.fallback - plan.first,
        "closing": plan.closing,
    }
