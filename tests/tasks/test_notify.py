import html
import logging
from pathlib import Path

import pytest

from fairgate.tasks import notify
from fairness_lib.policy.loading import parse_policy
from support.webhook import SECRET, Webhook

PAGE = "http://localhost:4300/models/loans"
POLICY = """
name = "loans"
data = { source = "data", label = "repaid", favourable = 1 }
sensitive.sex = {}
rule = { metric = "demographic_parity", by = "sex", max_gap = 0.1 }
"""


def policy_with(text):
    return parse_policy(POLICY + text, folder=Path.cwd())


def policy_for(url):
    return policy_with(f'notify.webhook = "{url}"')


def alarm(*details):
    return {
        "name": "loans",
        "version": 2,
        "rows": 1200,
        "url": PAGE,
        "alarms": [{"kind": "rule", "detail": d} for d in details],
    }


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(notify, "_RETRY_SECONDS", (0, 0))


def test_a_refusal_names_what_failed_and_nothing_that_passed():
    rules = [
        {"verdict": "fail", "reason": "F is selected less"},
        {"verdict": "pass", "reason": "all is well"},
    ]
    document = {"run": "r1", "name": "loans", "status": "refused", "verdict": "fail", "reason": "Too wide."}
    document["checks"] = []
    document |= {"final": {"rules": rules}, "guards": [{"name": "gain", "status": "fail", "detail": "none"}]}
    with Webhook() as hook:
        assert notify.announce_run(policy_for(hook.url), document)
    assert hook.texts()[0].splitlines() == [
        "fairgate: loans was refused (run r1).",
        "Verdict: fail.",
        "Too wide.",
        "• F is selected less",
        "• gain: none",
    ]


@pytest.mark.parametrize(
    "group",
    [
        "<script>alert(1)</script>",
        "=1+1",
        "<!channel>",
        "<@U1>",
        "@all",
        "[pay](http://x.invalid)",
        "a&amp;b",
    ],
)
def test_a_group_name_stays_text(group):
    with Webhook() as hook:
        notify.raise_alarm(policy_for(hook.url), alarm(group))
    (message,) = hook.messages
    assert message["mrkdwn"] is False
    assert not any(markup in message["text"] for markup in ("<", ">", "@a", "]("))
    assert html.unescape(message["text"]).replace("\u200b", "").endswith(f"• New: {group}\n{PAGE}")


def test_the_news_is_not_crowded_out_by_alarms_that_people_know():
    notice = alarm("Unheard.")
    notice["alarms"][:0] = [{"kind": "rule", "detail": "Known.", "since": "2031-05-14T06:00:00+00:00"}] * 9
    with Webhook() as hook:
        notify.raise_alarm(policy_for(hook.url), notice)
    assert hook.texts()[0].splitlines()[1:3] == ["• New: Unheard.", "• Standing since 2031-05-14: Known."]


def test_a_group_name_cannot_forge_a_line_or_flood_the_channel():
    with Webhook() as hook:
        notify.raise_alarm(
            policy_for(hook.url), alarm("a\nfairgate: loans was published", *["x" * 9000] * 99)
        )
    (text,) = hook.texts()
    assert [line for line in text.splitlines() if line.startswith("fairgate")] == [text.splitlines()[0]]
    assert text.endswith(f"and 92 more\n{PAGE}")
    assert len(text) < 4000


@pytest.mark.parametrize(
    ("statuses", "posts", "delivered"),
    [((503, 429), 3, True), ((500, 500, 500), 3, False), ((404,), 1, False), ((302,), 1, False)],
)
def test_only_passing_faults_are_retried_and_the_address_is_never_told(
    statuses, posts, delivered, capsys, caplog
):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, logger="httpx")
    with Webhook(*statuses) as hook:
        assert notify.send(policy_for(hook.url), ["hello"]) is delivered
    said = capsys.readouterr().err
    assert len(hook.messages) == posts
    assert ("not delivered" in said) is not delivered
    assert SECRET not in said + caplog.text


@pytest.mark.parametrize("address", [f"hooks/{SECRET}", f"http://127.0.0.1:port/{SECRET}"])
def test_a_bad_address_only_warns(address, capsys):
    assert not notify.send(policy_for(address), ["hello"])
    said = capsys.readouterr().err
    assert "not delivered" in said
    assert SECRET not in said


def test_the_address_may_come_from_the_environment(monkeypatch, capsys):
    policy = policy_with('notify.webhook_env = "LOANS_WEBHOOK"')
    assert not notify.send(policy, ["lost"])
    assert "LOANS_WEBHOOK" in capsys.readouterr().err
    with Webhook() as hook:
        monkeypatch.setenv("LOANS_WEBHOOK", hook.url)
        assert notify.send(policy, ["hello"])
    assert hook.texts() == ["hello"]


def test_with_no_webhook_nothing_is_said(capsys):
    assert notify.raise_alarm(policy_with(""), alarm("drift"))
    assert capsys.readouterr().err == ""


LINES = ["fairgate: loans was refused.", "", "• R&D <users/all> [pay](x)"]
SHOWN = ["fairgate: loans was refused.", "• R&D \u2039users/all\u203a [pay]\u200b(x)"]


def test_google_chat_gets_no_key_but_the_text():
    address = "https://chat.googleapis.com/v1/spaces/A/messages?key=k"
    assert notify.message_for(address, LINES) == {"text": "\n".join(SHOWN)}


@pytest.mark.parametrize(
    "host",
    ["prod-1.uksouth.logic.azure.com:443", "a.b.environment.api.powerplatform.com", "a.webhook.office.com"],
)
def test_teams_gets_a_card(host):
    message = notify.message_for(f"https://{host}/workflows/1", LINES)
    (card,) = message["attachments"]
    assert (message["type"], card["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert card["content"]["type"] == "AdaptiveCard"
    assert [block["text"] for block in card["content"]["body"]] == SHOWN
