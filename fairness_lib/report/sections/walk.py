"""The walk over the test rows: what it proves, and each of its steps."""

from fairness_lib.records.audit import WalkRecord, WalkStep
from fairness_lib.report.blocks import Row, Section, Table
from fairness_lib.report.formatting import decimal, words
from fairness_lib.report.sections.alternatives import rule_columns
from fairness_lib.report.trained_run import TrainedRun

_ENDS = {"corrected": "The most corrected", "baseline": "The least corrected"}


def walk_section(run: TrainedRun) -> Section:
    if (walk := run.final.get("walk")) is None:
        return Section("The walk", "", [])
    columns, key = rule_columns(run)
    two_ended = walk["kind"] == "two-ended"

    def row(step: WalkStep) -> Row:
        end = [_ENDS[step["end"]]] * two_ended
        cells = [*end, f"{step['correction']:.1%}", *map(decimal, step["observed"])]
        outcome = "Proved" if step["passed"] else "Not proved, so the walk stopped"
        return Row([*cells, outcome], marked=step["correction"] == walk["correction"])

    note = (
        f"A correction of 0% is {run.baseline}, and 100% the model that {words(walk['method'])} gave. {key}"
    )
    headings = [*["From which end"] * two_ended, "Correction", *columns, "Outcome"]
    table = Table("Each step", headings, list(map(row, walk["steps"])), note=note.strip(), ends_in_words=True)
    return Section("The walk", _lead(walk), [table])


def _lead(walk: WalkRecord) -> str:
    how = (
        "They were audited from the most corrected one back, until one did not pass."
        if walk["kind"] == "back"
        else "From the most corrected end, the audit asked whether the gaps that the correction closes are "
        "within the limits; from the other, whether those that it opens are. Each end had half the allowed "
        "chance of error, and stopped at its first doubt."
    )
    outcome = (
        f"The model in this report has {walk['correction']:.1%} of the correction."
        if walk["proved"]
        else f"None was proved. This report is of the one named beforehand, at {walk['correction']:.1%}."
    )
    return (
        f"Before any test row was read, {walk['candidates']} candidates were put in order, by how much they "
        f"are corrected for fairness. {how} {outcome} Because the order was fixed, the chance of passing an "
        "unfair one is no greater than in a single audit."
    )
