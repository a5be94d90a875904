"""How those swapped in and out turn out, and where the score is furthest from the truth."""

from fairness_lib.records.evaluation import Outcomes, Swaps
from fairness_lib.report.blocks import Block, Notes, ReportTable, Row, Section
from fairness_lib.report.formatting import percent, share_span, whole
from fairness_lib.report.views import TrainedRun
from fairness_lib.report.wording.harms import condition_in_words


def turn_out_section(run: TrainedRun) -> Section:
    swapped = swaps_table(run.record.get("swaps") if run.before else None, run.baseline)
    lead = "Measured on the audited rows whose outcome is known. Other people may differ."
    return Section("How its decisions turn out", lead, [*swapped, *_segments_table(run)])


def swaps_table(swaps: Swaps | None, rival: str) -> list[Block]:
    if not swaps:
        return []
    rows = [
        Row(["Swapped in: favoured only by this model"], _figures(swaps["swapped_in"])),
        Row([f"Swapped out: favoured only by {rival}"], _figures(swaps["swapped_out"])),
    ]
    note = "No rate is given where the outcomes of under five people are known."
    return [ReportTable(f"How the people swapped turn out, against {rival}", ["People"], rows, note)]


def _segments_table(run: TrainedRun) -> list[Block]:
    if (segments := run.record.get("segments")) is None:
        return []
    rows = []
    for each in segments:
        figures = {"Predicted": percent(each["mean_score"]), "Selected": percent(each["selection_rate"])}
        if run.before:
            figures["Predicted before"] = percent(each["baseline_mean_score"])
            figures["Selected before"] = percent(each["baseline_selection_rate"])
        rows.append(Row([condition_in_words(each["condition"])], _figures(each) | figures))
    title = "Where the score is furthest from the truth"
    note = (
        "Segments whose predicted share of favourable outcomes is outside the range of the true one. "
        "Ranges allow for the number tried." + (f" “Before” is {run.baseline}." if run.before else "")
    )
    nothing = Notes(title, ["In no segment of a feature does it miss by more than chance."])
    return [ReportTable(title, ["Where"], rows, note) if rows else nothing]


def _figures(found: Outcomes) -> dict[str, str]:
    return {
        "Rows": whole(found["rows"]),
        "Outcome known": whole(found["labelled"]),
        "Favourable outcome": percent(found["label_rate"]),
        "Range": share_span(found["low"], found["high"]),
    }
