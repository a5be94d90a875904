"""A monitored model's alarms, and its figures from window to window."""

from fairness_lib.arrays import Document
from fairness_lib.report.blocks import Badge, Block, Chart, Row, Section, Table, Trend
from fairness_lib.report.figures import BLANK, beside, capital, moment, whole, words
from fairness_lib.report.plain import is_ratio, limit_of, measured, title_of


def alarms_section(window: Document) -> Section:
    rows = [Row([capital(words(alarm["kind"])), alarm["detail"]]) for alarm in window["alarms"]]
    return Section("Alarms", "", [Table("", ["Kind", "Detail"], rows, labels=2)] if rows else [])


def trend_section(window: Document) -> Section:
    rules = window["audit"]["rules"] if window["audit"] else []
    # A window judged under other rules has figures that would not line up with these.
    trend = [each for each in window["trend"] if len(each["observed"]) == len(rules)]
    blocks = [_trend(rule, place, trend) for place, rule in enumerate(rules)] if trend else []
    return Section("Over time", "Each row is one batch of new rows, oldest first.", blocks)


def _trend(rule: Document, place: int, trend: list[Document]) -> Block:
    rows = [
        Row(
            [
                moment(each["at"]),
                str(each["version"]),
                whole(each["rows"]),
                beside(each["observed"][place], limit_of(rule)),
                Badge(each["verdict"]) if each["verdict"] else BLANK,
                Badge("alarm") if each["alarm"] else "no",
            ]
        )
        for each in trend
    ]
    columns = ["When", "Version", "Rows", capital(measured(rule)), "Verdict on all rules", "Alarm"]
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
    )
    return Chart(plot, table)
