"""The figures of each group: rates with intervals, mistakes, significance tests and impact ratios."""

from collections.abc import Iterator
from functools import partial

from fairness_lib.arrays import Document
from fairness_lib.audit.rates import RATES
from fairness_lib.report.blocks import Block, Chart, Estimate, Ranges, Row, Section, Table, trimmed
from fairness_lib.report.explanations import ESTIMATE, MEASURES, groups_by, measures_of
from fairness_lib.report.formatting import (
    BLANK,
    capital,
    decimal,
    group_name,
    p_value,
    percent,
    share_span,
    span,
    style_for,
    whole,
)
from fairness_lib.report.sections.rules import AFTER, BEFORE, MOST_PLOTTED
from fairness_lib.text import UNKNOWN

_MISTAKES = {
    "tp": "Rightly selected",
    "fp": "Wrongly selected",
    "fn": "Wrongly refused",
    "tn": "Rightly refused",
}
_OUTCOME_RATES = {"label_rate": "Favourable outcomes", "tpr": "TPR", "fpr": "FPR", "accuracy": "Accuracy"}


def groupings(audit: Document) -> list[list[str]]:
    """Those that a rule judges come first."""
    every = [tuple(entry["by"]) for entry in (*audit["rules"], *audit["groups"])]
    return [list(by) for by in dict.fromkeys(every) if groups_by(audit, list(by))]


def groups_section(audit: Document, before: Document | None = None) -> Section:
    level = 100 * (audit["confidence"] or 0.95)
    lead = (
        f"Each range is a {level:g}% confidence interval. Small groups have wide ones. A dash is undefined."
    )
    blocks = [
        rate_chart(groups_by(audit, by), groups_by(before, by) if before else [], key)
        for by in groupings(audit)
        for key in shown_measures(audit, by)
    ]
    return Section("Each group", lead, blocks)


def shown_measures(audit: Document, by: list[str]) -> list[str]:
    ruled = [key for rule in audit["rules"] if rule["by"] == by for key in measures_of(rule)]
    return list(dict.fromkeys([*ruled, "mean_prediction" if "rmse" in audit else "selection_rate"]))


def rate_chart(groups: list[Document], earlier: list[Document], key: str) -> Chart:
    by, estimated = " and ".join(groups[0]["by"]), groups[0].get("estimated", False)
    style = percent if key in RATES else style_for(group[key] for group in (*groups, *earlier))
    between = share_span if style is percent else partial(span, style=style)
    old = {tuple(group["group"]): group for group in earlier}
    rows = []
    for group in groups:
        was, low, high = _estimate(old.get(tuple(group["group"])), key)
        value, *bounds = _estimate(group, key)
        cells = [style(was), between(low, high), style(value), between(*bounds)]
        rows.append(Row([_label(group), _size(group), *cells]))
    measure = capital(("estimated " if estimated else "") + MEASURES[key])
    now = ["After", "Range after"] if old else ["Value", "Range"]
    columns = [capital(by), "Rows", "Before", "Range before", *now]
    table = Table(f"{measure}, by {by}", columns, rows, note=_key(groups))
    shown = _extremes(groups, key)
    series = {BEFORE: [_estimate(old.get(tuple(group["group"])), key) for group in shown]} if old else {}
    plot = Ranges(
        axis=measure,
        labels=[_label(group) for group in shown],
        series=series | {AFTER: [_estimate(group, key) for group in shown]},
        percent=style is percent,
    )
    note = f"{len(shown)} of {len(groups):,} groups: the lowest and the highest, judged groups first."
    return Chart(plot, trimmed(table, BLANK), note if len(shown) < len(groups) else "")


def _extremes(groups: list[Document], key: str) -> list[Document]:
    if len(groups) <= MOST_PLOTTED:
        return groups
    ranked = sorted((group for group in groups if group[key] is not None), key=lambda group: group[key])
    from_the_ends = sorted(
        range(len(ranked)), key=lambda at: (not ranked[at]["judged"], min(at, len(ranked) - 1 - at))
    )
    return [ranked[at] for at in sorted(from_the_ends[:MOST_PLOTTED])]


def _estimate(group: Document | None, key: str) -> Estimate:
    if group is None or group[key] is None:
        return None, None, None
    low, high = group["intervals"].get(key, (None, None))
    return group[key], low, high


def _is_small(group: Document) -> bool:
    return not group["judged"] and UNKNOWN not in group["group"]


def _label(group: Document) -> str:
    return group_name(group["group"]) + (" †" if _is_small(group) else "")


def _key(groups: list[Document]) -> str:
    said = [ESTIMATE] if groups[0].get("estimated") else []
    return " ".join([*said, *(["† Too small to judge."] if any(map(_is_small, groups)) else [])])


def _size(group: Document) -> str:
    """Nobody was counted into an estimated group."""
    return BLANK if group.get("estimated") else whole(group["rows"])


