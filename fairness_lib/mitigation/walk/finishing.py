"""Makes the candidate at which a walk stopped the choice. Only development rows shape it."""

from dataclasses import replace

import numpy as np

from fairness_lib.mitigation.search.alternatives import Entry, with_eased
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.walk.line import Line
from fairness_lib.models.path import Path
from fairness_lib.models.scorers.recalibrated import Recalibrated
from fairness_lib.models.training.recalibration import fit_curve
from fairness_lib.records.audit import WalkRecord
from fairness_lib.records.output import Files, Output
from fairness_lib.records.search import Attempt, CandidateRecord, Choice

_BASELINE = "The walk over the test rows ended at the baseline, with no correction."


def finish(
    problem: Problem, choice: Output[Choice], baseline: Files, path: Path, walk: WalkRecord
) -> Output[Choice]:
    """Return the choice with the walk's candidate as its model, and in its record of alternatives."""
    record: Choice = {**choice.record, "walk": walk}
    del record["path"]
    correction, step = walk["correction"], path.record["corrections"].index(walk["correction"])
    if correction == 1:
        return Output(record, files=choice.files)
    winner = next(each for each in record["candidates"] if each["chosen"])
    attempt: Attempt = {"candidates": [winner], "frontier": []}
    line = Line.of(problem, Output(attempt, choice.tables, choice.files))
    margins, edges = np.full((2, len(problem.sample)), np.nan)
    margins[line.forecast.positions] = line.margins_at(correction)
    edges[line.forecast.positions] = line.edges_at(correction) + path.record["offsets"][step]
    shared = np.flatnonzero(choice.tables["shared"]["shared"])
    entry = Entry(winner, margins, edges)
    record["alternatives"] = with_eased(problem, record["alternatives"], shared, entry, correction)
    if not correction:
        candidates = [_for_the_baseline(each) for each in record["candidates"]]
        return Output(
            {**record, "chosen": "baseline", "reason": _BASELINE, "candidates": candidates}, files=baseline
        )
    model = path.model(step)
    if model.cutoffs and line.rescores and not problem.reads_scores and not model.cutoffs.guessers:
        curve = fit_curve(margins, problem.sample)
        model = replace(model, scorer=Recalibrated(model.scorer, curve), cutoffs=model.cutoffs.mapped(curve))
    return Output(record, files=model.to_files())


def _for_the_baseline(record: CandidateRecord) -> CandidateRecord:
    if record["method"] == "baseline":
        return {**record, "chosen": True, "reason": _BASELINE}
    return {**record, "chosen": False, "reason": _BASELINE} if record["chosen"] else record
