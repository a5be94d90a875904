"""Rewords what the library says for a reviewer, who has no terminal and has never seen the policy's file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from fairness_lib.governance.lifecycle import Run
from fairness_lib.report.blocks import Block, Chart, Notes, Row, Section, Summary, Table
from fairness_lib.report.formatting import capital, moment
from fairness_lib.report.settings import apart_from_a_reason, for_a_reviewer
from fairness_lib.storage.entries import now
from fairness_lib.text import count

_RUN = re.compile(r"\b(?P<newer>[Tt]he newer )?(?P<run>[Rr]un) (?P<id>[0-9a-f]{12})\b")
_KEY_IN_BRACKETS = re.compile(
    r" \((?:data|model|gate|checks|mitigation|sensitive|decisions|reasons)\.[^()]+\)"
)
_COMMAND = re.compile(r"(?<=\.) [^.`]*`fairgate [^`]*`[^.]*\.")
_RERUN = re.compile(r"\bRun the policy again")


@dataclass(frozen=True)
class Wording:
    """Names a run by its time, and drops what only the model's owner could act on."""

    runs: Mapping[str, Run]

    def text(self, text: str) -> str:
        text, reason = apart_from_a_reason(text)
        text = _COMMAND.sub("", _KEY_IN_BRACKETS.sub("", text))
        text = _RERUN.sub("Ask the model's owner to run the policy again", text)
        return for_a_reviewer(_RUN.sub(self._by_time, text) + reason)

    def sentence(self, text: object) -> str:
        return capital(self.text(str(text)))

    def summary(self, summary: Summary) -> Summary:
        return replace(
            summary,
            meaning=self.text(summary.meaning),
            affected=list(map(self.text, summary.affected)),
            cost=list(map(self.text, summary.cost)),
            action=list(map(self.text, summary.action)),
            cautions=list(map(self.text, summary.cautions)),
            change=summary.change and self._table(summary.change),
        )

    def section(self, section: Section) -> Section:
        return Section(section.title, self.text(section.lead), list(map(self._block, section.blocks)))

    def _block(self, block: Block) -> Block:
        if isinstance(block, Chart):
            return replace(block, table=self._table(block.table))
        if isinstance(block, Notes):
            return Notes(block.title, list(map(self.text, block.sentences)))
        return self._table(block)

    def _table(self, table: Table) -> Table:
        """Reword the sentences in a table. Any other cell may be a user's name for something."""
        rows = [
            Row(
                [self.text(c) if c.endswith(".") else c for c in row.cells], self.text(row.remark), row.marked
            )
            for row in table.rows
        ]
        return replace(table, title=self.text(table.title), note=self.text(table.note), rows=rows)

    def _by_time(self, found: re.Match[str]) -> str:
        if (run := self.runs.get(found["id"])) is None:
            return found[0]
        opening = found["newer"] or ("The " if found["run"] == "Run" else "the ")
        return f"{opening}run of {moment(run.entry.at)}"


def time_left(until: datetime) -> str:
    """Word the time to a deadline, rounded down."""
    hours = int((until - now()).total_seconds() // 3600)
    if hours < 1:
        return "within the hour"
    return f"in {count(hours, 'hour') if hours < 48 else count(hours // 24, 'day')}"
