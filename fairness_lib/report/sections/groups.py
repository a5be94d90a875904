"""The figures of each group: rates with intervals, mistakes, significance tests and impact ratios."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

from fairness_lib.policy.metrics import METRICS, DecisionKind, FigureName, RateName
from fairness_lib.records.audit import AuditRecord, GroupRecord, Ll144Table, SignificanceTests
from fairness_lib.report.blocks import Block, Chart, Estimate, Ranges, Row, Section, Table
from fairness_lib.report.formatting import (
    BLANK,
    Style,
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
from fairness_lib.report.sections.rules import CORRECTED, ESTIMATE
from fairness_lib.report.views import (
    MOST_PLOTTED,
    THIS_MODEL,
    Before,
    groupings,
    groups_by,
    kind_of,
    measure_of,
)
from fairness_lib.statements import passage
from fairness_lib.text import UNKNOWN

_WITH_UNLABELLED = "The counts are of labelled rows. The rates also draw on the rows with no label."


def groups_section(audit: AuditRecord, before: Before | None = None) -> Section:
    level = 100 * (audit["confidence"] or 0.95)
    lead = (
        f"Each range is a {level:g}% confidence interval. Small groups have wide ones. A dash is undefined."
    )
    if before and before.fitted:
        lead += " “Before” is the fitted model."
    blocks = [
        rate_chart(groups_by(audit, by), key, before)
        for by in groupings(audit)
        for key in shown_measures(audit, by)
    ]
    return Section("Each group", lead, blocks, essential=True)


def shown_measures(audit: AuditRecord, by: list[str]) -> list[FigureName]:
    """Return the figures to chart for a grouping: those that its rules compare, then the main one."""
    ruled = [key for rule in audit["rules"] if rule["by"] == by for key in METRICS[rule["metric"]].figures]
    always: FigureName = kind_of(audit).pick(yes_or_no="selection_rate", numeric="mean_prediction")
    return list(dict.fromkeys([*ruled, always]))


def rate_chart(groups: list[GroupRecord], key: FigureName, before: Before | None = None) -> Chart:
    """Chart one figure of each group, beside that under the baseline."""
    by, old = " and ".join(groups[0]["by"]), same_groups(before, groups)
    style = style_of(key, (*groups, *old.values()))
    between = share_span if style is percent else partial(span, style=style)
    headings = ("After", "Range after") if old else ("Value", "Range")
    rows = []
    for group in groups:
        was, low, high = _estimate(old.get(tuple(group["group"])), key)
        value, *bounds = _estimate(group, key)
        figures = {"Rows": size_of(group), "Before": style(was), "Range before": between(low, high)}
        rows.append(
            Row([label_of(group)], figures | {headings[0]: style(value), headings[1]: between(*bounds)})
        )
    measure = capital(("estimated " if groups[0].get("estimated") else "") + measure_of(key))
    table = Table(f"{measure}, by {by}", [capital(by)], rows, key_to(groups))
    shown = _extremes(groups, key)
    series = {THIS_MODEL: [_estimate(group, key) for group in shown]}
    if before and old:
        series = {before.heading: [_estimate(old.get(tuple(each["group"])), key) for each in shown]} | series
    plot = Ranges(measure, list(map(label_of, shown)), series, percent=style is percent)
    note = f"{len(shown)} of {len(groups):,} groups: the lowest and the highest, judged groups first."
    return Chart(plot, table.trimmed(), note if len(shown) < len(groups) else "")


def same_groups(before: Before | None, groups: list[GroupRecord]) -> dict[tuple[str, ...], GroupRecord]:
    """Return the baseline's records of these groups, by name."""
    return {tuple(each["group"]): each for each in groups_by(before.audit, groups[0]["by"])} if before else {}


def style_of(key: FigureName, groups: Iterable[GroupRecord]) -> Style:
    """Return the style in which these groups' figures are written: a rate's, or else the label's units."""
    return percent if key in get_args(RateName) else style_for(group[key] for group in groups)


def table_by(groups: list[GroupRecord], rows: list[Row], note: str) -> Table:
    """Return the table that has a row for each of these groups, less the figures that none has."""
    by = " and ".join(groups[0]["by"])
    title = f"{'Estimated, by' if groups[0].get('estimated') else 'By'} {by}"
    return Table(title, [capital(by)], rows, note).trimmed()


def _extremes(groups: list[GroupRecord], key: FigureName) -> list[GroupRecord]:
    if len(groups) <= MOST_PLOTTED:
        return groups
    ranked = sorted((group for group in groups if group[key] is not None), key=lambda group: group[key] or 0)
    from_the_ends = sorted(
        range(len(ranked)), key=lambda at: (not ranked[at]["judged"], min(at, len(ranked) - 1 - at))
    )
    return [ranked[at] for at in sorted(from_the_ends[:MOST_PLOTTED])]


def _estimate(group: GroupRecord | None, key: FigureName) -> Estimate:
    if group is None or group[key] is None:
        return None, None, None
    low, high = group["intervals"].get(key, (None, None))
    return group[key], low, high


def _is_small(group: GroupRecord) -> bool:
    return not group["judged"] and UNKNOWN not in group["group"]


def label_of(group: GroupRecord) -> str:
    return group_name(group["group"]) + (" †" if _is_small(group) else "")


def key_to(groups: list[GroupRecord]) -> str:
    """Return the note that says whether groups are estimated, and what the mark on a small one means."""
    said = [CORRECTED if groups[0].get("corrected") else ESTIMATE] if groups[0].get("estimated") else []
    return " ".join([*said, *(["† Too small to judge."] if any(map(_is_small, groups)) else [])])


def size_of(group: GroupRecord) -> str:
    return _counted(group, group["rows"])


