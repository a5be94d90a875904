"""The two lists: what needs this person, and every model."""

from dataclasses import dataclass

from fastapi import APIRouter, Response

from fairgate.deployments.console.deciding import why_not_approve, why_not_decide
from fairgate.deployments.console.pages import paged
from fairgate.deployments.console.visits import SignedIn, Visit
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.storage.entries import Entry

routes = APIRouter()


@dataclass(frozen=True)
class Alarm:
    model: Model
    window: Entry


@routes.get("/")
def inbox(visit: SignedIn) -> Response:
    models, request = visit.standing.models.values(), visit.request
    waiting = [(model, run) for model in models if (run := model.waiting)]
    mine: list[tuple[Model, Run]] = []
    others: list[tuple[Model, Run]] = []
    for model, run in sorted(waiting, key=lambda pair: pair[1].facts["expires"]):
        (others if _why_not_mine(visit, model, run) else mine).append((model, run))
    alarms = [Alarm(model, window) for model in models if (window := model.open_alarm)]
    return visit.page(
        "inbox.html",
        tab="inbox",
        mine=paged(request, "waiting", mine),
        others=paged(request, "others", others),
        alarms=paged(request, "alarms", sorted(alarms, key=lambda alarm: alarm.window.at, reverse=True)),
        why_not=lambda model, run: _why_not_mine(visit, model, run),
        empty=not models,
    )


def _why_not_mine(visit: Visit, model: Model, run: Run) -> str | None:
    return why_not_decide(visit, model.keys_for(run), run.quorum["identity"]) or why_not_approve(
        visit, model, run
    )


@routes.get("/models")
def inventory(visit: SignedIn) -> Response:
    wanted = visit.request.query_params.get("name", "")
    found = [
        model for name, model in visit.standing.models.items() if wanted.strip().casefold() in name.casefold()
    ]
    found.sort(key=lambda model: model.name.casefold())
    return visit.page(
        "inventory.html",
        tab="inventory",
        models=paged(visit.request, "models", found),
        wanted=wanted,
        known=len(visit.standing.models),
    )
