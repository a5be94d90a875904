"""Chooses, on development rows, the one model or the one path that meets the test rows."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from fairness_lib.errors import is_transient
from fairness_lib.mitigation.planning import has_no_groups
from fairness_lib.mitigation.runner import Search
from fairness_lib.mitigation.search.alternatives import compare_all, entries_of, shared_rows
from fairness_lib.mitigation.search.choice import (
    LIKELY,
    NO_GROUPS,
    by_merit,
    failed_method,
    own_record,
    pair_to_combine,
    why_chosen,
    why_lost,
)
from fairness_lib.mitigation.search.walking import walks
from fairness_lib.mitigation.walk.planning import frozen, plan_for
from fairness_lib.mitigation.walk.rehearsal import Plan
from fairness_lib.policy.allowed_methods import groups_are_measured
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.records.search import Assessment, Attempt, CandidateRecord, Choice

# Walks are rehearsed for this many of the best methods.
REHEARSED = 3


@dataclass(frozen=True)
class Finalist:
    output: Output[Attempt]
    plan: Plan | None = None

    @property
    def enough(self) -> bool:
        """Whether it needs no second method on top."""
        return self.output.record["enough"] or (self.plan is not None and self.plan.chance >= LIKELY)


def choose_among(
    search: Callable[[], Search], policy: Policy, assessed: Output[Assessment], tried: list[Output[Attempt]]
) -> Output[Choice]:
    """Return the best candidate's model and any path to walk, with the reason why each won or lost.

    If the best is not good enough, two methods are combined first. `search` is called only if needed.
    """
    outputs: list[Output[Attempt]] = [assessed, *tried]
    usable = [output for output in tried if own_record(output)["publishable"]]
    if has_no_groups(policy) or assessed.record["likely"]:
        best = Finalist(usable[0] if usable and has_no_groups(policy) else assessed)
    else:
        finalists = [Finalist(assessed), *_with_plans(search, policy, usable)]
        if not _best(finalists).enough and (combined := _combined(search, policy, usable)):
            outputs.append(combined)
            finalists += _with_plans(search, policy, [combined] * own_record(combined)["publishable"])
        best = _best(finalists)
    winner = own_record(best.output)
    reason = why_chosen(policy, winner, bool(tried), stays=assessed.record["likely"])
    if best.plan and best.plan.chance:
        chance = "over 99%" if best.plan.chance > 0.99 else f"{best.plan.chance:.0%}"
        reason = "Its walk was expected to cost the least."
        # The forecast takes estimated groups for known ones.
        reason += f" The chance of a pass was forecast at {chance}." * groups_are_measured(policy)
    if best.output is assessed and {own_record(each)["reason"] for each in tried} == {NO_GROUPS}:
        reason = NO_GROUPS

    def judged(record: CandidateRecord) -> CandidateRecord:
        why = reason if record is winner else why_lost(policy, record, winner)
        entry: CandidateRecord = {**record, "chosen": record is winner, "reason": why}
        entry.pop("merit", None)
        return entry

    choice: Choice = {
        "chosen": winner["method"],
        "reason": reason,
        "candidates": [judged(record) for output in outputs for record in output.record["candidates"]],
        "frontier": [point for output in outputs for point in output.record["frontier"]],
        "objective": assessed.record["objective"],
    }
    if has_no_groups(policy) or not any(output.files for output in tried):
        return Output(choice, files=best.output.files)
    entries = [entry for output in outputs for entry in entries_of(output)]
    choice["alternatives"] = compare_all(search().problem, entries, winner, reason)
    if best.plan is None:
        return Output(choice, files=best.output.files)
    tables = {**best.output.tables, "shared": pd.DataFrame({"shared": shared_rows(entries)})}
    return Output({**choice, "path": frozen(best.plan)}, tables, best.output.files)


def _with_plans(
    search: Callable[[], Search], policy: Policy, usable: list[Output[Attempt]]
) -> list[Finalist]:
    return [
        Finalist(output, plan_for(search().problem, output) if walks(policy) else None)
        for output in by_merit(usable)[:REHEARSED]
    ]


def _best(finalists: list[Finalist]) -> Finalist:
    """Return the one whose rehearsed walk is worth the most. If that aims at no pass, merit decides."""
    rehearsed = [(each.plan, each) for each in finalists if each.plan and each.plan.worth is not None]
    if rehearsed and (best := max(rehearsed, key=lambda pair: pair[0].worth or 0))[0].chance:
        return best[1]
    first = by_merit([each.output for each in finalists])[0]
    return next(each for each in finalists if each.output is first)


def _combined(
    search: Callable[[], Search], policy: Policy, usable: list[Output[Attempt]]
) -> Output[Attempt] | None:
    """Apply a second method on top of the best. A crash is a failed method, unless it may not recur."""
    if (pair := pair_to_combine(policy, usable)) is None:
        return None
    try:
        combined = search().combine(*pair)
    except Exception as error:
        if is_transient(error):
            raise
        return failed_method(f"{own_record(pair[0])['method']}+{pair[1]}", error)
    # At a blend of 0 the second method has added nothing.
    return None if own_record(combined)["settings"].get("blend") == 0 else combined
