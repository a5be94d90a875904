"""The parts of a report, as plain text and numbers. Each renderer escapes them in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Tone = Literal["good", "doubt", "bad", "plain"]

_TONES: dict[str, Tone] = {
    "pass": "good",
    "warn": "doubt",
    "inconclusive": "doubt",
    "fail": "bad",
    "alarm": "bad",
}
# Colour is never the only sign.
SIGNS: dict[Tone, str] = {"good": "✓", "doubt": "?", "bad": "✗", "plain": "•"}


def tone_of(word: str | None) -> Tone:
    """Return the tone in which a verdict or status is shown."""
    return _TONES.get(word or "", "plain")


class Badge(str):
    """A verdict or status in a cell. The type tells it from a group that happens to be named "pass"."""


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    remark: str = ""
    marked: bool = False


@dataclass(frozen=True)
class Table:
    """A table of text. The first `labels` columns hold words, and the others figures."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    labels: int = 1
    note: str = ""
    ends_in_words: bool = False

    def holds_figures(self, place: int) -> bool:
        return self.labels <= place < len(self.columns) - self.ends_in_words


@dataclass(frozen=True)
class Notes:
    title: str
    sentences: Sequence[str]


Estimate = tuple[float | None, float | None, float | None]


@dataclass(frozen=True)
class Ranges:
    """A plot of values with low and high bounds, by series and label. The last series is the one judged."""

    axis: str
    labels: Sequence[str]
    series: dict[str, list[Estimate]]
    percent: bool = False
    limit: float | None = None
    limit_is_floor: bool = False


@dataclass(frozen=True)
class Bars:
    axis: str
    labels: Sequence[str]
    series: dict[str, list[float]]
    percent: bool = False


@dataclass(frozen=True)
class Point:
    x: float
    y: float


@dataclass(frozen=True)
class Frontier:
    """A plot of each candidate's objective against its gap. `references` are those not publishable."""

    x_axis: str
    y_axis: str
    tried: list[Point]
    references: list[Point]
    edge: list[Point]
    chosen: Point
    limit: float
    limit_is_floor: bool
    percent: bool


@dataclass(frozen=True)
class Trend:
    """A plot of one rule's figure over the monitored windows."""

    axis: str
    labels: Sequence[str]
    values: list[float | None]
    alarms: list[bool]
    limit: float
    limit_is_floor: bool
    # The figure of each window together with those before it.
    pooled: Sequence[float | None] = ()


@dataclass(frozen=True)
class Curves:
    """Lines of one share against another, beside the diagonal. `marked` shows each point."""

    x_axis: str
    y_axis: str
    series: dict[str, list[Point]]
    marked: bool = False


Plot = Ranges | Bars | Frontier | Trend | Curves


@dataclass(frozen=True)
class Chart:
    """A plot with the table that holds its figures. No plot is shown without one."""

    plot: Plot
    table: Table
    note: str = ""


Block = Table | Notes | Chart


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    blocks: Sequence[Block] = ()
    # It lists settings or hashes as they are, for an auditor.
    technical: bool = False


@dataclass(frozen=True)
class Summary:
    """The first screen of a report: the verdict, who is affected and what to do."""

    tone: Tone
    headline: str
    meaning: str
    affected: list[str]
    action: list[str]
    subject: str = ""
    cost: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    # A changed policy. It comes before the verdict, whose meaning it changes.
    change: Table | None = None

    @property
    def cards(self) -> list[Notes]:
        cards = [
            Notes("Who is affected", self.affected),
            Notes("What it cost", self.cost),
            Notes("What you are asked to do", self.action),
        ]
        return [card for card in cards if card.sentences]


def trimmed(table: Table, blank: str) -> Table:
    """Return the table without the columns of figures in which every cell is `blank`."""
    kept = [
        place
        for place in range(len(table.columns))
        if place < table.labels or any(row.cells[place] not in (blank, "") for row in table.rows)
    ]
    rows = [Row([row.cells[place] for place in kept], row.remark, row.marked) for row in table.rows]
    last = table.ends_in_words and kept[-1] == len(table.columns) - 1
    return replace(table, columns=[table.columns[place] for place in kept], rows=rows, ends_in_words=last)
