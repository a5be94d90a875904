"""Answers that no resumed run is there to take, on a real server. The test plays the flow runs' part."""

from pathlib import Path
from uuid import uuid4

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.input import keyset_from_paused_state
from prefect.states import Cancelled, Cancelling, Crashed, Failed, Pending, Running, Suspended

from fairgate.deployments.housekeeping import Housekeeper
from fairgate.deployments.service import deployments_of
from fairgate.flows.retraining import retrain
from fairgate.tasks.answers import Question, next_question
from fairness_lib.governance.approvals import Act, approve, note_waiting
from fairness_lib.governance.state import model_of
from fairness_lib.storage.store import Store, bundle_path
from support.commands import fairgate
from support.recorded import policy_with, record
from support.serving import applicants, write_policy
from support.webhook import Webhook

pytestmark = pytest.mark.server


@pytest.fixture
def client(prefect_server):
    with get_client(sync_client=True) as opened:
        yield opened


class Answered:
    """A request that was approved in the form while `serve` was away."""

    def __init__(self, client, folder, hook, **gate):
        tables = {"notify": {"webhook": hook.url}}
        self.policy = policy_with(f"answered-{uuid4().hex[:6]}", tables, **gate)
        self.client, self.store = client, Store.open(folder, create=True)
        self.deployment = deployments_of(folder, self.policy, "store", None)["retraining"].apply()
        self.request = record(self.store, policy=self.policy)
        self.flow_run = client.create_flow_run_from_deployment(self.deployment, state=Running())
        note_waiting(self.store, self.request["run"], str(self.flow_run.id), "")
        question = Question(self.request)
        suspended = Suspended(pause_key=question.new_key())
        keyset = suspended.state_details.run_input_keyset = keyset_from_paused_state(suspended)
        self.pass_through(suspended)
        question.form().save(keyset, self.flow_run.id)
        client.resume_flow_run(self.flow_run.id, {"decision": "approve", "name": "Ada", "reason": "Read."})

    def pass_through(self, *states):
        for state in states:
            assert (
                self.client.set_flow_run_state(self.flow_run.id, state).state.is_final() == state.is_final()
            )

    def end(self):
        """Returns the flow run's state once `serve` is back."""
        keeper = Housekeeper(self.policy, self.store, self.deployment, uuid4())
        for _ in range(4):
            keeper.step()
        return self.client.read_flow_run(self.flow_run.id).state

    def question(self):
        """What the flow run asks when it gets its turn."""
        return next_question(self.client, self.store, self.flow_run.id, self.request["run"])


@pytest.mark.parametrize("states", [[], [Pending, Crashed], [Running, Failed], [Pending, Running, Cancelled]])
def test_an_answer_outlives_serve_and_the_run_that_was_to_record_it(client, tmp_path, states):
    with Webhook() as hook:
        answered = Answered(client, tmp_path, hook)
        answered.pass_through(*(state() for state in states))
        state = answered.end()
    assert (state.name, hook.texts()) == ("Published", [])
    assert "approved by Ada and published as version 1" in state.message
    assert model_of(answered.store, answered.policy.name).current_run.decision.by == "Ada"


@pytest.mark.parametrize("states", [[Cancelled], [Running, Cancelling, Cancelled]])
def test_a_persons_cancellation_stands(client, tmp_path, states):
    with Webhook() as hook:
        answered = Answered(client, tmp_path, hook)
        answered.pass_through(*(state() for state in states))
        assert answered.end().is_cancelled()
    assert model_of(answered.store, answered.policy.name).live is None


def test_an_answer_that_was_refused_in_the_queue_is_announced_and_never_counts(client, tmp_path):
    with Webhook() as hook:
        answered = Answered(client, tmp_path, hook)
        file = max(Path(bundle_path(answered.store, answered.request["hashes"]["bundle"])).iterdir())
        whole = file.read_bytes()
        file.chmod(0o644)
        file.write_bytes(whole + b" ")
        assert answered.end().is_scheduled()
        file.write_bytes(whole)
        assert answered.end().is_scheduled()
    question = answered.question()
    (notice,) = hook.texts()
    assert "The answer of Ada (approve) was not recorded" in notice
    assert (bool(question.complaint), question.refused.name) == (True, "Ada")
    assert model_of(answered.store, answered.policy.name).live is None


def test_one_of_two_approvals_counts_once_even_if_its_run_keeps_failing(client, tmp_path):
    with Webhook() as hook:
        answered = Answered(client, tmp_path, hook, min_approvers=2)
        answered.pass_through(Running(), Failed())
        assert answered.end().is_scheduled()
        assert answered.question().complaint is None
        answered.pass_through(Running(), Failed())
        assert answered.end().is_failed()
    assert hook.texts("did not count") == []
    assert [each.by for each in model_of(answered.store, answered.policy.name).waiting.approvals] == ["Ada"]


@pytest.mark.parametrize("outcome", ["Superseded", "Published"])
def test_an_answer_that_came_too_late_is_announced_with_the_reason(client, tmp_path, outcome):
    with Webhook() as hook:
        answered = Answered(client, tmp_path, hook)
        if outcome == "Superseded":
            cause = record(answered.store, data=2, policy=answered.policy)["run"]
        else:
            approve(answered.store, answered.request["run"], Act(cause := "Grace", "Sooner."))
        state = answered.end()
    (notice,) = hook.texts()
    assert state.name == outcome
    for text in (state.message, notice):
        assert "The answer of Ada (approve) was not recorded" in text
        assert cause in text


def test_the_artifact_of_a_run_by_hand_follows_the_command_line(client, tmp_path):
    def evidence():
        (artifact,) = client.read_artifacts(artifact_filter=ArtifactFilter(key={"like_": "%by-hand%"}))
        return artifact.data

    policy, store = write_policy(tmp_path, "by-hand"), tmp_path / "store"
    applicants(1).to_csv(tmp_path / "data" / "1.csv", index=False)
    run = retrain(str(policy), str(store), by="trainer")
    assert (run["status"], "Waiting" in evidence()) == ("awaiting_approval", True)
    assert fairgate("reject", run["run"], "--by", "Ada", "--reason", "No.", "--store", store).status == 0
    assert "Rejected by Ada: No." in evidence()
    assert "Waiting" not in evidence()
