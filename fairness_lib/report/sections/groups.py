"""The figures of each group: rates with intervals, mistakes, significance tests and impact ratios."""

from collections.abc import Iterator
from functools import partial
from typing import Literal, assert_never

from fairness_lib.audit.rates import RATES
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.metrics import METRICS, FigureName, RateName
from fairness_lib.records.audit import AuditRecord, GroupRecord, Ll144Table, SignificanceTests
from fairness_lib.report.blocks import Block, Chart, Estimate, Ranges, Row, Section, Table, trimmed
from fairness_lib.report.explanations import CORRECTED, ESTIMATE, groups_by, kind_of, measure_of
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
from fairness_lib.report.sections.rules import AFTER, MOST_PLOTTED
from fairness_lib.report.trained_run import BEFORE
from fairness_lib.report.wording.table import say
from fairness_lib.text import UNKNOWN

_MISTAKES: dict[Literal["tp", "fp", "fn", "tn"], str] = {
    "tp": "Rightly selected",
    "fp": "Wrongly selected",
    "fn": "Wrongly refused",
    "tn": "Rightly refused",
}
_OUTCOME_RATES: dict[RateName, str] = {
    "label_rate": "Favourable outcomes",
    "tpr": "TPR",
    "fpr": "FPR",
    "accuracy": "Accuracy",
}
_WITH_UNLABELLED = "The counts are of labelled rows. The rates also draw on the rows with no label."


def groupings(audit: AuditRecord) -> list[list[str]]:
    """Return the attributes and intersections that an audit has groups for, those with a rule first."""
    every = [tuple(rule["by"]) for rule in audit["rules"]] + [tuple(group["by"]) for group in audit["groups"]]
    return [list(by) for by in dict.fromkeys(every) if groups_by(audit, list(by))]


def groups_section(audit: AuditRecord, before: AuditRecord | None = None, earlier: str = BEFORE) -> Section:
    level = 100 * (audit["confidence"] or 0.95)
    lead = (
        f"Each range is a {level:g}% confidence interval. Small groups have wide ones. A dash is undefined."
    )
    if before and earlier != BEFORE:
        lead += f" “Before” is {earlier.lower()}."
    blocks = [
        rate_chart(groups_by(audit, by), groups_by(before, by) if before else [], key, earlier)
        for by in groupings(audit)
        for key in shown_measures(audit, by)
    ]
    return Section("Each group", lead, blocks)


def shown_measures(audit: AuditRecord, by: list[str]) -> list[FigureName]:
    """Return the figures to chart for a grouping: those that its rules compare, then the main one."""
    ruled = [key for rule in audit["rules"] if rule["by"] == by for key in METRICS[rule["metric"]].figures]
    always: FigureName = kind_of(audit).pick(yes_or_no="selection_rate", numeric="mean_prediction")
    return list(dict.fromkeys([*ruled, always]))


def rate_chart(
    groups: list[GroupRecord], before: list[GroupRecord], key: FigureName, earlier: str = BEFORE
) -> Chart:
    """Chart one figure of each group, beside that under the baseline, which `earlier` names."""
    by, estimated = " and ".join(groups[0]["by"]), groups[0].get("estimated", False)
    style = percent if key in RATES else style_for(group[key] for group in (*groups, *before))
    between = share_span if style is percent else partial(span, style=style)
    old = {tuple(group["group"]): group for group in before}
    rows = []
    for group in groups:
        was, low, high = _estimate(old.get(tuple(group["group"])), key)
        value, *bounds = _estimate(group, key)
        cells = [style(was), between(low, high), style(value), between(*bounds)]
        rows.append(Row([label_of(group), size_of(group), *cells]))
    measure = capital(("estimated " if estimated else "") + measure_of(key))
    now = ["After", "Range after"] if old else ["Value", "Range"]
    columns = [capital(by), "Rows", "Before", "Range before", *now]
    table = Table(f"{measure}, by {by}", columns, rows, note=key_to(groups))
    shown = _extremes(groups, key)
    series = {earlier: [_estimate(old.get(tuple(group["group"])), key) for group in shown]} if old else {}
    plot = Ranges(
        axis=measure,
        labels=[label_of(group) for group in shown],
        series=series | {AFTER: [_estimate(group, key) for group in shown]},
        percent=style is percent,
    )
    note = f"{len(shown)} of {len(groups):,} groups: the lowest and the highest, judged groups first."
    return Chart(plot, trimmed(table, BLANK), note if len(shown) < len(groups) else "")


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
    said = [CORRECTED if groups[0].get("corrected") else ESTIMATE] if groups[0].get("estimated") else []
    return " ".join([*said, *(["† Too small to judge."] if any(map(_is_small, groups)) else [])])


