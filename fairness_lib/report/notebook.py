"""The reports of results in Python, a trial's and an audit's, and how a notebook shows them."""

import html
from dataclasses import replace
from typing import cast

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.policy.training import Standard
from fairness_lib.records.audit import AuditRecord, FilesAudit, RuleRecord
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import Notes, Section
from fairness_lib.report.formatting import moment
from fairness_lib.report.html import _page
from fairness_lib.report.outline import audit_outline, filled, run_outline
from fairness_lib.report.sections.audit_summary import audit_summary, rows_wanted
from fairness_lib.report.sections.run import comparison_section
from fairness_lib.report.sections.run_summary import run_summary
from fairness_lib.report.trained_run import as_trained
from fairness_lib.report.wording.table import say
from fairness_lib.statements import Text

_FRAME_STYLE = "width: 100%; height: 44rem; border: 1px solid #d9dee4; background: #fff; resize: vertical"
_LIMITS_OF_A_TRIAL = [
    "Trials are not counted as looks at the test rows, so a policy that was tuned by many trials proves less "
    "than its verdict says.",
    "A trial reads no ledger. A real run is also held against the live model, its policy and earlier runs.",
]


def inline(page: str) -> str:
    """Return a page as HTML for a notebook's cell. Neither's styles reach the other."""
    # In a frame, a bare fragment would load the notebook's own address.
    source = html.escape(page.replace('<a href="#', '<a href="about:srcdoc#'))
    return f'<iframe sandbox="" title="Fairness report" style="{_FRAME_STYLE}" srcdoc="{source}"></iframe>'


def trial_page(run: RunRecord, outlook: Text) -> str:
    """Return a run's report, less all that needs a ledger. `outlook` says what the gate would do."""
    run, outlook = {**run, "run": "None: this is a trial"}, say(outlook)
    summary = run_summary(run)
    wanted = rows_wanted(run["final"]) if run["final"] else []
    summary = replace(
        summary,
        action=["Nothing. This is a trial: it is not recorded, and nobody can approve it.", outlook, *wanted],
        cautions=[*_LIMITS_OF_A_TRIAL, *(said for said in summary.cautions if said not in outlook)],
    )
    sections = filled([_without_live_model(section, run) for section in run_outline(run, [])])
    return _page(run["name"], ["Fairness trial", moment(run["started"])], summary, sections, "Trial")


def _without_live_model(section: Section, run: RunRecord) -> Section:
    """Drop the untitled note that no model was live, which a trial cannot know."""
    if (trained := as_trained(run)) is None or section != comparison_section(trained):
        return section
    return replace(section, blocks=[b for b in section.blocks if not isinstance(b, Notes) or b.title])


def arrays_page(record: AuditRecord, standard: Standard) -> str:
    """Return the report of an audit of arrays. Its rules and standard are all the policy that it has."""
    audit = cast(FilesAudit, {**record, "name": "", "excluded": 0, "notes": [], "files": [], "ll144": None})
    rules = [{k: v for k, v in rule.items() if k in RuleRecord.__annotations__} for rule in record["rules"]]
    policy = cast(PolicyRecord, {"rule": rules, "sensitive": {}, "gate": standard.model_dump(mode="json")})
    return _page("Fairness audit", ["From Python"], audit_summary(audit), audit_outline(audit, policy))
