"""A request's page, its full report, and the decision on it."""

from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Response

from fairgate.deployments.console.deciding import (
    MLFLOW_BEHIND,
    NOT_RECORDED,
    Decision,
    decide,
    why_not_approve,
    why_not_decide,
)
from fairgate.deployments.console.pages import Notice
from fairgate.deployments.console.reports import report_page
from fairgate.deployments.console.visits import SignedIn, Visit
from fairness_lib.errors import Damaged
from fairness_lib.governance.approvals import MAX_REASON, fingerprint
from fairness_lib.governance.history import event_of
from fairness_lib.governance.identity import Person
from fairness_lib.governance.integrity import require_documents
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.passkeys import Passkey
from fairness_lib.governance.policy_changes import changes_between, other_changes
from fairness_lib.governance.runs import as_it_stands
from fairness_lib.jobs import review
from fairness_lib.jobs.links import request_path
from fairness_lib.records.ledger import EntryKind
from fairness_lib.records.run import RunRecord
from fairness_lib.report.blocks import Block, Notes, Section
from fairness_lib.report.outline import run_outline
from fairness_lib.report.sections.policy_change import settings_table
from fairness_lib.report.sections.run_summary import run_summary, standing_of
from fairness_lib.report.sections.since_live import data_changes, side_by_side
from fairness_lib.report.settings import apart_from_a_reason
from fairness_lib.report.trained_run import as_trained
from fairness_lib.report.wording.table import say
from fairness_lib.storage.store import Store

routes = APIRouter(prefix="/requests/{run_id}")


@routes.get("")
def request_page(run_id: str, visit: SignedIn) -> Response:
    model, run = visit.run(run_id)
    return _page(run_id, visit, 200, _just_recorded(visit, model, run))


@routes.get("/report")
def full_report(run_id: str, visit: SignedIn) -> Response:
    model, run = visit.run(run_id)
    record = _record(visit.site.store, model, run)
    back = (request_path(run.id), "Back to the request")
    return report_page(
        visit, model, run.entry.at, run_summary(record), run_outline(record, ()), back, standing_of(record)
    )


@routes.post("")
def answer(run_id: str, visit: SignedIn) -> Response:
    model, run = visit.run(run_id)
    store, who, form, again = visit.site.store, visit.person, visit.form, partial(_page, run_id)
    if (decision := form.get("decision")) not in ("approve", "reject"):
        return again(visit, 422, Notice("bad", NOT_RECORDED, "Choose whether to approve or reject."))

    def act(key: Passkey | None) -> review.ReviewOutcome:
        given = partial(review.approve, waive="waive" in form) if decision == "approve" else review.reject
        return given(
            store, run.id, who.name, visit.typed, key=key, sign_in=who.sign_in, seen=form.get("seen", "")
        )

    waiver = ", and waive its verdict" * (run.needs_waiver and decision == "approve")
    kind: EntryKind = "approve" if decision == "approve" else "reject"
    what = Decision(kind, run.name, run.id, f"{decision.capitalize()} this model{waiver}")
    keys, least = model.keys_for(run), run.quorum["identity"]
    return decide(visit, keys, least, act, what=what, then=request_path(run.id), again=again)


def _page(run_id: str, visit: Visit, status: int, notice: Notice | None) -> Response:
    model, run = visit.run(run_id)
    store, wording = visit.site.store, visit.wording
    record = _record(store, model, run)
    version = record["champion"]["version"] if record["champion"] else run.live_then
    live = _earlier_record(store, model.versions[version]) if version else None
    sections = [_since_live(record, live, version)] if version else []
    if trained := as_trained(record):
        sections.append(side_by_side(trained, live))
    waits, summary = run.state() == "waiting", wording.summary(run_summary(record))
    barred = why_not_decide(visit, model.keys_for(run), run.quorum["identity"])
    not_approver = why_not_approve(visit, model, run)
    if waits and (why_not := barred or not_approver):
        summary = replace(summary, action=[why_not, *summary.action[1:]])
    # A colleague's rejection or rollback leads the page.
    vetoes = [each for each in summary.cautions if waits and apart_from_a_reason(each)[1]]
    return visit.page(
        "request.html",
        status,
        notice=notice,
        model=model,
        run=run,
        waits=waits,
        vetoes=vetoes,
        standing=standing_of(record),
        summary=replace(summary, cautions=[each for each in summary.cautions if each not in vetoes]),
        sections=list(map(wording.section, sections)),
        decisions=[event_of(model, each) for each in model.decisions_on(run)],
        missing=run.quorum["approvers"] - len(model.approvals_of(run)),
        barred=barred,
        not_approver=not_approver,
        seen=fingerprint(model, run),
        longest=MAX_REASON,
    )


def _record(store: Store, model: Model, run: Run) -> RunRecord:
    require_documents(store.folder.read, run)
    return {**as_it_stands(store, model, run), "live": model.live}


def _earlier_record(store: Store, run: Run) -> RunRecord | None:
    """Return the live version's record. Damage there must not keep its successor from being reviewed."""
    try:
        record: RunRecord = store.get_json(run.artifacts["document"])
    except Damaged:
        return None
    return record


def _since_live(run: RunRecord, live: RunRecord | None, version: int) -> Section:
    title = f"What has changed since version {version}"
    if live is None:
        return Section(title, "That version's record is missing or has been changed, so this cannot be said.")
    blocks: list[Block] = []
    if not changes_between(live["policy"], run["policy"]):
        blocks.append(Notes("The policy", ["Who is judged, and how strictly, is unchanged."]))
    else:
        blocks.append(Notes("The policy", ["It has changed, as the top of this page shows."]))
    if others := other_changes(live["policy"], run["policy"]):
        blocks.append(
            settings_table("How the model is made", others, "The audit judges the result of these.")
        )
    if run["hashes"].get("fitted") != live["hashes"].get("fitted") and "fitted" in run:
        blocks.append(Notes("The model", [f"The file of the fitted model is not that of version {version}."]))
    return Section(title, "", [*blocks, *data_changes(run, live, version)])


def _just_recorded(visit: Visit, model: Model, run: Run) -> Notice | None:
    """Confirm this person's decision. It is read from the ledger, so a link cannot make one up."""
    query = visit.request.query_params
    own = [each for each in model.decisions_on(run) if Person.of(each) == visit.person]
    if "recorded" not in query or not own:
        return None
    if own[-1].kind == "reject":
        stays = f"Version {model.live} stays live." if model.live else "No version is live."
        return Notice("good", "Your rejection is recorded", f"This model will not be used. {stays}")
    now_live = f"It is live now, as version {run.version}." if run is model.live_run else None
    notice = Notice(
        "good", "Your approval is recorded", now_live or visit.wording.text(say(model.explain(run)))
    )
    return (
        replace(notice, tone="doubt", text=f"{notice.text} {MLFLOW_BEHIND}") if "mlflow" in query else notice
    )
