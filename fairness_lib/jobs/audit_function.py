"""Lets the team's function decide on a policy's rows, for an audit that publishes nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairness_lib.data.ingest import read_again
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

    data = policy.data.model_copy(update={"window": None, "split": None, "test": "hash", "test_from": None})
    judged = policy.model_copy(update={"data": data, "decisions": None, "mitigation": Mitigation(budget=0)})
    dataset, sides = ingest_answers(judged, snapshot, keep_in)
    answers = as_it_is(dataset, judged).decide(dataset.inputs(np.arange(len(dataset))))
    answers.index = sides.index[sides["side"] != "excluded"]

    if policy.kind.regression:
        columns, decisions = {_DECISION: answers["prediction"]}, Decisions(column=_DECISION)
    elif levels := policy.model.levels:
        columns, decisions = {_DECISION: answers["level"]}, Decisions(column=_DECISION, levels=levels)
    else:
        columns, decisions = {_DECISION: answers["favourable"]}, Decisions(column=_DECISION, favourable=(1,))
    if policy.model.high_score and not policy.kind.regression:
        columns[_SCORE], decisions = answers["score"], decisions.model_copy(update={"score": _SCORE})
    table = read_again(sides.assign(side="test"), judged, snapshot, dataset.schema.given.names)
    repeats = dataset.facts["fitted"]["repeats"]
    notes = [*table.notes, statement("function_answered", function=policy.model.function, **repeats)]
    table = replace(table, frame=table.frame.join(pd.DataFrame(columns)), notes=notes)
    return policy.model_copy(update={"decisions": decisions}), table, repeats
