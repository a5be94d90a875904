"""Tells people of requests, refusals and alarms, by a chat's webhook. A failure only warns."""

import html
import logging
import os
import sys
import time

import httpx

from fairgate.tasks.progress import tell
from fairness_lib.errors import InputError
from fairness_lib.jobs.links import request_url
from fairness_lib.policy.schema import Policy
from fairness_lib.records.monitoring import AlarmNotice, alarm_states
from fairness_lib.records.output import Output
from fairness_lib.records.run import RunRecord
from fairness_lib.report.formatting import capital
from fairness_lib.report.sections.deciders import quorum_in_words
from fairness_lib.report.wording import worded
from fairness_lib.report.wording.table import say
from fairness_lib.storage.store import Store
from fairness_lib.text import count, printable, without_secrets

Message = dict[str, object]
_LONGEST_LINE = 500
_MOST_DETAILS = 8
_RETRY_SECONDS = (1, 3)
_RESEND_SECONDS = (30, 600)
# Slack reads <...> as a link or mention. Mattermost and others read @all and [text](address) even in
# plain text, so a zero-width space breaks those up.
_INERT = str.maketrans({"@": "@\u200b", "]": "]\u200b"})
# Google Chat and Teams read <...> too, and have no escape for it.
_ANGLES = str.maketrans("<>", "‹›")
_TEAMS = (".logic.azure.com", ".api.powerplatform.com", ".webhook.office.com")
_HEADLINES = {
    "awaiting_approval": "waits for approval",
    "published": "was published",
    "refused": "was refused",
    "stopped": "was stopped by a data check",
}


def warn(text: str) -> None:
    """Print a warning, and put it in the flow run's log, where people look when nobody has a terminal."""
    tell(f"Warning: {text}")
    if "prefect" in sys.modules:
        from prefect.context import FlowRunContext
        from prefect.logging import get_run_logger

        if FlowRunContext.get():
            get_run_logger().warning("%s", printable(without_secrets(text)))


def webhook_of(policy: Policy) -> str | None:
    """Return the webhook's address. The variable wins over the policy's own address."""
    notify = policy.notify
    url = os.environ.get(notify.webhook_env or "") or (notify.webhook and notify.webhook.get_secret_value())
    if notify.webhook_env and not url:
        raise InputError(f"notify.webhook_env names {notify.webhook_env}, which is not set. Export it.")
    if url and not url.startswith(("https://", "http://")):
        raise InputError("the webhook in [notify] must be an address that starts with https://")
    return url or None


def send(policy: Policy, lines: list[str]) -> bool:
    """Post a message to the policy's webhook. Return False if there is one, and it did not take it."""
    try:
        if (url := webhook_of(policy)) is None:
            return True
        trouble = _deliver(url, lines)
    except InputError as error:
        trouble = str(error)
    if trouble:
        warn(f"{policy.name}: the webhook was not delivered: {trouble}")
    return not trouble


