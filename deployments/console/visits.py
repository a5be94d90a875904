"""Who is asking. Every page but those for signing in takes a `Visit`, and so a valid session."""

import hmac
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from fairgate.deployments.console.access import person_of
from fairgate.deployments.console.pages import Problem, draw
from fairgate.deployments.console.site import Site, site_of
from fairgate.deployments.console.wording import Wording
from fairness_lib.governance.identity import Person
from fairness_lib.governance.ledger_view import Standing
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.storage.tickets import Role, Ticket


class NotSignedIn(Exception):
    pass


@dataclass(frozen=True)
class Visit:
    request: Request
    site: Site
    session: Ticket
    role: Role
    # Goes into each form. Another site cannot read it, and so cannot post in this person's name.
    token: str
    form: dict[str, str]

    @property
    def person(self) -> Person:
        return person_of(self.session)

    @property
    def typed(self) -> str:
        return self.form.get("reason", "")

    @cached_property
    def standing(self) -> Standing:
        return self.site.ledger.current()

    @property
    def wording(self) -> Wording:
        return Wording(self.standing.runs)

    def model(self, name: str) -> Model:
        if (model := self.standing.models.get(name)) is None:
            raise Problem(404, "There is no such model", "The inventory lists every model.")
        return model

    def run(self, run_id: str) -> tuple[Model, Run]:
        if (run := self.standing.runs.get(run_id)) is None:
            raise Problem(
                404, "There is no such request", "The link may be cut short, or be for another console."
            )
        return self.standing.models[run.name], run

    def page(self, template: str, status: int = 200, **values: object) -> HTMLResponse:
        return draw(template, status, visit=self, typed=self.typed, **values)


async def _form(request: Request) -> dict[str, str]:
    """Return a post's fields. A browser sends a line break as two characters, and counts it as one."""
    fields = await request.form(max_files=0) if request.method == "POST" else {}
    return {name: str(value).replace("\r\n", "\n") for name, value in fields.items()}


def visit_of(request: Request, form: dict[str, str]) -> Visit | None:
    site = site_of(request)
    secret = request.cookies.get(site.cookie)
    if not secret or not (session := site.tickets.find("session", secret)):
        return None
    if (role := site.settings.role_of(session.holder)) is None:
        return None
    token = hmac.new(secret.encode(), b"form", "sha256").hexdigest()
    return Visit(request, site, session, role, token, form)


def _signed_in(request: Request, form: Annotated[dict[str, str], Depends(_form)]) -> Visit:
    request.state.typed = form.get("reason", "")
    if (visit := visit_of(request, form)) is None:
        raise NotSignedIn
    request.state.visit = visit
    sent = form.get("token", "").encode(errors="replace")
    if request.method == "POST" and not hmac.compare_digest(sent, visit.token.encode()):
        why = "This form is from before you last signed in. Open the page again, and answer there."
        raise Problem(403, "Nothing was recorded", why)
    return visit


SignedIn = Annotated[Visit, Depends(_signed_in)]
