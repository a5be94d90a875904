"""A review for Prefect's UI, a pull request's summary and the model card. Users' text stays text in all."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fairness_lib.records.audit import FilesAudit
from fairness_lib.records.ledger import Event
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import SIGNS, Block, Chart, Notes, ReportTable, Section, Summary
from fairness_lib.report.formatting import some, words
from fairness_lib.report.outline import run_report
from fairness_lib.report.sections.audit_summary import audit_summary
from fairness_lib.report.sections.provenance import origin_of
from fairness_lib.report.sections.rules import rules_table
from fairness_lib.report.sections.run import checks_of, results_table
from fairness_lib.report.sections.run_summary import answer_commands, outlook_of, run_summary
from fairness_lib.report.views import WORST_FIRST, TrainedRun, as_trained, state_of
from fairness_lib.report.wording.table import say
from fairness_lib.statements import Text, passage, with_codes
from fairness_lib.text import printable, without_secrets

# Inline markup, and what would open a list at the start of a line.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
_ADDRESS = re.compile(r"(?<![\w.:/@+-])([\w.:/@+-]*(?:://|www\.|@)[\w.:/@+-]*)", re.IGNORECASE)
_MOST_RULES, _MOST_REMARKS = 6, 3
_USES = {
    "audit": "only to measure, and to choose among models trained without them",
    "training": "to measure and to shape training; a decision needs none of them",
    "decision": "to measure, to shape training and, where the cut-offs below say so, in the decision",
}


def inert(text: Text) -> str:
    """Escape text so that Markdown shows it as written, on one line and with secrets masked.

    Prefect's UI makes a link of an address even when it is escaped, so addresses are set as code.
    """
    pieces = _ADDRESS.split(" ".join(printable(without_secrets(say(text))).split()))
    pieces[1::2] = [f"`{address}`" for address in pieces[1::2]]
    pieces[::2] = [html.escape(_MARKUP.sub(r"\\\g<0>", piece), quote=False) for piece in pieces[::2]]
    return _NUMBERED.sub(r"\1\\\2", "".join(pieces))


def review(run: RunRecord) -> str:
    """Return the Markdown that a reviewer reads beside the approval form."""
    report, trained = run_report(run), as_trained(run)
    parts = [f"# {inert(report.name)}", *_summary(report.summary)]
    if trained:
        parts += _block(rules_table(trained.final, trained.before), "##")
    if trouble := [result for result in (*checks_of(run), *run["guards"]) if result["status"] != "pass"]:
        parts += _block(results_table("Checks that did not pass", trouble), "##")
    parts += _sections(each for each in report.sections if each.essential)
    if state_of(run) == "waiting" and (commands := answer_commands(run)):
        parts += ["To answer on the command line:", "\n".join(f"    {command}" for command in commands)]
    # A reviewer in Prefect's UI cannot open a file on the server, so the rest of the report follows.
    parts += _sections(each for each in report.sections if not each.essential)
    return "\n\n".join(parts) + "\n"


def run_in_brief(run: RunRecord, *, trial: bool) -> str:
    """Return a screenful on a run, for a pull request."""
    summary, trained = run_summary(run := with_codes(run)), as_trained(run)
    recorded = f"{summary.standing} (run {run['run']}). {say(run['reason'])}"
    gate = f"A trial: nothing is recorded. {outlook_of(run)}" if trial else recorded
    rules = rules_table(trained.final, trained.before) if trained else None
    return _in_brief(run["name"], summary, rules, gate)


def audit_in_brief(audit: FilesAudit) -> str:
    return _in_brief(audit["name"], audit_summary(with_codes(audit)), rules_table(audit))


def _in_brief(name: str, summary: Summary, rules: ReportTable | None, gate: str = "") -> str:
    """Give the verdict, the worst rules and the gate's answer, then the first of each kind of remark."""
    parts = [f"## {SIGNS[summary.tone]} {inert(summary.headline)} ({inert(name)})", inert(summary.meaning)]
    if rules:
        rows = sorted(rules.rows, key=lambda row: WORST_FIRST.index(row.figures["Verdict"]))
        parts.append(_table(replace(rules, rows=rows[:_MOST_RULES])))
        parts += [f"And {len(rows) - _MOST_RULES:,} more, none worse."] if rows[_MOST_RULES:] else []
    remarks = {"Affected": summary.affected, "Cost": summary.cost, "Assumes": summary.assumptions}
    notes = [each for each in summary.cautions if say(each) not in gate]
    for label, said in {"Gate": [gate] if gate else [], **remarks, "Note": notes}.items():
        rest = f" (And {len(said) - _MOST_REMARKS:,} more.)" if said[_MOST_REMARKS:] else ""
        parts += [f"**{label}.** {' '.join(map(inert, said[:_MOST_REMARKS]))}{rest}"] if said else []
    return "\n\n".join(parts) + "\n"


