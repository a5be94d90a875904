"""A monitored model's alarms, and its figures from window to window."""

from dataclasses import replace

from fairness_lib.records.audit import RuleResult
from fairness_lib.records.monitoring import EditedFindings, TrendPoint, WindowRecord
from fairness_lib.report.blocks import Badge, Block, Chart, Row, Section, Table, Trend
from fairness_lib.report.explanations import is_ratio, limit_of, measured, title_of
from fairness_lib.report.formatting import beside, capital, moment, named, number, percent, span, whole, words
from fairness_lib.report.sections.rules import rules_table
from fairness_lib.report.wording.table import say
from fairness_lib.text import count

_SHIFTS = {
    "selection_rate": "Share selected",
    "mean_prediction": "Average prediction",
    "group_mix": "Share of all rows",
    "tpr": "Share rightly selected (TPR)",
    "fpr": "Share wrongly selected (FPR)",
    "error": "Typical error",
}


def alarms_section(window: WindowRecord) -> Section:
    rows = [Row([capital(words(alarm["kind"])), say(alarm["detail"])]) for alarm in window["alarms"]]
    return Section("Alarms", "", [Table("", ["Kind", "Detail"], rows, labels=2)] if rows else [])


def edited_note(edited: EditedFindings, version: int) -> str:
    """Say that the policy has been edited, and what the edited one makes of the same rows."""
    keys = ", ".join(dict.fromkeys(change["key"] for change in edited["changes"]))
    alarms = count(len(edited["alarms"]), "alarm") if edited["alarms"] else "no alarm"
    result = (
        f"The edited policy cannot judge these rows: {say(edited['problem'])}"
        if edited["problem"]
        else f"Under the edited policy the verdict would be {edited['verdict']}, with {alarms}."
    )
    return (
        f"Version {version} is judged by the policy that it was approved under, "
        f"which has since been edited ({keys}). {result}"
    )


def edited_section(window: WindowRecord) -> Section:
    """Set the rules as they were approved beside the rules as they now read."""
    title = "The policy has been edited"
    if not (edited := window.get("edited")):
        return Section(title, "", [])
    audits = {"As approved, which counts": window["audit"], "As edited": edited["audit"]}
    tables: list[Block] = [replace(rules_table(each), title=name) for name, each in audits.items() if each]
    return Section(title, edited_note(edited, window["version"]), tables)


def shifts_section(window: WindowRecord) -> Section:
    """Set each group's figures beside those at approval, alarms first."""
    rows = []
    for change in sorted(window["changes"], key=lambda change: not change["alarm"]):
        style = number if change["kind"] in ("mean_prediction", "error") else percent
        cells = [
            _SHIFTS[change["kind"]],
            named(change["by"], change["group"]),
            style(change["before"]),
            style(change["now"]),
            span(change["low"], change["high"], style),
            Badge("alarm") if change["alarm"] else "no",
        ]
        rows.append(Row(cells))
    table = Table(
        "", ["Figure", "Group", "At approval", "Now", "Range of the change", "Alarm"], rows, labels=2
    )
    lead = "An alarm needs a change that is both large enough to matter and too large to be chance."
    return Section("Since the model was approved", lead, [table] if rows else [])


def pooled_lines(window: WindowRecord) -> list[str]:
    """Return each rule's figure over the latest windows together, where there are several."""
    if not (pooled := window.get("pooled")) or pooled["windows"] < 2:
        return []
    return [
        f"{capital(title_of(rule))}: {beside(figure, limit_of(rule))} over the last "
        f"{pooled['windows']} windows ({count(pooled['rows'], 'row')})."
        for rule, figure in zip(window["audit"]["rules"], pooled["observed"], strict=True)
        if figure is not None
    ]


def trend_section(window: WindowRecord) -> Section:
    blocks = [_trend(rule, place, window["trend"]) for place, rule in enumerate(window["audit"]["rules"])]
    lead = "Each row is one window of new rows, oldest first."
    if pooled := window.get("pooled"):
        lead += (
            " A small window's figure is mostly noise. The pooled figure is that of the version's latest "
            f"windows together: now {whole(pooled['windows'])}, with {count(pooled['rows'], 'row')}."
        )
    return Section("Over time", lead, blocks)


def _trend(rule: RuleResult, place: int, trend: list[TrendPoint]) -> Block:
    versions = ["Version"] if len({each["version"] for each in trend}) > 1 else []
    pooled = [each["pooled"][place] if "pooled" in each else None for each in trend]
    rows = [
        Row(
            [
                moment(each["at"]),
                *([str(each["version"])] if versions else []),
                whole(each["rows"]),
                beside(each["observed"][place], limit_of(rule)),
                beside(together, limit_of(rule)),
                Badge("alarm") if each["alarm"] else "no",
                Badge(each["verdict"]),
            ]
        )
        for each, together in zip(trend, pooled, strict=True)
    ]
    columns = ["When", *versions, "Rows", capital(measured(rule)), "Pooled", "Alarm", "Verdict on all rules"]
    table = Table(capital(title_of(rule)), columns, rows)
    values = [each["observed"][place] for each in trend]
    if all(value is None for value in values):
        return table
    plot = Trend(
        axis=capital(measured(rule)),
        labels=[moment(each["at"]).removesuffix(" UTC") for each in trend],
        values=values,
        alarms=[each["alarm"] for each in trend],
        limit=limit_of(rule),
        limit_is_floor=is_ratio(rule),
        pooled=pooled,
    )
    return Chart(plot, table)