def outcomes_section(audit: Document) -> Section:
    tables = [_outcome_table(groups_by(audit, by), regression="rmse" in audit) for by in groupings(audit)]
    lead = (
        "Predictions beside the recorded outcomes. The typical error is the root mean square error."
        if "rmse" in audit
        else "Decisions beside the recorded outcomes. To be selected is to get the favourable decision. TPR "
        "is the share selected among those whose outcome was favourable, and FPR among those whose outcome "
        "was not."
    )
    return Section("Right and wrong", lead, [table for table in tables if len(table.columns) > 1])


def _outcome_table(groups: list[Document], *, regression: bool) -> Table:
    by, estimated = " and ".join(groups[0]["by"]), groups[0].get("estimated", False)
    if regression:
        columns = ["Average outcome", "Typical error"]
        style = style_for(group[key] for group in groups for key in ("mean_label", "rmse"))
        figures = [[style(group["mean_label"]), style(group["rmse"])] for group in groups]
    else:
        columns = [*_MISTAKES.values(), *_OUTCOME_RATES.values()]
        figures = [
            [BLANK if estimated else whole(group[key]) for key in _MISTAKES]
            + [percent(group[key]) for key in _OUTCOME_RATES]
            for group in groups
        ]
    rows = [Row([group_name(group["group"]), *cells]) for group, cells in zip(groups, figures, strict=True)]
    return trimmed(
        Table(f"{'Estimated, by' if estimated else 'By'} {by}", [capital(by), *columns], rows), BLANK
    )


def significance_section(audit: Document) -> Section:
    lead = (
        "Each group's selection rate beside a reference group's. The impact ratio is its rate over the "
        "highest judged rate. A p-value under 0.05 says that chance alone seldom gives such a difference; "
        "these are not corrected for the number of groups, and do not decide the verdict. The shortfall is "
        "how many more people would be selected at the two groups' common rate."
    )
    return Section("Impact ratios and tests", lead, list(_significance_tables(audit)))


def _significance_tables(audit: Document) -> Iterator[Block]:
    for by in groupings(audit):
        groups = groups_by(audit, by)
        if any(group.get("against_reference") for group in groups):
            yield _significance_table(by, [], [([], group) for group in groups])
    layered = {(tuple(rule["by"]), tuple(rule["within"])): rule for rule in audit["rules"] if rule["within"]}
    for rule in layered.values():
        entries = [(part["stratum"], group) for part in rule["strata"] for group in part.get("groups", ())]
        if entries:
            yield _significance_table(rule["by"], rule["within"], entries)


def _significance_table(by: list[str], within: list[str], entries: list[tuple[list[str], Document]]) -> Table:
    estimated, rows = entries[0][1]["estimated"], []
    for stratum, group in entries:
        test = group["against_reference"] or {}
        cells = [
            *([group_name(stratum)] if within else []),
            _label(group),
            _size(group),
            BLANK if estimated else whole(group["selected"]),
            percent(group["selection_rate"]),
            decimal(group["impact_ratio"]),
            group_name(test["reference"]) if test else BLANK,
            p_value(test.get("fisher_p")),
            BLANK if test.get("z") is None else f"{test['z']:z.2f}",
            p_value(test.get("z_p")),
            BLANK if test.get("shortfall") is None else f"{test['shortfall']:,.1f}",
        ]
        rows.append(Row(cells))
    names = [capital(" and ".join(each)) for each in (within, by) if each]
    figures = [
        "Rows",
        "Selected",
        "Rate",
        "Impact ratio",
        "Reference",
        "Fisher p",
        "z",
        "z-test p",
        "Shortfall",
    ]
    title = f"{'Estimated, by' if estimated else 'By'} {' and '.join(by)}"
    title += f", within each {' and '.join(within)}" if within else ""
    note = _key([group for _, group in entries])
    return trimmed(Table(title, [*names, *figures], rows, len(names), note), BLANK)


def ll144_section(tables: list[Document] | None) -> Section:
    lead = (
        "The tables that New York City's Local Law 144 asks for. The law sets no pass mark, and these tables "
        "do not make this an independent bias audit."
    )
    return Section("Local Law 144 tables", lead, [_ll144_table(table) for table in tables or ()])


def _ll144_table(table: Document) -> Table:
    rows = [
        Row(
            [
                group_name(row["group"]),
                whole(row["rows"]),
                whole(row["selected"]),
                percent(row["rate"]),
                "left out" if row["excluded"] else decimal(row["impact_ratio"]),
            ]
        )
        for row in table["rows"]
    ]
    note = f"People of unknown category: {table['unknown']:,}."
    if any(row["excluded"] for row in table["rows"]):
        note += " A category that is too small keeps its count and rate, and is left out of the ratios."
    return Table(table["title"], ["Category", "People", "Selected", "Rate", "Impact ratio"], rows, note=note)