def model_card(run: RunRecord, events: Sequence[Event]) -> str:
    """Return a run's model card. `events` are the model's history."""
    report, trained = run_report(run, events), as_trained(run)
    parts = [
        f"# Model card: {inert(report.name)}",
        *_summary(report.summary, most_cards=2),
        *(_block(Notes("The model", _description(trained)), "##") if trained else []),
        *_sections(report.sections),
    ]
    return "\n\n".join(parts) + "\n"


def _description(run: TrainedRun) -> list[Text]:
    policy, unchanged, method = run.policy, run.chosen == "baseline", words(run.chosen)
    if not (fitted := run.record.get("fitted")):
        adjusted = "not adjusted" if unchanged else f"adjusted by {method}"
        what = f"The baseline is {policy.model.estimator or policy.model.kind}, {adjusted}."
    elif unchanged:
        what = f"It was {origin_of(fitted)}, and is unchanged."
    else:
        what = f"It is an alternative to a model {origin_of(fitted)}, found by {method}."
    by_use: dict[str, list[str]] = {}
    for name in policy.sensitive:
        use = f"may be used {_USES[policy.mitigation.use_of(name)]}"
        by_use.setdefault(use if policy.trains else "were used to measure it", []).append(name)
    return [
        passage([what, run.choice["changed"] if run.choice and not unchanged else ""]),
        *(f"Sensitive attributes ({some(names, 40)}) {use}." for use, names in by_use.items()),
        "The evidence holds for people like those in its data. It has not been tried on others.",
    ]


def _summary(summary: Summary, most_cards: int = 3) -> list[str]:
    parts = _block(summary.change, "##") if summary.change else []
    parts.append(f"## {inert(summary.headline)}")
    parts.append(f"**{inert(summary.standing)}.** {inert(say(summary.meaning, 'signer'))}")
    parts += [inert(summary.subject)] if summary.subject else []
    for notes in [*summary.cards[:most_cards], *summary.below_the_cards]:
        if said := [say(each, "signer") for each in notes.sentences]:
            parts += _block(Notes(notes.title, said))
    return parts


def _sections(sections: Iterable[Section]) -> Iterator[str]:
    for section in sections:
        yield from filter(None, [f"## {inert(section.title)}", inert(section.lead)])
        yield from (part for block in section.blocks for part in _block(block))


def _block(block: Block, level: str = "###") -> list[str]:
    if isinstance(block, Chart):
        return _block(block.table, level)
    title = [f"{level} {inert(block.title)}"] if block.title else []
    if isinstance(block, Notes):
        return [*title, "\n".join(f"- {inert(sentence)}" for sentence in block.sentences)]
    return [*title, *([inert(block.note)] if block.note else []), _table(block)]


def _table(table: ReportTable) -> str:
    rule = ["--:" if table.holds_figures(place) else "---" for place in range(len(table.columns))]
    lines = [
        [*map(inert, table.columns), "Note"],
        [*rule, "---"],
        *([*map(inert, row.cells), inert(row.remark)] for row in table.rows),
    ]
    has_remarks = any(row.remark for row in table.rows)
    return "\n".join(f"| {' | '.join(cells if has_remarks else cells[:-1])} |" for cells in lines)
