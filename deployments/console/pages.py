"""Draws the console's pages from its templates, which build on the report's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, Literal, TypeVar
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import escape

from fairgate.deployments.console.wording import time_left
from fairness_lib.jobs.links import model_path, request_path
from fairness_lib.report import html
from fairness_lib.report.formatting import moment
from fairness_lib.report.sections.deciders import how_known_in_words, sign_in_in_words

PAGE_LENGTH = 20
Item = TypeVar("Item")


@dataclass(frozen=True)
class Notice:
    """What has just happened, or why it has not."""

    tone: Literal["good", "doubt", "bad"]
    title: str
    text: str = ""


class Problem(Exception):
    """Ends a request with a page that says what is wrong."""

    def __init__(self, status: int, title: str, text: str) -> None:
        self.status, self.notice = status, Notice("bad", title, text)


@dataclass(frozen=True)
class Paged(Generic[Item]):
    """One page of a long list, with the queries that lead to its neighbours."""

    items: Sequence[Item]
    first: int
    total: int
    previous: str | None
    next: str | None


def paged(request: Request, name: str, items: Sequence[Item]) -> Paged[Item]:
    """Return the page that the query's `name` asks for. The list's heading has that id."""
    asked, last = request.query_params.get(name, ""), max(len(items) - 1, 0) // PAGE_LENGTH + 1
    page = min(max(int(asked), 1), last) if asked.isdecimal() and len(asked) < 9 else 1

    def link(to: int) -> str | None:
        return f"?{urlencode({**request.query_params, name: to})}#{name}" if 1 <= to <= last else None

    start = (page - 1) * PAGE_LENGTH
    return Paged(items[start : start + PAGE_LENGTH], start + 1, len(items), link(page - 1), link(page + 1))


def draw(template: str, status: int = 200, **values: object) -> HTMLResponse:
    shared = {"visit": None, "notice": None, "tab": None, "typed": ""}
    return HTMLResponse(_templates().get_template(template).render(shared | values), status)


@cache
def stylesheet() -> str:
    return "\n".join(_templates().get_template(name).render() for name in ("page.css", "console.css"))


@cache
def script() -> str:
    return _templates().get_template("passkeys.js").render()


@cache
def _templates() -> Environment:
    loaders = [PackageLoader(package) for package in ("fairgate.deployments.console", "fairness_lib.report")]
    environment = html.templates().overlay(loader=ChoiceLoader(loaders), auto_reload=False)
    environment.filters = environment.filters | {
        "moment": moment,
        "time_left": time_left,
        "how_known": how_known_in_words,
        "signed_in": sign_in_in_words,
        "model_path": model_path,
        "request_path": request_path,
        # Other values are masked and tidied for showing. What goes back into a form must not change.
        "as_typed": escape,
    }
    return environment
