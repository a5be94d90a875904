"""One HTML file that needs no network and runs no script."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairness_lib.arrays import Document
from fairness_lib.report.blocks import SIGNS, Badge, Chart, Plot, Section, Summary, Table, tone_of
from fairness_lib.report.charts import draw
from fairness_lib.report.explanations import subject_of
from fairness_lib.report.formatting import moment
from fairness_lib.report.outline import audit_outline, monitor_outline, run_outline
from fairness_lib.report.sections.audit_summary import audit_summary, monitor_summary
from fairness_lib.report.sections.run_summary import answer_commands, run_summary, standing_of, state_of
from fairness_lib.text import printable, without_secrets

# Past this many, a chart's table stands alone: drawing is what makes a page slow.
MOST_CHARTS = 16


def run_page(document: Document, events: Sequence[Document] = ()) -> str:
    """`events` are the model's history; the page shows those that concern this run."""
    waiting = state_of(document) == "waiting"
    return _page(
        document["name"],
        ["Fairness review", f"Run {document['run']}", moment(document["started"])],
        run_summary(document),
        run_outline(document, events),
        standing=standing_of(document),
        answer={
            "commands": answer_commands(document),
            "signed": document["signers"],
            "waiver": document["needs_waiver"],
            "author": document["author"],
            "bundle": document["hashes"]["bundle"],
        }
        if waiting
        else None,
    )


def audit_page(document: Document, policy_record: Document) -> str:
    sections = audit_outline(document, policy_record)
    summary = replace(audit_summary(document), subject=subject_of(policy_record, trained=False))
    return _page(document["name"], ["Fairness audit"], summary, sections)


def monitor_page(document: Document) -> str:
    facts = ["Monitoring", moment(document["at"])]
    return _page(document["name"], facts, monitor_summary(document), monitor_outline(document))


def _page(
    name: str,
    facts: list[str],
    summary: Summary,
    sections: list[Section],
    standing: str = "",
    answer: Document | None = None,
) -> str:
    environment = _environment()
    style = environment.get_template("page.css").render()
    plots = [block.plot for section in sections for block in section.blocks if isinstance(block, Chart)]
    return environment.get_template("page.html").render(
        name=name,
        facts=facts,
        summary=summary,
        sections=sections,
        standing=standing,
        answer=answer,
        pictures={id(plot): _picture(plot) for plot in _worth_drawing(plots)},
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
    )


def _worth_drawing(plots: list[Plot]) -> list[Plot]:
    """The first of each kind is always drawn, so that many rules do not crowd out the frontier."""
    firsts = {id(plot) for plot in {type(plot): plot for plot in reversed(plots)}.values()}
    return sorted(plots, key=lambda plot: id(plot) not in firsts)[:MOST_CHARTS]


def _picture(plot: Plot) -> str:
    """As an image, an SVG can run no script and load nothing."""
    return Markup("data:image/svg+xml;base64," + base64.b64encode(draw(plot).encode()).decode())


def _shown(value: Any) -> Any:
    return value if isinstance(value, Markup) else printable(without_secrets(str(value)))


@cache
def _environment() -> Environment:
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
