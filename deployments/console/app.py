"""The web application: its routes, what it refuses outright, and the pages for what goes wrong."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.exceptions import HTTPException

from fairgate.deployments.console import (
    account,
    approvers,
    inbox,
    model_pages,
    oidc,
    pages,
    request_pages,
    signing_in,
)
from fairgate.deployments.console.pages import Notice, Problem, draw
from fairgate.deployments.console.site import Site, site_of
from fairgate.deployments.console.visits import NotSignedIn
from fairness_lib.errors import Damaged, FairgateError, Unsupported

MAX_POST_BYTES = 256_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With "no-referrer", browsers would send the Origin of our own forms as "null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_TELL = "Tell whoever runs the console. Its log has the cause."


def create_app(site: Site) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.site = site
    for module in (signing_in, inbox, request_pages, model_pages, approvers, account):
        app.include_router(module.routes)
    if site.settings.oidc:
        oidc.install(app, site, site.settings.oidc)
    app.get("/console.css")(lambda: Response(pages.stylesheet(), media_type="text/css"))
    app.get("/passkeys.js")(lambda: Response(pages.script(), media_type="text/javascript"))
    for kind in (NotSignedIn, Problem, FairgateError, HTTPException, Exception):
        app.add_exception_handler(kind, _explain)
    app.middleware("http")(_guard)
    return app


async def _guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    site = site_of(request)
    response = _refusal(site, request) or await proceed(request)
    response.headers.update(_HEADERS)
    if site.secure:
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
    return response


def _refusal(site: Site, request: Request) -> Response | None:
    headers = request.headers
    if not site.answers_to(headers.get("host", "")):
        site.say(
            f"console: refused the host {headers.get('host')!r:.100}. If that is its name, give it as --url."
        )
        return PlainTextResponse(
            "The console does not answer to this name. Use the address that you were given.", 400
        )
    if request.method in ("GET", "HEAD"):
        return None
    own = site.origin(request)
    if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in (
        "same-origin",
        "none",
    ):
        why = f"The form was not sent from the console's own address, which is {own}."
        return draw("problem.html", 403, notice=Notice("bad", "Nothing was recorded", why))
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or not length.isdecimal() or int(length) > MAX_POST_BYTES:
        why = "That is far more text than a reason may have. Go back, and shorten it."
        return draw("problem.html", 413, notice=Notice("bad", "Nothing was recorded", why))
    return None


def _explain(request: Request, error: Exception) -> Response:
    typed = getattr(request.state, "typed", "")
    if isinstance(error, NotSignedIn):
        if request.method == "POST":
            ended = Notice(
                "bad", "Nothing was recorded", "Your session has ended. Sign in, and answer again."
            )
            return signing_in.sign_in_page(request, 401, ended, typed)
        return RedirectResponse(f"/sign-in?next={quote(request.url.path)}", 303)
    problem = error if isinstance(error, Problem) else _problem(site_of(request), error)
    visit = getattr(request.state, "visit", None)
    response = draw("problem.html", problem.status, notice=problem.notice, typed=typed, visit=visit)
    response.headers.update(_HEADERS)  # The answer to an unforeseen error passes no middleware.
    return response


def _problem(site: Site, error: Exception) -> Problem:
    """Word an error. Its own message can name files and addresses, so that goes to the log."""
    if isinstance(error, HTTPException):
        return Problem(error.status_code, "There is no such page", "Start again from the inbox.")
    site.say(f"Warning: console: {error}")
    if isinstance(error, Damaged):
        why = (
            "A stored record is missing or has been changed, so it is not shown and nothing is decided on it."
        )
        return Problem(500, "The evidence does not match the ledger", f"{why} {_TELL}")
    if isinstance(error, Unsupported):
        return Problem(500, "This console is too old for the records", f"It needs an upgrade. {_TELL}")
    if isinstance(error, FairgateError):
        return Problem(503, "The records cannot be reached", f"This may pass in a moment. {_TELL}")
    return Problem(
        500, "Something went wrong", f"If you had just decided, look whether it was recorded. {_TELL}"
    )
