"""The inbox, and a request's page, its full report, and the decision on it."""

from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Response

from fairgate.deployments.console.deciding import (
    Decision,
    confirmed,
    decide,
    form_page,
    why_not_approve,
    why_not_decide,
)
from fairgate.deployments.console.pages import Notice, not_recorded, paged
from fairgate.deployments.console.visits import SignedIn, Visit
from fairness_lib.errors import Damaged
from fairness_lib.governance.history import as_it_stands, event_of
from fairness_lib.governance.identity import Person
from fairness_lib.governance.lifecycle import ModelHistory, Run
from fairness_lib.governance.verify import require_documents
from fairness_lib.jobs import review
from fairness_lib.jobs.links import request_path
from fairness_lib.records.run import RunRecord
from fairness_lib.report.outline import owners_section, run_report
from fairness_lib.report.sections.run_summary import run_summary
from fairness_lib.report.sections.since_live import side_by_side, since_live
from fairness_lib.report.views import as_trained, code_of
from fairness_lib.storage.store import Store
from fairness_lib.storage.upgrade import read_record

routes = APIRouter()
# The statements that pass on a colleague's rejection or rollback.
_VETOES = ("vetoed", "overtaken")


@routes.get("/")
def inbox(visit: SignedIn) -> Response:
    models, request = visit.standing.models.values(), visit.request
    waiting = [(model, run, _why_not_mine(visit, model, run)) for model in models if (run := model.waiting)]
    waiting.sort(key=lambda each: each[1].expires)
    troubled = [model for model in models if model.alarms or model.suspension]
    troubled.sort(key=lambda model: (not model.open_alarms, model.name))
    return visit.page(
        "inbox.html",
        tab="inbox",
        mine=paged(request, "waiting", [each for each in waiting if not each[2]]),
        others=paged(request, "others", [each for each in waiting if each[2]]),
        alarms=paged(request, "alarms", troubled),
        empty=not models,
    )


@routes.get("/requests/{run_id}")
def request_page(run_id: str, visit: SignedIn) -> Response:
    return _page(run_id, visit, _just_recorded(visit, *visit.run(run_id)))


@routes.get("/requests/{run_id}/report")
def full_report(run_id: str, visit: SignedIn) -> Response:
    model, run = visit.run(run_id)
    report = run_report(_record(visit.site.store, model, run))
    return visit.report(report, run.entry.at, (request_path(run.id), "Back to the request"))


@routes.post("/requests/{run_id}")
def answer(run_id: str, visit: SignedIn) -> Response:
    (model, run), store, again = visit.run(run_id), visit.site.store, partial(_page, run_id)
    match visit.form.get("decision"):
        case "approve":
            words = "Approve this model" + (", and waive its verdict" if run.needs_waiver else "")
            record = partial(review.approve, store, run.id, waive="waive" in visit.form)
            return decide(visit, Decision("approve", model, run, words, record), again)
        case "reject":
            record = partial(review.reject, store, run.id)
            return decide(visit, Decision("reject", model, run, "Reject this model", record), again)
    return again(visit, not_recorded("Choose whether to approve or reject.", 422))


def _why_not_mine(visit: Visit, model: ModelHistory, run: Run) -> str | None:
    return why_not_decide(visit, model, run) or why_not_approve(visit, model, run)


def _page(run_id: str, visit: Visit, notice: Notice | None) -> Response:
    (model, run), store = visit.run(run_id), visit.site.store
    record = _record(store, model, run)
    version = record["champion"]["version"] if record["champion"] else run.live_then
    live = _earlier_record(store, model.versions[version]) if version else None
    sections = [since_live(record, live, version)] if version else []
    if trained := as_trained(record):
        sections.append(side_by_side(trained, live))
    waits, summary = run.state() == "waiting", run_summary(record)
    if waits and (why_not := _why_not_mine(visit, model, run)):
        summary = replace(summary, action=[why_not, *summary.action[1:]])
    vetoes = [each for each in summary.cautions if waits and code_of(each) in _VETOES]
    return form_page(
        visit,
        "request.html",
        notice,
        model,
        run,
        waits=waits,
        vetoes=vetoes,
        summary=replace(summary, cautions=[each for each in summary.cautions if each not in vetoes]),
        sections=sections,
        for_the_owner=owners_section(summary, record["final"]),
        decisions=[event_of(model, each) for each in model.decisions_on(run)],
        missing=run.quorum["approvers"] - len(model.approvals_of(run)),
        not_approver=why_not_approve(visit, model, run),
    )


def _record(store: Store, model: ModelHistory, run: Run) -> RunRecord:
    require_documents(store.folder.read, run)
    return {**as_it_stands(store, model, run), "live": model.live}


def _earlier_record(store: Store, run: Run) -> RunRecord | None:
    """Return the live version's record. Damage there must not keep its successor from being reviewed."""
    try:
        return read_record(store, run.artifacts["document"])
    except Damaged:
        return None


def _just_recorded(visit: Visit, model: ModelHistory, run: Run) -> Notice | None:
    """Confirm this person's decision. It is read from the ledger, so a link cannot make one up."""
    own = [each for each in model.decisions_on(run) if Person.of(each) == visit.person]
    if "recorded" not in visit.request.query_params or not own:
        return None
    if own[-1].kind == "reject":
        stays = f"Version {model.live} stays live." if model.live else "No version is live."
        return confirmed(visit, "rejection", f"This model will not be used. {stays}")
    is_live, said = model.live and run.version == model.live, f"It is live now, as version {run.version}."
    return confirmed(visit, "approval", said if is_live else model.explain(run))
