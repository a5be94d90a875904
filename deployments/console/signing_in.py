"""Signing in by an invitation, and signing out."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from fairgate.deployments.console.access import INVITATION_PATH, person_of
from fairgate.deployments.console.pages import Notice, draw
from fairgate.deployments.console.site import Site, site_of
from fairgate.deployments.console.visits import SignedIn, visit_of

routes = APIRouter()
_OWN_PAGE = re.compile(r"/((requests|models)/[\w ./-]+|models|account)")
# Chat programs fetch a link to show a preview of it, which would use it up.
_PREVIEWER = re.compile(r"bot\b|preview|externalhit|whatsapp|prefetch", re.IGNORECASE)


def own_page(path: str | None) -> str:
    """Return where to go after signing in. It is never another site."""
    return path if path and _OWN_PAGE.fullmatch(path) else "/"


def sign_in_page(
    request: Request, status: int = 200, notice: Notice | None = None, typed: str = ""
) -> Response:
    site = site_of(request)
    wanted = request.url.path if request.method == "POST" else request.query_params.get("next")
    return draw("sign_in.html", status, site=site, next=own_page(wanted), notice=notice, typed=typed)


def admit(site: Site, secret: str, to: str) -> Response:
    """Hand the browser its session. "Lax" lets a link in a message open a page, and no form be posted."""
    response = RedirectResponse(to, 303)
    seconds = max(int(site.session_length.total_seconds()), 1)
    response.set_cookie(
        site.cookie, secret, max_age=seconds, secure=site.secure, httponly=True, samesite="lax"
    )
    return response


@routes.get("/sign-in")
def sign_in(request: Request) -> Response:
    if visit_of(request, {}):
        return RedirectResponse(own_page(request.query_params.get("next")), 303)
    left = Notice("good", "You have signed out") if "left" in request.query_params else None
    return sign_in_page(request, notice=left)


@routes.get(INVITATION_PATH + "{secret}")
def accept_invitation(secret: str, request: Request) -> Response:
    site = site_of(request)
    if not site.settings.invites:
        return sign_in_page(request, 403, Notice("bad", "This console takes no invitations"))
    if _PREVIEWER.search(" ".join(request.headers.get(name, "") for name in ("user-agent", "sec-purpose"))):
        return sign_in_page(request, 403, Notice("doubt", "Open this link in a browser"))
    if session := site.tickets.redeem(secret, site.session_length):
        return admit(site, session, "/")
    if visit := visit_of(request, {}):
        spent = Notice(
            "doubt", "That link no longer works", f"You are still signed in as {visit.person.name}."
        )
        return visit.page("problem.html", 410, notice=spent)
    why = "It has been used, has expired or was withdrawn. If you never used it, tell whoever sent it."
    return sign_in_page(request, 410, Notice("bad", "That link no longer works", why))


@routes.post("/sign-out")
def sign_out(visit: SignedIn) -> Response:
    site = visit.site
    others = site.tickets.valid() if "everywhere" in visit.form else []
    site.tickets.revoke([visit.session, *(each for each in others if person_of(each).same_as(visit.person))])
    response = RedirectResponse("/sign-in?left", 303)
    response.delete_cookie(site.cookie, secure=site.secure, httponly=True)
    return response