def size_of(group: GroupRecord) -> str:
    """Write a group's rows, or a dash if it is estimated, since nobody was counted into it."""
    return BLANK if group.get("estimated") else whole(group["rows"])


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
    by, estimated = " and ".join(groups[0]["by"]), groups[0].get("estimated", False)
    match kind:
        case DecisionKind.YES_OR_NO:
            columns = [*_MISTAKES.values(), *_OUTCOME_RATES.values()]
            figures = [
                [BLANK if estimated else whole(group[key]) for key in _MISTAKES]
                + [percent(group[key]) for key in _OUTCOME_RATES]
                for group in groups
            ]
        case DecisionKind.NUMERIC:
            columns = ["Average outcome", "Typical error"]
            style = style_for(value for group in groups for value in (group["mean_label"], group["rmse"]))
            figures = [[style(group["mean_label"]), style(group["rmse"])] for group in groups]
        case _:
            assert_never(kind)
    rows = [Row([group_name(group["group"]), *cells]) for group, cells in zip(groups, figures, strict=True)]
    title = f"{'Estimated, by' if estimated else 'By'} {by}"
    note = _WITH_UNLABELLED if not estimated and any(group.get("corrected") for group in groups) else ""
    return trimmed(Table(title, [capital(by), *columns], rows, note=note), BLANK)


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
            yield _significance_table(by, [], [([], group) for group in groups])
    layered = {(tuple(rule["by"]), tuple(rule["within"])): rule for rule in audit["rules"] if rule["within"]}
    for rule in layered.values():
        entries = [(part["stratum"], group) for part in rule["strata"] for group in part.get("groups", ())]
        if entries:
            yield _significance_table(rule["by"], rule["within"], entries)


def _significance_table(
    by: list[str], within: list[str], entries: list[tuple[list[str], GroupRecord]]
) -> Table:
    estimated, rows = entries[0][1]["estimated"], []
    references = {tuple(s): each["reference"] for s, group in entries if (each := group["against_reference"])}
    for stratum, group in entries:
        is_reference = references.get(tuple(stratum)) == group["group"]
        against = group["against_reference"]
        test: SignificanceTests = against or {}
        cells = [
            *([group_name(stratum)] if within else []),
            label_of(group),
            size_of(group),
            BLANK if estimated else whole(group["selected"]),
            percent(group["selection_rate"]),
            group_name(references[tuple(stratum)]) if against or is_reference else BLANK,
            decimal(against["ratio"] if against else 1 if is_reference and group["selection_rate"] else None),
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
        "Reference",
        "Impact ratio",
        "Fisher p",
        "z",
        "z-test p",
        "Shortfall",
    ]
    title = f"{'Estimated, by' if estimated else 'By'} {' and '.join(by)}"
    title += f", within each {' and '.join(within)}" if within else ""
    note = key_to([group for _, group in entries])
    return trimmed(Table(title, [*names, *figures], rows, len(names), note), BLANK)


def ll144_section(tables: list[Ll144Table] | None) -> Section:
    lead = (
        "The tables that New York City's Local Law 144 asks for. Under that law, each ratio here is over the "
        "highest rate in its table. It sets no pass mark, and these tables do not make this an independent "
        "bias audit."
    )
    return Section("Local Law 144 tables", lead, [_ll144_table(table) for table in tables or ()])


def _ll144_table(table: Ll144Table) -> Table:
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
    note = " ".join([f"People of unknown category: {table['unknown']:,}.", *map(say, table["notes"])])
    if any(row["excluded"] for row in table["rows"]):
        note += " A category that is too small keeps its count and rate, and is left out of the ratios."
    return Table(
        say(table["title"]), ["Category", "People", "Selected", "Rate", "Impact ratio"], rows, note=note
    )
