"""Draws the console's pages from its templates, which build on the report's and are worded for a signer."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import escape

from fairness_lib.jobs.links import model_path, request_path
from fairness_lib.report import html
from fairness_lib.report.blocks import Tone
from fairness_lib.report.formatting import moment
from fairness_lib.report.sections.deciders import happening, how_known_in_words, sign_in_in_words
from fairness_lib.report.wording.settings import key_in_words
from fairness_lib.statements import Text
from fairness_lib.storage.entries import now
from fairness_lib.text import count

PAGE_LENGTH = 20
Item = TypeVar("Item")


@dataclass(frozen=True)
class Notice:
    """What has just happened, or why it has not. The page that shows it is sent with its `status`."""

    tone: Tone
    title: str
    text: Text = ""
    status: int = 200


def not_recorded(why: Text, status: int) -> Notice:
    return Notice("bad", "Nothing was recorded", why, status)


class PageError(Exception):
    """Ends a request with a page that says what is wrong."""

    def __init__(self, notice: Notice) -> None:
        self.notice = notice


def not_found(what: str, hint: str) -> PageError:
    return PageError(Notice("bad", f"There is no such {what}", hint, 404))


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


def draw(template: str, notice: Notice | None = None, **values: object) -> HTMLResponse:
    shared = {"visit": None, "notice": notice, "tab": None, "typed": ""}
    page = _templates().get_template(template).render(shared | values)
    return HTMLResponse(page, notice.status if notice else 200)


@cache
def joined(*templates: str) -> str:
    """Return style sheets or scripts as one file."""
    return "\n".join(_templates().get_template(name).render() for name in templates)


def _time_left(until: datetime) -> str:
    """Word the time to a deadline, rounded down."""
    hours = int((until - now()).total_seconds() // 3600)
    if hours < 1:
        return "within the hour"
    return f"in {count(hours, 'hour') if hours < 48 else count(hours // 24, 'day')}"


@cache
def _templates() -> Environment:
    loaders = [PackageLoader(package) for package in ("fairgate.deployments.console", "fairness_lib.report")]
    environment = html.templates("signer").overlay(loader=ChoiceLoader(loaders), auto_reload=False)
    environment.filters = environment.filters | {
        "moment": moment,
        "time_left": _time_left,
        "happening": happening,
        "key_in_words": key_in_words,
        "how_known": how_known_in_words,
        "signed_in": sign_in_in_words,
        "model_path": model_path,
        "request_path": request_path,
        # Other values are masked and tidied for showing. What goes back into a form must not change.
        "as_typed": escape,
    }
    return environment
