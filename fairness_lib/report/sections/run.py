"""What only a run has: who gained and lost, checks, cut-offs and the live model."""

from typing import assert_never

from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.data import CheckResult
from fairness_lib.records.evaluation import GroupChange, ModelComparison
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import (
    Badge,
    Bars,
    Block,
    Chart,
    Notes,
    Row,
    Section,
    Table,
    trimmed,
)
from fairness_lib.report.formatting import BLANK, capital, group_name, sentence, span, style_for, whole, words
from fairness_lib.report.sections.rules import MOST_PLOTTED, rules_table
from fairness_lib.report.sections.run_summary import checks_of, is_estimated, objective_of
from fairness_lib.report.trained_run import TrainedRun
from fairness_lib.report.wording.table import say
from fairness_lib.statements import Text


def changes_section(run: TrainedRun) -> Section:
    lead = (
        f"The same people, decided by {run.baseline} and by this one. A gap can be closed by "
        "only making one group worse off, so look at both sides."
    )
    by_grouping: dict[tuple[str, ...], list[GroupChange]] = {}
    for change in run.record["changes"] if run.before else ():
        # Nobody is known to belong to an estimated group, so nobody can be counted in one.
        if not is_estimated(run.record, change["by"]):
            by_grouping.setdefault(tuple(change["by"]), []).append(change)
    ruled = {tuple(rule["by"]) for rule in run.final["rules"]}
    charts = {by: _changes_chart(changes, run.kind) for by, changes in by_grouping.items()}
    blocks: list[Block] = [chart if by in ruled else chart.table for by, chart in charts.items()]
    return Section("Who gained and who lost", lead, blocks)


def _changes_chart(changes: list[GroupChange], kind: DecisionKind) -> Chart:
    by = " and ".join(changes[0]["by"])
    largest = sorted((change for change in changes if change["rows"]), key=lambda change: -change["rows"])
    shown = [change for change in changes if change in largest[:MOST_PLOTTED]]
    labels = [group_name(change["group"]) for change in shown]
    match kind:
        case DecisionKind.YES_OR_NO:
            shares = {
                "Gained": [change["gained"] / change["rows"] for change in shown],
                "Lost": [-change["lost"] / change["rows"] for change in shown],
            }
            plot = Bars("Share of the group whose decision changed", labels, shares, percent=True)
            heading, nets = "Net", [whole(change["gained"] - change["lost"]) for change in changes]
        case DecisionKind.NUMERIC:
            means = [change["mean_change"] for change in changes]
            plot = Bars(
                "Change in the average prediction", labels, {"": [c["mean_change"] or 0 for c in shown]}
            )
            heading, nets = "Average change", list(map(style_for(means), means))
        case _:
            assert_never(kind)
    rows = [
        Row([group_name(each["group"]), *map(whole, (each["rows"], each["gained"], each["lost"])), net])
        for each, net in zip(changes, nets, strict=True)
    ]
    columns = [capital(by), "Rows", "Gained", "Lost", heading]
    note = f"The {len(shown)} largest groups." if len(shown) < len(largest) else ""
    return Chart(plot, trimmed(Table(f"By {by}", columns, rows), BLANK), note)


def checks_section(run: RunRecord) -> Section:
    lead = (
        "Data checks come first, and include drift since the live model. A failed one stops the "
        "run. Safeguards refuse a useless model whatever its gaps, and cannot be waived."
    )
    tables = [results_table("Data checks", checks_of(run)), results_table("Safeguards", run["guards"])]
    return Section("Checks and drift", lead, [table for table in tables if table.rows])


def results_table(title: str, results: list[CheckResult] | None) -> Table:
    """List checks or guards, the failed ones first."""
    ordered = sorted(results or (), key=lambda result: ("fail", "warn", "pass").index(result["status"]))
    rows = [
        Row([Badge(each["status"]), capital(words(each["name"])), say(each["detail"])]) for each in ordered
    ]
    return Table(title, ["Result", "Check", "Detail"], rows, labels=3)


def thresholds_section(run: RunRecord) -> Section:
    thresholds = run["thresholds"]
    if not thresholds:
        return Section("How it decides", "")
    if own := thresholds.get("model_cutoff"):
        cutoff = _cutoff(own["cutoff"])
        side = f"{cutoff} or more" if own["high_score"] == "favourable" else f"under {cutoff}"
        lead = f"The decision is favourable where the fitted model's own score is {side}."
        return Section(
            "How it decides", lead, [Table("Cut-offs", ["For", "Cut-off"], [Row(["Everyone", cutoff])])]
        )
    rows = [
        Row([group_name(each["group"]) or "Everyone", _cutoff(each["cutoff"])])
        for each in thresholds["cutoffs"]
    ]
    if thresholds["fallback"] is not None and thresholds["by"] and not thresholds["inferred"]:
        rows.append(Row(["Any other group", _cutoff(thresholds["fallback"])]))
    group = capital(("inferred " if thresholds["inferred"] else "") + " and ".join(thresholds["by"])) or "For"
    block = Table("Cut-offs", [group, "Cut-off"], rows) if rows else Notes("", ["There is no cut-off."])
    return Section("How it decides", sentence(say(thresholds["rule"])), [block])


def _cutoff(value: float) -> str:
    return f"{value:.6g}"


def comparison_section(run: TrainedRun) -> Section:
    """Set the model beside the live one, and beside any decisions made elsewhere."""
    champion, incumbent, blocks = run.record["champion"], run.record["incumbent"], []
    if champion:
        blocks += _comparison(
            run, champion, f"The live model, version {champion['version']}", f"Version {champion['version']}"
        )
    if incumbent:
        blocks += _comparison(
            run, incumbent, "The decisions made elsewhere", "The incumbent", incumbent["warning"]
        )
    first = [Notes("", ["No model was live under this name when this run was made."])] * (not champion)
    lead = "Both are scored on the same rows." if blocks else ""
    return Section("Against the live model", lead, [*first, *blocks])


def _comparison(
    run: TrainedRun, other: ModelComparison, title: str, rival: str, warning: Text | None = None
) -> list[Block]:
    name, style = objective_of(run)
    said = [sentence(say(text)) for text in (other["detail"], warning) if text]
    if other["objective_live"] is None:
        return [Notes(title, said)]
    figures = map(style, (other["objective_live"], other["objective_candidate"], other["difference"]))
    row = Row([capital(name), whole(other["rows"]), *figures, span(other["low"], other["high"], style)])
    columns = ["Measure", "Rows", rival, "This model", "Difference", "Range"]
    blocks: list[Block] = [Table(title, columns, [row], note=" ".join(said))]
    if other["audit"]:
        rules = rules_table(other["audit"])
        blocks.append(Table(f"{title}, under this policy's rules", rules.columns, rules.rows))
    return blocks