class Outbox:
    """Keeps the notices of a long-lived process until the webhook has taken them."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._notices: list[list[str]] = []
        self._due, self._pause = 0.0, _RESEND_SECONDS[0]

    def add(self, lines: list[str]) -> None:
        self._notices.append(lines)

    def flush(self) -> None:
        """Send what waits, in order. After a failure, the pause until the next try doubles."""
        while self._notices and time.monotonic() >= self._due:
            if send(self._policy, self._notices[0]):
                del self._notices[0]
                self._pause = _RESEND_SECONDS[0]
            else:
                self._due = time.monotonic() + self._pause
                self._pause = min(2 * self._pause, _RESEND_SECONDS[1])
                return


def one_line(text: str) -> str:
    return printable(" ".join(without_secrets(text).split()))


def _inert(line: str) -> str:
    line = one_line(line)
    return (line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…").translate(_INERT)


def message_for(url: str, lines: list[str]) -> Message:
    """Return the body that a webhook's service takes, by its address. The default is Slack's."""
    host, text = httpx.URL(url).host, "\n".join(_inert(line) for line in lines if line)
    if host == "chat.googleapis.com":  # It refuses any other key.
        return {"text": text.translate(_ANGLES)}
    if host.endswith(_TEAMS):  # A workflow accepts any body, and posts only its cards.
        blocks = [
            {"type": "TextBlock", "text": it, "wrap": True} for it in text.translate(_ANGLES).split("\n")
        ]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        return {"type": "message", "attachments": [attachment]}
    return {"text": html.escape(text, False), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _deliver(url: str, lines: list[str]) -> str | None:
    """Post with retries. Return what went wrong, if anything, without the address, which is the secret."""
    for pause in (0, *_RETRY_SECONDS):
        time.sleep(pause)
        try:
            status = _post_unlogged(url, message_for(url, lines)).status_code
        except (httpx.InvalidURL, ValueError):
            return "its address is not valid"
        except httpx.HTTPError as error:
            trouble = f"it could not be reached ({type(error).__name__})"
            continue
        if status < 300:
            return None
        trouble = f"it answered with status {status}"
        if status < 500 and status != 429:
            break
    return trouble


def _post_unlogged(url: str, message: Message) -> httpx.Response:
    def keep(record: logging.LogRecord) -> bool:
        return str(httpx.URL(url)) not in record.getMessage()

    logger = logging.getLogger("httpx")
    logger.addFilter(keep)
    try:
        return httpx.post(url, json=message, timeout=10)
    finally:
        logger.removeFilter(keep)


def announce_once(store: Store, policy: Policy, document: RunRecord, link: str) -> None:
    """Announce a run. A request is announced until the webhook has taken it, or it would wait unheard of."""
    if not (policy.notify.webhook or policy.notify.webhook_env):
        return
    page = request_url(store.folder, document["run"])
    if document["status"] != "awaiting_approval":
        if not document.get("repeated"):
            announce_run(policy, document, link, page)
        return
    key = f"announced {document['run']}"
    if store.cached(key) is None and announce_run(policy, document, link, page):
        store.remember(key, store.save(Output({"announced": document["run"]})))


def announce_run(policy: Policy, document: RunRecord, link: str = "", page: str = "") -> bool:
    """Announce a run. `link` leads to its flow run in Prefect, and `page` to its page in the console."""
    document = worded(document)
    run = document["run"]
    lines = [f"fairgate: {document['name']} {_HEADLINES[document['status']]} (run {run})."]
    lines += [f"Verdict: {document['verdict']}." if document["verdict"] else "", say(document["reason"])]
    rules = document["final"]["rules"] if document["final"] else []
    details = [rule["reason"] for rule in rules if rule["verdict"] != "pass"]
    for finding in (*document["checks"], *document["guards"]):
        if finding["status"] != "pass":
            details.append(f"{finding['name']}: {finding['detail']}")
    lines += _bullets(details)
    if document["status"] == "awaiting_approval":
        lines += [f"It expires at {document['expires']}." if document["expires"] else ""]
        lines += quorum_in_words(document)
        lines += [page and f"Review it: {page}", f"In a terminal: `fairgate report {run}`."]
    elif page:
        lines.append(f"Read it: {page}")
    return send(policy, [*lines, link])


def raise_alarm(policy: Policy, document: AlarmNotice) -> bool:
    """Announce an alarm, and ask for retraining if the policy says so. What that makes meets the gate.

    Return whether the notice was delivered, which it is where there is no webhook.
    """
    lines = [
        f"fairgate: alarm on {document['name']}, version {document['version']}, "
        f"in {count(document['rows'], 'new row')}.",
        *_bullets([f"{capital(state)}: {say(alarm['detail'])}" for state, alarm in alarm_states(document)]),
        document["url"],
    ]
    if policy.monitor.retrain:
        from fairgate.tasks.client import request_run

        try:
            request_run(policy.name, reason="monitoring alarm")
            lines.append("Retraining was requested.")
        except InputError as error:
            warn(f"{policy.name}: retraining was not requested: {error}")
            lines.append("Retraining did not start.")
    return send(policy, lines)


def _bullets(details: list[str]) -> list[str]:
    rest = len(details) - _MOST_DETAILS
    return [f"• {detail}" for detail in details[:_MOST_DETAILS]] + [f"and {rest} more" if rest > 0 else ""]