def _counted(group: GroupRecord, rows: int | None) -> str:
    """Write a count of a group's rows, or a dash if it is estimated, since nobody was counted into it."""
    return BLANK if group.get("estimated") else whole(rows)


def outcomes_section(audit: AuditRecord) -> Section:
    tables = [_outcome_table(groups_by(audit, by), kind_of(audit)) for by in groupings(audit)]
    lead = kind_of(audit).pick(
        yes_or_no="Decisions beside the recorded outcomes. To be selected is to get the favourable decision. "
        "TPR is the share selected among those whose outcome was favourable, and FPR among those whose "
        "outcome was not.",
        numeric="Predictions beside the recorded outcomes. The typical error is the root mean square error.",
    )
    return Section("Right and wrong", lead, [table for table in tables if len(table.columns) > 1])


def _outcome_table(groups: list[GroupRecord], kind: DecisionKind) -> Table:
    figures = kind.pick(yes_or_no=_mistakes, numeric=_errors)(groups)
    rows = [Row([group_name(group["group"])], each) for group, each in zip(groups, figures, strict=True)]
    corrected = not groups[0].get("estimated") and any(group.get("corrected") for group in groups)
    return table_by(groups, rows, _WITH_UNLABELLED if corrected else "")


def _mistakes(groups: list[GroupRecord]) -> Iterator[dict[str, str]]:
    for group in groups:
        yield {
            "Rightly selected": _counted(group, group["tp"]),
            "Wrongly selected": _counted(group, group["fp"]),
            "Wrongly refused": _counted(group, group["fn"]),
            "Rightly refused": _counted(group, group["tn"]),
            "Favourable outcomes": percent(group["label_rate"]),
            "TPR": percent(group["tpr"]),
            "FPR": percent(group["fpr"]),
            "Accuracy": percent(group["accuracy"]),
        }


def _errors(groups: list[GroupRecord]) -> Iterator[dict[str, str]]:
    style = style_for(value for group in groups for value in (group["mean_label"], group["rmse"]))
    for group in groups:
        yield {"Average outcome": style(group["mean_label"]), "Typical error": style(group["rmse"])}


def significance_section(audit: AuditRecord) -> Section:
    lead = (
        "Each group's impact ratio is its selection rate over the reference's: the group that a rule names, "
        "or else the judged group with the highest rate. A p-value under 0.05 says that chance alone seldom "
        "gives such a difference; these are not corrected for the number of groups, and do not decide the "
        "verdict. The shortfall is how many more people would be selected at the two groups' common rate."
    )
    return Section("Impact ratios and tests", lead, list(_significance_tables(audit)))


def _significance_tables(audit: AuditRecord) -> Iterator[Block]:
    for by in groupings(audit):
        groups = groups_by(audit, by)
        if any(group.get("against_reference") for group in groups):
            yield _significance_table([], [([], group) for group in groups])
    layered = {(tuple(rule["by"]), tuple(rule["within"])): rule for rule in audit["rules"] if rule["within"]}
    for rule in layered.values():
        entries = [(part["stratum"], group) for part in rule["strata"] for group in part.get("groups", ())]
        if entries:
            yield _significance_table(rule["within"], entries)


def _significance_table(within: list[str], entries: list[tuple[list[str], GroupRecord]]) -> Table:
    """Test each group against its reference. An entry is a stratum and one of its groups."""
    references = {tuple(s): each["reference"] for s, group in entries if (each := group["against_reference"])}
    rows = []
    for stratum, group in entries:
        against, reference = group["against_reference"], references.get(tuple(stratum), [])
        is_reference = reference == group["group"]
        own_ratio = 1 if is_reference and group["selection_rate"] else None
        test: SignificanceTests = against or {}
        figures = {
            "Rows": size_of(group),
            "Selected": _counted(group, group["selected"]),
            "Rate": percent(group["selection_rate"]),
            "Reference": group_name(reference) if against or is_reference else BLANK,
            "Impact ratio": decimal(against["ratio"] if against else own_ratio),
            "Fisher p": p_value(test.get("fisher_p")),
            "z": BLANK if test.get("z") is None else f"{test['z']:z.2f}",
            "z-test p": p_value(test.get("z_p")),
            "Shortfall": BLANK if test.get("shortfall") is None else f"{test['shortfall']:,.1f}",
        }
        rows.append(Row([group_name(stratum), label_of(group)] if within else [label_of(group)], figures))
    groups = [group for _, group in entries]
    table, strata = table_by(groups, rows, key_to(groups)), " and ".join(within)
    if not within:
        return table
    return replace(
        table, title=f"{table.title}, within each {strata}", headings=[capital(strata), *table.headings]
    )


def ll144_section(tables: list[Ll144Table] | None) -> Section:
    lead = (
        "The tables that New York City's Local Law 144 asks for. Under that law, each ratio here is over the "
        "highest rate in its table. It sets no pass mark, and these tables do not make this an independent "
        "bias audit."
    )
    return Section("Local Law 144 tables", lead, [_ll144_table(table) for table in tables or ()])


def _ll144_table(table: Ll144Table) -> Table:
    rows = []
    for row in table["rows"]:
        counts = {"People": whole(row["rows"]), "Selected": whole(row["selected"])}
        ratio = "left out" if row["excluded"] else decimal(row["impact_ratio"])
        rows.append(
            Row([group_name(row["group"])], counts | {"Rate": percent(row["rate"]), "Impact ratio": ratio})
        )
    notes = [f"People of unknown category: {table['unknown']:,}.", *table["notes"]]
    if any(row["excluded"] for row in table["rows"]):
        notes.append("A category that is too small keeps its count and rate, and is left out of the ratios.")
    return Table(table["title"], ["Category"], rows, passage(notes))
