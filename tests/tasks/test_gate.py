import pytest

from fairgate.tasks.answers import Answer, Question, record_answer
from fairgate.tasks.notify import announce_once
from fairness_lib.governance.state import model_of
from fairness_lib.storage.store import Store
from support.recorded import key_file, policy_with, record
from support.webhook import Webhook


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path / "store", create=True)


def answer(store, document, **form):
    given = {"decision": "approve", "name": "reviewer", "reason": "Read."} | form
    return record_answer(store, document["run"], Answer(**given))


def test_the_form_needs_a_name_a_reason_and_any_waiver(store):
    document = record(store, verdict="inconclusive")
    assert "waiver" in Question(document).form()._description
    assert "name" in answer(store, document, name=" ", waive=True)
    assert "reason" in answer(store, document, reason="", waive=True)
    assert "Tick Waive" in answer(store, document)
    assert model_of(store, "loans").live is None
    assert answer(store, document, waive=True) is None
    assert model_of(store, "loans").current_run.decision.details["waived"] is True


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_form_that_reaches_a_request_with_keys_does_not_count(store, tmp_path, decision):
    document = record(store, policy=policy_with(approvers={"reviewer": key_file(tmp_path / "key")}))
    complaint = answer(store, document, decision=decision)
    assert ("signed answer" in complaint, "--" in complaint) == (True, False)
    assert model_of(store, "loans").waiting.id == document["run"]


def test_a_typed_name_stays_text_when_the_form_comes_back(store):
    text = Question(record(store), "<img src=x> [x](y) started it").form()._description
    assert "&lt;img src=x&gt; \\[x\\](y)" in text


def test_the_form_comes_back_with_what_was_typed_but_no_decision(store):
    typed = Answer(decision="approve", name="trainer", reason="A long reason.", waive=True)
    schema = Question(record(store), "no", typed).form().model_json_schema()
    fields = {name: (field["title"], field.get("default")) for name, field in schema["properties"].items()}
    assert fields == {
        "decision": ("Decision", None),
        "name": ("Name", "trainer"),
        "reason": ("Reason", "A long reason."),
        "waive": ("Waive", False),
    }
    assert schema["required"] == ["decision", "name", "reason"]


def test_a_request_is_announced_until_it_is_delivered_and_a_refusal_once(store):
    with Webhook(404) as hook:
        policy = policy_with(tables={"notify": {"webhook": hook.url}})
        for _ in range(3):
            announce_once(store, policy, record(store, policy=policy), "")
            announce_once(store, policy, record(store, data=2, verdict="fail", policy=policy), "")
    assert (len(hook.texts("waits for approval")), len(hook.texts("was refused"))) == (2, 1)
