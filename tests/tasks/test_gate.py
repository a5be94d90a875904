import pytest

from fairgate.tasks.review import Answer, announce_once, form_for, record_answer
from fairness_lib.registry.state import model_of
from fairness_lib.storage.store import Store
from support.recorded import key_file, policy_with, record
from support.webhook import Webhook


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path / "store", create=True)


def answer(store, document, **form):
    given = {"decision": "approve", "name": "reviewer", "reason": "Read."} | form
    return record_answer.fn(store, document, Answer(**given))


def test_the_form_needs_a_name_a_reason_and_any_waiver(store):
    document = record(store, verdict="inconclusive")
    assert "waiver" in form_for(document, None)._description
    assert "name" in answer(store, document, name=" ", waive=True)
    assert "reason" in answer(store, document, reason="", waive=True)
    assert "waive" in answer(store, document)
    assert model_of(store, "loans").live is None
    assert answer(store, document, waive=True) is None
    assert model_of(store, "loans").live_run.decision.details["waived"] is True


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_form_that_reaches_a_request_with_keys_does_not_count(store, tmp_path, decision):
    document = record(store, policy=policy_with(approvers={"reviewer": key_file(tmp_path / "key")}))
    assert "signature" in answer(store, document, decision=decision)
    assert model_of(store, "loans").waiting.id == document["run"]


def test_a_typed_name_stays_text_when_the_form_comes_back(store):
    text = form_for(record(store), "<img src=x> [x](y) started it")._description
    assert "&lt;img src=x&gt; \\[x\\](y)" in text


def test_a_request_is_announced_until_it_is_delivered_and_a_refusal_once(store):
    with Webhook(404) as hook:
        policy = policy_with(tables={"notify": {"webhook": hook.url}})
        for _ in range(3):
            announce_once(store, policy, record(store, policy=policy), None)
            announce_once(store, policy, record(store, data=2, verdict="fail", policy=policy), None)
    assert (len(hook.texts("waits for approval")), len(hook.texts("was refused"))) == (2, 1)
