"""The review for Prefect's artifacts and the model card. Users' text cannot become markup in either."""

import html
import re
from collections.abc import Sequence

from fairness_lib.records.ledger import Event
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import Block, Chart, Notes, Section, Summary, Table
from fairness_lib.report.explanations import method_in_words
from fairness_lib.report.formatting import some
from fairness_lib.report.outline import run_outline
from fairness_lib.report.sections.fitted import origin_of
from fairness_lib.report.sections.groups import groups_section
from fairness_lib.report.sections.provenance import run_record
from fairness_lib.report.sections.rules import rules_table
from fairness_lib.report.sections.run import comparison_section, results_table
from fairness_lib.report.sections.run_summary import (
    answer_commands,
    checks_of,
    run_summary,
    standing_of,
    state_of,
)
from fairness_lib.report.trained_run import TrainedRun, as_trained, trains
from fairness_lib.text import printable, without_secrets

# Inline markup, and what would open a list at the start of a line.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
_ADDRESS = re.compile(r"(?<![\w.:/@+-])([\w.:/@+-]*(?:://|www\.|@)[\w.:/@+-]*)", re.IGNORECASE)
_USES = {
    "audit": "only to measure, and to choose among models trained without them",
    "training": "to measure and to shape training; a decision needs none of them",
    "decision": "to measure, to shape training and, where the cut-offs below say so, in the decision",
}


def inert(text: str) -> str:
    """Escape text so that Markdown shows it as written, on one line and with secrets masked.

    Prefect's UI makes a link of an address even when it is escaped, so addresses are set as code.
    """
    pieces = _ADDRESS.split(" ".join(printable(without_secrets(text)).split()))
    pieces[1::2] = [f"`{address}`" for address in pieces[1::2]]
    pieces[::2] = [html.escape(_MARKUP.sub(r"\\\g<0>", piece), quote=False) for piece in pieces[::2]]
    return _NUMBERED.sub(r"\1\\\2", "".join(pieces))


def review(run: RunRecord) -> str:
    """Return the Markdown that a reviewer reads beside the approval form."""
    parts = [f"# {inert(run['name'])}", *_summary(run_summary(run), standing_of(run))]
    if trained := as_trained(run):
        final, before = trained.final, trained.before
        parts += _block(rules_table(final, before), "##")
        parts += [
            *_section(groups_section(final, before, trained.earlier)),
            *_section(comparison_section(trained)),
        ]
    results = [*checks_of(run), *(run["guards"] or ())]
    if trouble := [result for result in results if result["status"] != "pass"]:
        parts += _block(results_table("Checks that did not pass", trouble), "##")
    parts += _section(run_record(run))
    if state_of(run) == "waiting" and (commands := answer_commands(run)):
        parts += ["To answer on the command line:", "\n".join(f"    {command}" for command in commands)]
    # A reviewer in Prefect's UI cannot open a file on the server, so the rest of the report follows.
    rest = [section for section in run_outline(run, ()) if f"## {inert(section.title)}" not in parts]
    parts += [part for section in rest for part in _section(section)]
    return "\n\n".join(parts) + "\n"


def model_card(run: RunRecord, events: Sequence[Event]) -> str:
    """Return a run's model card. `events` are the model's history."""
    summary, trained = run_summary(run), as_trained(run)
    parts = [
        f"# Model card: {inert(run['name'])}",
        *_summary(summary, standing_of(run), most_cards=2),
        *(_block(Notes("The model", _description(trained)), "##") if trained else []),
        *(part for section in run_outline(run, events) for part in _section(section)),
    ]
    return "\n\n".join(parts) + "\n"


def _description(run: TrainedRun) -> list[str]:
    policy = run.record["policy"]
    model = policy["model"]
    unchanged, method = run.chosen == "baseline", method_in_words(run.chosen)
    if fitted := run.record.get("fitted"):
        origin = origin_of(fitted)
        what = (
            f"It was {origin}, and is unchanged."
            if unchanged
            else f"It is an alternative to a model {origin}, found by {method}."
        )
    else:
        adjusted = "not adjusted" if unchanged else f"adjusted by {method}"
        what = f"The baseline is {model['estimator'] or model['kind']}, {adjusted}."
    attributes = f"Sensitive attributes ({some(list(policy['sensitive']), 40)})"
    use = _USES[policy["mitigation"]["attribute_use"]]
    return [
        what,
        f"{attributes} may be used {use}."
        if trains(run.record)
        else f"{attributes} were used to measure it.",
        "The evidence holds for people like those in its data. It has not been tried on others.",
    ]


def _summary(summary: Summary, standing: str, most_cards: int = 3) -> list[str]:
    parts = _block(summary.change, "##") if summary.change else []
    parts += [f"## {inert(summary.headline)}", f"**{inert(standing)}.** {inert(summary.meaning)}"]
    parts += [inert(summary.subject)] if summary.subject else []
    for notes in [*summary.cards[:most_cards], Notes("Also know", summary.cautions)]:
        parts += _block(notes) if notes.sentences else []
    return parts


def _section(section: Section) -> list[str]:
    lead = [inert(section.lead)] if section.lead else []
    return [
        f"## {inert(section.title)}",
        *lead,
        *(part for block in section.blocks for part in _block(block)),
    ]


def _block(block: Block, level: str = "###") -> list[str]:
    if isinstance(block, Chart):
        return _block(block.table, level)
    title = [f"{level} {inert(block.title)}"] if block.title else []
    if isinstance(block, Notes):
        return [*title, "\n".join(f"- {inert(sentence)}" for sentence in block.sentences)]
    return [*title, *([inert(block.note)] if block.note else []), _table(block)]


def _table(table: Table) -> str:
    remarks = any(row.remark for row in table.rows)
    rule = ["--:" if table.holds_figures(place) else "---" for place in range(len(table.columns))]
    lines = [
        [*map(inert, table.columns), *["Note"] * remarks],
        [*rule, *["---"] * remarks],
        *([*map(inert, row.cells), *[inert(row.remark)] * remarks] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
