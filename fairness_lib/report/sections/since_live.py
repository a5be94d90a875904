"""A candidate beside the version that it would replace: what its data changed, and how the two decide."""

from collections.abc import Iterator
from itertools import product

from fairness_lib.records.audit import AuditRecord, RuleResult
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import Badge, Block, Notes, Row, Section, Table, trimmed
from fairness_lib.report.explanations import (
    groups_by,
    kind_of,
    limit_in_words,
    limit_of,
    measure_of,
    measured,
    title_of,
)
from fairness_lib.report.formatting import (
    BLANK,
    beside,
    capital,
    day,
    decimal,
    moment,
    named,
    number,
    percent,
    sentence,
    some,
    whole,
)
from fairness_lib.report.sections.groups import groupings, shown_measures
from fairness_lib.report.sections.rules import AFTER, MOST_PLOTTED
from fairness_lib.report.sections.run_summary import objective_of
from fairness_lib.report.trained_run import TrainedRun
from fairness_lib.report.wording.table import say
from fairness_lib.text import count

# The checks that hold a run's data against the live version's.
_AGAINST_LIVE = ("label_rate_drift", "group_changes", "schema")


def data_changes(run: RunRecord, live: RunRecord, version: int) -> list[Block]:
    """Set the data of a run beside that of the live version's run."""
    if run["hashes"]["data"] == live["hashes"]["data"]:
        return [Notes("The data", [f"It is the very data that version {version} was made from."])]
    then, now = _about_the_data(live), _about_the_data(run)
    rows = [Row([name, then.get(name, BLANK), now.get(name, BLANK)]) for name in {**then, **now}]
    doubts = [
        sentence(say(check["detail"]))
        for check in run["checks"]
        if check["name"] in _AGAINST_LIVE and check["status"] != "pass"
    ]
    table = Table("The data", ["Item", f"Version {version}", AFTER], rows)
    return [table, Notes("", [*_file_changes(run, live), *doubts] or ["The same rows are read otherwise."])]


def _about_the_data(run: RunRecord) -> dict[str, str]:
    facts = {"Rows read": whole(run["rows"]["read"]), "Rows left out": whole(run["rows"]["excluded"])}
    if unlabelled := run["rows"].get("unlabelled"):
        facts["Rows with no known outcome"] = whole(unlabelled)
    if (final := run["final"]) is None:
        return facts
    facts["Rows audited"] = whole(final["rows"])
    if period := final.get("period"):
        facts["Newest row audited"] = day(period["last"])
    for by in (by for by in groupings(final) if len(by) == 1):
        for group in groups_by(final, by)[:MOST_PLOTTED]:
            facts[f"Share of those, {by[0]}: {group['group'][0]}"] = percent(group["rows"] / final["rows"])
    return facts


def _file_changes(run: RunRecord, live: RunRecord) -> Iterator[str]:
    then, now = ({file["name"]: file["sha256"] for file in each["files"]} for each in (live, run))
    changes = {
        "New files": [name for name in now if name not in then],
        "Changed files": [name for name in now if then.get(name, now[name]) != now[name]],
        "Files no longer read": [name for name in then if name not in now],
    }
    return (f"{what}: {some(names, 6)}." for what, names in changes.items() if names)


def side_by_side(run: TrainedRun, live: RunRecord | None) -> Section:
    """Set the candidate's figures beside the live version's. `live` is the run that it was compared with."""
    title, champion, final = "Both models side by side", run.record["champion"], run.final
    if champion is None or champion["difference"] is None:
        why = (
            "No version was live when it was made." if champion is None else sentence(say(champion["detail"]))
        )
        return Section("The model in figures", why, [_figures(run, None, "", [])])
    rival, (name, style) = f"Version {champion['version']}", objective_of(run)
    shared = "the same rows" if champion["rows"] >= final["rows"] else "those of them that did not train it"
    lead = (
        f"Both are judged by this policy's rules: this model on {count(final['rows'], 'audited row')}, "
        f"and {rival.lower()} on {shared}."
    )
    objective = [style(champion["objective_live"]), style(champion["objective_candidate"])]
    first = [Row([f"{capital(name)}, on the rows that they share", *objective])]
    if live:
        first[:0] = [
            Row(["Made", moment(live["started"]), moment(run.record["started"])]),
            Row(["Adjusted for fairness", *(_adjustment(each) for each in (live, run.record))]),
        ]
    return Section(title, lead, [_figures(run, champion["audit"], rival, first)])


def _adjustment(run: RunRecord) -> str:
    return "no" if run["chosen"] in (None, "baseline") else "yes"


def _figures(run: TrainedRun, other: AuditRecord | None, rival: str, first: list[Row]) -> Table:
    theirs = dict(_rows_of(other)) if other else {}
    rows = [Row([name, theirs.get(name, BLANK), cell]) for name, cell in _rows_of(run.final)]
    return trimmed(Table("", ["Figure", rival, AFTER], [*first, *rows]), BLANK)


def _rows_of(audit: AuditRecord) -> Iterator[tuple[str, str]]:
    if (auc := audit.get("auc")) is not None:
        yield "How well it ranks people (AUC; 0.5 is chance)", decimal(auc)
    if audit["selection_rate"] is not None:
        yield "Share selected, of everyone", percent(audit["selection_rate"])
    for rule in audit["rules"]:
        yield from _rule_rows(rule)
    style = kind_of(audit).pick(yes_or_no=percent, numeric=number)
    for by in map(list, dict.fromkeys(tuple(rule["by"]) for rule in audit["rules"])):
        judged = [group for group in groups_by(audit, by) if group["judged"]][:MOST_PLOTTED]
        for key, group in product(shown_measures(audit, by)[:2], judged):
            yield (
                f"{capital(measure_of(key))}, {' and '.join(by)}: {named(by, group['group'])}",
                style(group[key]),
            )


def _rule_rows(rule: RuleResult) -> Iterator[tuple[str, str]]:
    title = capital(title_of(rule))
    yield f"{title}: {measured(rule)}, {limit_in_words(rule)}", beside(rule["observed"], limit_of(rule))
    if rule["low"] is not None and rule["high"] is not None:
        ends = (beside(end, limit_of(rule)) for end in (rule["low"], rule["high"]))
        yield f"{title}: its plausible range", " to ".join(ends)
    yield f"{title}: verdict on that limit of {limit_of(rule):g}", Badge(rule["verdict"])
