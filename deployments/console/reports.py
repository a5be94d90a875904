"""A whole report inside the console: the same sections as in its file, reworded for a reviewer."""

from fastapi import Response

from fairgate.deployments.console.visits import Visit
from fairness_lib.governance.lifecycle import Model
from fairness_lib.report.blocks import Section, Summary
from fairness_lib.report.html import pictures_of


def report_page(
    visit: Visit,
    model: Model,
    at: str,
    summary: Summary,
    sections: list[Section],
    back: tuple[str, str],
    standing: str = "",
) -> Response:
    """Draw a report. The sections with settings and hashes are folded away, for an auditor to open."""
    plain = [visit.wording.section(each) for each in sections if not each.technical]
    return visit.page(
        "report.html",
        model=model,
        at=at,
        back=back,
        standing=standing,
        summary=visit.wording.summary(summary),
        sections=plain,
        technical=[each for each in sections if each.technical],
        pictures=pictures_of(plain),
    )
