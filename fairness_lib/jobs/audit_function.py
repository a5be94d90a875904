"""Lets the team's function decide on a policy's rows, for an audit that publishes nothing."""

import sys
from dataclasses import replace

import numpy as np

from fairness_lib.data.columns import read_reached
from fairness_lib.data.ingest import read_again
from fairness_lib.data.knockouts import refusals
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.policy.inputs import Decisions
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.training import Mitigation
from fairness_lib.records.data import Repeats
from fairness_lib.statements import statement
from fairness_lib.storage.folder import Folder

_DECISION, _SCORE = "the function's decision", "the function's score"


def answered_rows(
    policy: Policy, snapshot: Snapshot, keep_in: Folder | None
) -> tuple[Policy, Table, Repeats]:
    """Return a policy whose [decisions] are the function's, all rows with those, and how well it repeats."""
    from fairness_lib.models.training.baseline import as_it_is, ingest_answers

    everyone = {"window": None, "split": None, "test": "hash", "test_from": None, "max_rows": sys.maxsize}
    data = policy.data.model_copy(update=everyone)
    given, model = (policy.decisions or Decisions()).model_copy(update={"trained_until": None}), policy.model
    if policy.top:  # No cut-off decides, so any will do.
        model = model.model_copy(update={"cutoff": None, "selection_rate": (0.5,), "levels": ()})
    changes = {"data": data, "model": model, "decisions": given, "mitigation": Mitigation(budget=0)}
    judged = policy.model_copy(update=changes)
    dataset, sides = ingest_answers(judged, snapshot, keep_in)
    answers = as_it_is(dataset, judged).decide(dataset.inputs(np.arange(len(dataset))))
    answers.index = sides.index[sides["side"] != "excluded"]
    pool, repeats, names = given.pool, dataset.facts["fitted"]["repeats"], dataset.schema.given.names
    table = read_again(sides.assign(side="test"), judged, snapshot, names, [pool] if pool else [])
    table.notes.append(statement("function_answered", function=model.function, **repeats))

    if top := policy.top:
        scores = answers["model_score"] * (1 if model.high_score == "favourable" else -1)
        # Those who are knocked out take nobody's place.
        frame = table.frame.assign(**{_SCORE: scores.mask(refusals(table, model.refuse).any(axis=1))})
        chosen = read_reached(replace(table, frame=frame), Decisions(column=_SCORE, pool=pool, top=top))
        answers["favourable"] = np.nan_to_num(chosen[answers.index])
    if policy.kind.regression:
        columns, decisions = {"prediction": _DECISION}, Decisions(column=_DECISION)
    else:
        columns = {"level" if model.levels else "favourable": _DECISION, "score": _SCORE}
        reading = {"levels": model.levels} if model.levels else {"favourable": (1,)}
        decisions = Decisions(column=_DECISION, score=model.high_score and _SCORE, pool=pool, **reading)
    table = replace(table, frame=table.frame.join(answers[list(columns)].rename(columns=columns)))
    return policy.model_copy(update={"decisions": decisions}), table, repeats
