"""One HTML file that needs no network and runs no script."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.audit import FilesAudit
from fairness_lib.records.ledger import Event
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import SIGNS, Badge, Chart, Notes, Plot, Section, Summary, Table, tone_of
from fairness_lib.report.charts import draw
from fairness_lib.report.explanations import subject_of
from fairness_lib.report.formatting import moment
from fairness_lib.report.outline import audit_outline, monitor_outline, run_outline
from fairness_lib.report.sections.audit_summary import audit_summary, monitor_summary
from fairness_lib.report.sections.run_summary import answer_commands, run_summary, standing_of, state_of
from fairness_lib.report.settings import for_a_reviewer
from fairness_lib.text import printable, without_secrets

# Past this many, a chart's table stands alone: drawing is what makes a page slow.
MOST_CHARTS = 16


@dataclass(frozen=True)
class _Answer:
    """What the page tells a reviewer about answering a waiting request."""

    commands: list[str]
    signed: list[str]
    waiver: bool
    author: str
    bundle: str | None


def run_page(run: RunRecord, events: Sequence[Event] = ()) -> str:
    """Return a run's report. `events` are the model's history; the page shows those that concern this run."""
    return _page(
        run["name"],
        ["Fairness review", f"Run {run['run']}", moment(run["started"])],
        run_summary(run),
        run_outline(run, events),
        standing=standing_of(run),
        answer=_Answer(
            answer_commands(run), run["signers"], run["needs_waiver"], run["author"], run["hashes"]["bundle"]
        )
        if state_of(run) == "waiting"
        else None,
    )


def audit_page(audit: FilesAudit, policy: PolicyRecord) -> str:
    """Return the report of an audit of decisions made elsewhere."""
    summary = replace(audit_summary(audit), subject=subject_of(policy, trained=False))
    return _page(audit["name"], ["Fairness audit"], summary, audit_outline(audit, policy))


def monitor_page(window: WindowRecord) -> str:
    """Return the report of one monitored window."""
    facts = ["Monitoring", moment(window["at"])]
    return _page(window["name"], facts, monitor_summary(window), monitor_outline(window))


def _page(
    name: str,
    facts: list[str],
    summary: Summary,
    sections: list[Section],
    standing: str = "",
    answer: _Answer | None = None,
) -> str:
    style = templates().get_template("page.css").render()
    if reworded := [text for text in (summary.meaning, *summary.cautions) if for_a_reviewer(text) != text]:
        lead = "Notes from the first screen in full, with the policy's keys."
        sections = [*sections, Section("For the model's owner", lead, [Notes("", reworded)])]
    return (
        templates()
        .get_template("page.html")
        .render(
            name=name,
            facts=facts,
            summary=_in_plain_words(summary),
            sections=sections,
            standing=standing,
            answer=answer,
            pictures=pictures_of(sections),
            style=Markup(style),
            style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        )
    )


def _in_plain_words(summary: Summary) -> Summary:
    """Take the policy's keys off the first screen. A later section keeps the remedies that name them."""
    affected, cautions = (list(map(for_a_reviewer, each)) for each in (summary.affected, summary.cautions))
    return replace(summary, meaning=for_a_reviewer(summary.meaning), affected=affected, cautions=cautions)


def pictures_of(sections: Sequence[Section]) -> dict[int, str]:
    """Draw the sections' plots, and return each by its `id`, as the template looks them up."""
    plots = [block.plot for section in sections for block in section.blocks if isinstance(block, Chart)]
    return {id(plot): _picture(plot) for plot in _worth_drawing(plots)}


def _worth_drawing(plots: list[Plot]) -> list[Plot]:
    """Return the plots to draw: always the first of each kind, so rules cannot crowd out the frontier."""
    firsts = {id(plot) for plot in {type(plot): plot for plot in reversed(plots)}.values()}
    return sorted(plots, key=lambda plot: id(plot) not in firsts)[:MOST_CHARTS]


def _picture(plot: Plot) -> str:
    """Return a plot as a data URL. As an image, an SVG can run no script and load nothing."""
    return Markup("data:image/svg+xml;base64," + base64.b64encode(draw(plot).encode()).decode())


def _shown(value: object) -> str:
    return value if isinstance(value, Markup) else printable(without_secrets(str(value)))


@cache
def templates() -> Environment:
    """Return the templates of a report's parts. They escape every value, and mask secrets in it."""
    environment = Environment(
        loader=PackageLoader("fairness_lib.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(signs=SIGNS, tone_of=tone_of, identity=id)
    environment.tests["badge"] = lambda value: isinstance(value, Badge)
    environment.tests["table"] = lambda value: isinstance(value, Table)
    environment.tests["chart"] = lambda value: isinstance(value, Chart)
    return environment
