"""The form in Prefect's UI, and what becomes of an answer.

An answer is kept on the server with its flow run. Any process can therefore record it: the resumed run
itself or, while that queues behind a training run, `serve` or the training run.
"""

import secrets
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, State
from prefect.exceptions import PrefectHTTPStatusError
from prefect.input import RunInput, keyset_from_paused_state
from prefect.states import Suspended
from pydantic import Field, ValidationError, create_model

from fairgate.tasks.notify import warn
from fairness_lib.errors import FairgateError
from fairness_lib.governance.runs import run_record
from fairness_lib.jobs import review
from fairness_lib.records.run import RunRecord
from fairness_lib.report.sections.deciders import needs_the_console, quorum_in_words
from fairness_lib.report.wording.table import say
from fairness_lib.storage.store import Store

_NEEDS_PROOF = (
    "this model takes a signed answer or a sign-in, which the form cannot give. "
    "Use the console, or the command shown under Artifacts."
)


def _field(position: int, title: str, description: str | None = None, typed: str | None = None) -> Any:
    """A required field. What was typed is the default only in the form, so it must be sent again."""
    extra: dict[str, Any] = {"position": position} | ({"default": typed} if typed else {})
    return Field(title=title, description=description, json_schema_extra=extra)


def _name_field(typed: str | None = None) -> Any:
    return _field(1, "Name", "Recorded as self-declared: Prefect does not know who you are.", typed)


def _reason_field(typed: str | None = None) -> Any:
    return _field(2, "Reason", "Kept for good.", typed)


class Answer(RunInput):
    """A reviewer's answer. The decision has no default, so a form that is sent untouched decides nothing."""

    decision: Literal["approve", "reject"] = _field(0, "Decision")
    name: str = _name_field()
    reason: str = _reason_field()
    waive: bool = Field(
        default=False,
        title="Waive",
        description="Publish although the verdict is not a pass.",
        json_schema_extra={"position": 3},
    )


@dataclass(frozen=True)
class Question:
    """What to ask about a request that still waits, with why the last answer did not count."""

    document: RunRecord
    complaint: str | None = None
    refused: Answer | None = None

    def new_key(self) -> str:
        """Return a key for one suspension. An answer is stored under it, so none is ever read twice."""
        return f"{self.document['hashes']['bundle']}-{secrets.token_hex(4)}"

    def form(self) -> type[Answer] | None:
        """Return the form, or None where a typed name does not count."""
        from fairness_lib.report.markdown import inert

        if not _takes_a_typed_name(run := self.document):
            return None
        parts = [
            f"**The last answer did not count:** {inert(self.complaint)}" if self.complaint else "",
            f"Run `{run['run']}` of {inert(run['name'])} has the verdict **{run['verdict']}**. "
            "The evidence is under *Artifacts*.",
            f"Approving publishes bundle `{run['hashes']['bundle']!s:.16}`.",
            "Approving takes a waiver." if run["needs_waiver"] else "",
            inert(" ".join(quorum_in_words(run))),
        ]
        form = Answer
        if typed := self.refused:
            name, reason = (str, _name_field(typed.name)), (str, _reason_field(typed.reason))
            form = create_model("Answer", __base__=Answer, __doc__=Answer.__doc__, name=name, reason=reason)
        return form.with_initial_data(description="\n\n".join(filter(None, parts)))


def _takes_a_typed_name(run: RunRecord) -> bool:
    return not run["signers"] and not needs_the_console(run)


def take_answer(client: SyncPrefectClient, store: Store, flow_run: UUID, run: str) -> Question | None:
    """Record the answer that a flow run was resumed with. Return what to ask, if the request still waits.

    Only the latest form's answer is tried: one that was refused must not come to count later.
    """
    if (document := run_record(store, run))["status"] != "awaiting_approval":
        return None
    if (suspension := _last_suspension(client, flow_run)) is None:
        return Question(document)
    if answer := _answer_to(client, flow_run, suspension):
        complaint = record_answer(store, run, answer)
    else:
        complaint = "the run was resumed with no decision." if _takes_a_typed_name(document) else _NEEDS_PROOF
    if (document := run_record(store, run))["status"] != "awaiting_approval":
        return None
    if complaint is None:  # The approval counts, and the request needs another.
        return Question(document)
    warn(f"run {run}: nothing was recorded: {complaint}")
    return Question(document, complaint, answer)


def last_answer(client: SyncPrefectClient, flow_run: UUID) -> Answer | None:
    """Return what was entered in a flow run's latest form, if anything."""
    suspension = _last_suspension(client, flow_run)
    return _answer_to(client, flow_run, suspension) if suspension else None


def ask_again(client: SyncPrefectClient, flow_run: FlowRun, question: Question) -> None:
    """Suspend a resumed run that has not started, as it would have suspended itself."""
    state: State = Suspended(pause_key=(key := question.new_key()))
    if form := question.form():
        keyset = keyset_from_paused_state(state)
        state.state_details.run_input_keyset = {str(part): name for part, name in keyset.items()}
        form.save(keyset, flow_run.id)
    present = client.read_flow_run(flow_run.id)
    if present.state and present.state.is_scheduled():
        client.set_flow_run_state(flow_run.id, state, force=True)
        policy = present.empirical_policy
        keys = {"pause_keys": {*(policy.pause_keys or ()), key}}
        client.update_flow_run(flow_run.id, empirical_policy=policy.model_copy(update=keys))


def _last_suspension(client: SyncPrefectClient, flow_run: UUID) -> State | None:
    suspensions = [state for state in client.read_flow_run_states(flow_run) if state.is_paused()]
    return max(suspensions, key=lambda state: state.timestamp, default=None)


def _answer_to(client: SyncPrefectClient, flow_run: UUID, suspension: State) -> Answer | None:
    if not (keyset := suspension.state_details.run_input_keyset):
        return None
    try:
        return Answer.model_validate_json(client.read_flow_run_input(flow_run, keyset["response"]))
    except ValidationError:
        return None
    except PrefectHTTPStatusError as error:
        if error.response.status_code == 404:
            return None
        raise


def record_answer(store: Store, run: str, answer: Answer) -> str | None:
    """Approve or reject. Return why the answer did not count, in the form's own terms."""
    if not (answer.name.strip() and answer.reason.strip()):
        return "it needs your name and a reason."
    try:
        if answer.decision == "reject":
            outcome = review.reject(store, run, answer.name, answer.reason)
        else:
            outcome = review.approve(store, run, answer.name, answer.reason, waive=answer.waive)
    except FairgateError as error:
        if {"key", "identity"} & set(error.keys):
            return _NEEDS_PROOF
        return str(error) + " Tick Waive to accept that." * ("waive" in error.keys)
    if outcome.warning:
        warn(say(outcome.warning))
    return None
