"""One HTML file that needs no network and runs no script."""

import base64
import hashlib
import html
from collections.abc import Sequence
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.policy.training import Standard
from fairness_lib.records.audit import AuditRecord, FilesAudit
from fairness_lib.records.ledger import Event
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.records.run import RunRecord
from fairness_lib.report import outline
from fairness_lib.report.blocks import SIGNS, Badge, Chart, Plot, Report, ReportTable, Section, tone_of
from fairness_lib.report.charts import draw
from fairness_lib.report.sections.run_summary import answer_commands
from fairness_lib.report.views import state_of
from fairness_lib.report.wording.table import Audience, say
from fairness_lib.statements import is_statement
from fairness_lib.text import printable, without_secrets

# Past this many, a chart's table stands alone: drawing is what makes a page slow.
MOST_CHARTS = 16
_FRAME_STYLE = "width: 100%; height: 44rem; border: 1px solid #d9dee4; background: #fff; resize: vertical"


def run_page(run: RunRecord, events: Sequence[Event] = ()) -> str:
    return _page(outline.run_report(run, events), run if state_of(run) == "waiting" else None)


def trial_page(run: RunRecord) -> str:
    return _page(outline.trial_report(run))


def audit_page(audit: FilesAudit, policy: PolicyRecord) -> str:
    return _page(outline.audit_report(audit, policy))


def arrays_page(record: AuditRecord, standard: Standard) -> str:
    return _page(outline.arrays_report(record, standard))


def monitor_page(window: WindowRecord) -> str:
    return _page(outline.monitor_report(window))


def inline(page: str) -> str:
    """Return a page as HTML for a notebook's cell. Neither's styles reach the other."""
    # In a frame, a bare fragment would load the notebook's own address.
    source = html.escape(page.replace('<a href="#', '<a href="about:srcdoc#'))
    return f'<iframe sandbox="" title="Fairness report" style="{_FRAME_STYLE}" srcdoc="{source}"></iframe>'


def pictures_of(sections: Sequence[Section]) -> dict[int, str]:
    """Draw the sections' plots, and return each by its `id`, as the template looks them up."""
    plots = [block.plot for section in sections for block in section.blocks if isinstance(block, Chart)]
    # The first of each kind is always drawn, so that rules cannot crowd out the frontier.
    firsts = {id(plot) for plot in {type(plot): plot for plot in reversed(plots)}.values()}
    plots.sort(key=lambda plot: id(plot) not in firsts)
    return {id(plot): _picture(plot) for plot in plots[:MOST_CHARTS]}


@cache
def templates(audience: Audience) -> Environment:
    """Return the templates of a report's parts. They say each statement, and mask and escape every value."""
    environment = Environment(
        loader=PackageLoader("fairness_lib.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=partial(_shown, audience),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(signs=SIGNS, tone_of=tone_of, identity=id, say=say)
    environment.tests["badge"] = lambda value: isinstance(value, Badge)
    environment.tests["table"] = lambda value: isinstance(value, ReportTable)
    environment.tests["chart"] = lambda value: isinstance(value, Chart)
    return environment


def _page(report: Report, waiting: RunRecord | None = None) -> str:
    """Draw a report. If it is of a `waiting` request, it ends with how to answer that."""
    style = templates("owner").get_template("page.css").render()
    return (
        templates("owner")
        .get_template("page.html")
        .render(
            report=report,
            waiting=waiting,
            commands=answer_commands(waiting) if waiting else [],
            pictures=pictures_of(report.sections),
            style=Markup(style),
            style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        )
    )


def _picture(plot: Plot) -> str:
    """Return a plot as a data URL. As an image, an SVG can run no script and load nothing."""
    return Markup("data:image/svg+xml;base64," + base64.b64encode(draw(plot).encode()).decode())


def _shown(audience: Audience, value: object) -> str:
    if isinstance(value, Markup):
        return value
    return printable(without_secrets(say(value, audience) if is_statement(value) else str(value)))
