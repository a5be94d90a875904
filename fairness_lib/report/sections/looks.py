"""What a report says of evidence that was gathered over several looks, or that could be."""

import shlex

from fairness_lib.records.data import names_with
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import Badge, Row, Section, Table
from fairness_lib.report.formatting import some, whole


def looks_section(run: RunRecord) -> Section:
    if (look := run.get("look")) is None:
        return Section("Looks", "")
    rows, total = [], 0
    for number, step in enumerate(look["steps"], 1):
        total += step["rows"]
        counts = map(whole, (step["rows"], sum(step["left_out"].values()), total))
        rows.append(Row([f"Look {number}", *counts, _level(step["confidence"]), Badge(step["verdict"])]))
    columns = ["Look", "New rows", "Left out", "Rows in all", "Confidence", "Verdict"]
    lead = (
        f"This is look {look['number']} of at most {look['of']} at one unchanged model. Each look judges all "
        "rows so far, and a person counts once. It must be surer than the policy asks, so that all looks "
        f"together keep {_level(run['policy']['gate']['confidence'])} confidence."
    )
    note = (
        "Left out are people whom the model had met, copies, and rows that the policy excludes. The "
        "confidence holds if each batch was the rows that came, not picked or sized to suit the last look."
    )
    lead = " ".join([lead, *how_to_extend(run)])
    return Section("Evidence over time", lead, [Table("The looks so far", columns, rows, note=note)])


def which_look(run: RunRecord) -> list[str]:
    """Say which look a run is, and how many rows each one brought."""
    if (look := run.get("look")) is None:
        return []
    sizes = some([whole(step["rows"]) for step in look["steps"]], 30)
    together = _level(run["policy"]["gate"]["confidence"])
    return [f"Look {look['number']} of {look['of']}, on {sizes} rows. All looks keep {together} confidence."]


def how_to_extend(run: RunRecord, options: str = "") -> list[str]:
    """Say how more rows could settle an inconclusive run without retraining, where they could."""
    gate, final = run["policy"]["gate"], run["final"]
    still_open = run.get("state", "waiting") in ("waiting", "refused", "expired") and not run["version"]
    if not final or final["verdict"] != "inconclusive" or names_with("fail", run["guards"]) or not still_open:
        return []
    if look := run.get("look"):
        if look["number"] == look["of"]:
            return ["That was the last look, so more rows now need a new run."]
        return [f"To add new rows to this evidence: fairgate extend {shlex.quote(run['run'])} DATA{options}"]
    if (
        gate["evidence"] == "test"
        and gate["confidence"]
        and any(rule["more_rows"] for rule in final["rules"])
    ):
        return [
            "With gate.max_looks above 1, later rows could be added to a run's evidence without retraining."
        ]
    return []


def _level(confidence: float | None) -> str:
    return f"{100 * (confidence or 0):g}%"
