"""A model's page, its monitoring reports, its export and its rollback."""

import tempfile
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from fairgate.deployments.console.deciding import (
    MLFLOW_BEHIND,
    NOT_RECORDED,
    Decision,
    decide,
    own_last_act,
    why_not_decide,
)
from fairgate.deployments.console.pages import Notice, Problem, paged
from fairgate.deployments.console.reports import report_page
from fairgate.deployments.console.visits import SignedIn, Visit
from fairness_lib.governance.approvals import MAX_REASON, fingerprint
from fairness_lib.governance.history import event_of
from fairness_lib.governance.identity import Person
from fairness_lib.governance.lifecycle import Model
from fairness_lib.governance.passkeys import Passkey
from fairness_lib.jobs import review
from fairness_lib.jobs.export import export
from fairness_lib.jobs.links import model_path
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.report.blocks import Chart, Row, Section, Table
from fairness_lib.report.html import pictures_of
from fairness_lib.report.outline import monitor_outline
from fairness_lib.report.sections.audit_summary import monitor_summary
from fairness_lib.report.sections.deciders import happening
from fairness_lib.report.sections.trend import trend_section
from fairness_lib.storage.store import Store

routes = APIRouter(prefix="/models/{name}")
_TREND_ROWS = 6


@routes.get("")
def model_page(name: str, visit: SignedIn) -> Response:
    model, store = visit.model(name), visit.site.store
    live = model.live_run
    windows = model.windows_of(model.live) or model.windows
    told = [e for e in reversed(model.entries) if e.kind not in ("wait", "monitor") or e.details.get("alarm")]
    history = paged(visit.request, "history", told)
    shown = model.open_alarm or (windows[-1] if windows else None)
    trend, pictures = _trend(store, windows[-1].artifacts["document"]) if windows else (None, {})
    moves = [entry for entry in model.entries if entry.kind in ("publish", "rollback")]
    return visit.page(
        "model.html",
        tab="inventory",
        notice=_just_pinned(visit, model) or _just_rolled_back(visit, model),
        model=model,
        approvals=[event_of(model, each) for each in (model.decisions_on(live) if live else ())],
        move=event_of(model, moves[-1]) if moves else None,
        window=shown,
        findings=shown
        and visit.wording.summary(monitor_summary(store.get_json(shown.artifacts["document"]))),
        trend=trend,
        pictures=pictures,
        history=history,
        events=[event_of(model, entry) for entry in history.items],
        happening=happening,
    )


@lru_cache(maxsize=256)
def _trend(store: Store, document: str) -> tuple[Section, dict[int, str]]:
    """Return a window's charts over time, with the last rows of their tables. Drawing is the slow part."""
    section = trend_section(store.get_json(document))
    charts = [replace(each, table=_recent(each.table)) for each in section.blocks if isinstance(each, Chart)]
    section = replace(section, blocks=charts)
    return section, pictures_of([section])


def _recent(table: Table) -> Table:
    """Keep the last rows, and end each with its alarm. The verdicts are in the full report."""
    rows = [Row(row.cells[:-1]) for row in table.rows[-_TREND_ROWS:]]
    return replace(table, columns=table.columns[:-1], rows=rows)


@routes.get("/monitoring/{document}")
def monitoring_report(name: str, document: str, visit: SignedIn) -> Response:
    model = visit.model(name)
    # Only a window's own findings are served. Other artifacts hold people's rows.
    if not (entry := next((e for e in model.windows if e.artifacts["document"] == f"{document}.json"), None)):
        raise Problem(404, "There is no such report", "The model's page leads to the newest one.")
    window: WindowRecord = visit.site.store.get_json(entry.artifacts["document"])
    back = (model_path(name), "Back to the model")
    return report_page(visit, model, entry.at, monitor_summary(window), monitor_outline(window), back)


@routes.get("/export")
def download_export(name: str, visit: SignedIn) -> Response:
    if not visit.model(name).runs:
        raise Problem(404, "There is no evidence yet", "This model has had no run.")
    scratch = tempfile.TemporaryDirectory()
    export(visit.site.store, name, path := Path(scratch.name, "evidence.zip"))
    return FileResponse(path, filename=f"{name}-evidence.zip", background=BackgroundTask(scratch.cleanup))


@routes.get("/rollback")
def rollback_page(name: str, visit: SignedIn) -> Response:
    return _rollback_form(name, visit, 200, None)


@routes.post("/rollback")
def roll_back(name: str, visit: SignedIn) -> Response:
    model, who, again = visit.model(name), visit.person, partial(_rollback_form, name)
    if (to := {str(each): each for each in model.versions}.get(visit.form.get("to", ""))) is None:
        return again(visit, 422, Notice("bad", NOT_RECORDED, "Choose the version to make live."))

    def act(key: Passkey | None) -> review.ReviewOutcome:
        store, seen = visit.site.store, visit.form.get("seen", "")
        return review.rollback(
            store, name, who.name, visit.typed, to=to, key=key, sign_in=who.sign_in, seen=seen
        )

    what = Decision("rollback", name, model.versions[to].id, f"Make version {to} live again")
    return decide(
        visit, model.keys, model.quorum["identity"], act, what=what, then=model_path(name), again=again
    )


def _rollback_form(name: str, visit: Visit, status: int, notice: Notice | None) -> Response:
    model = visit.model(name)
    return visit.page(
        "rollback.html",
        status,
        tab="inventory",
        notice=notice,
        model=model,
        versions=[run for version, run in reversed(model.versions.items()) if version != model.live],
        barred=why_not_decide(visit, model.keys, model.quorum["identity"]),
        seen=fingerprint(model),
        longest=MAX_REASON,
    )


def _just_pinned(visit: Visit, model: Model) -> Notice | None:
    last = own_last_act(visit, model) if "recorded" in visit.request.query_params else None
    if last is None or last.kind != "approvers":
        return None
    now = f"The approvers are {', '.join(model.keys)}." if model.keys else "Decisions need no signature."
    return Notice("good", "Your change of approvers is recorded", now)


def _just_rolled_back(visit: Visit, model: Model) -> Notice | None:
    query = visit.request.query_params
    if "recorded" not in query or not model.vetoes:
        return None
    last = model.vetoes[-1][0]
    if last.kind != "rollback" or Person.of(last) != visit.person:
        return None
    live = f"Version {model.live} is live now."
    if "mlflow" in query:
        return Notice("doubt", "Your rollback is recorded", f"{live} {MLFLOW_BEHIND}")
    return Notice("good", "Your rollback is recorded", live)
