"""What a reviewer is shown in Prefect, and what becomes of the answer."""

import re
from typing import Literal

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.input import RunInput
from pydantic import Field

from fairgate.tasks.notify import announce_run, warn
from fairness_lib.errors import FairgateError
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.records.run import RunRecord
from fairness_lib.storage.store import Store
from fairness_lib.workflows import review


class Answer(RunInput):
    """A reviewer's answer. It has no defaults, so a form that is sent untouched decides nothing."""

    decision: Literal["approve", "reject"] = Field(title="Decision", json_schema_extra={"position": 0})
    name: str = Field(
        title="Name",
        description="Recorded as self-declared: Prefect does not know who you are.",
        json_schema_extra={"position": 1},
    )
    reason: str = Field(title="Reason", description="Kept for good.", json_schema_extra={"position": 2})
    waive: bool = Field(
        default=False,
        title="Waive",
        description="Publish although the verdict is not a pass.",
        json_schema_extra={"position": 3},
    )


def form_for(document: RunRecord, complaint: str | None) -> type[Answer]:
    from fairness_lib.report.markdown import inert

    parts = [
        f"**The last answer did not count:** {inert(complaint)}" if complaint else "",
        f"Run `{document['run']}` of {inert(document['name'])} has the verdict **{document['verdict']}**. "
        "The evidence is under *Artifacts*.",
        f"Approving publishes bundle `{document['hashes']['bundle']!s:.16}`.",
        "Approving takes a waiver." if document["needs_waiver"] else "",
    ]
    return Answer.with_initial_data(description="\n\n".join(filter(None, parts)))


@task(name="show evidence", cache_policy=NO_CACHE)
def show_evidence(document: RunRecord) -> None:
    from fairness_lib.report import markdown

    # Prefect keeps a history under each key, which may hold only lower-case letters, digits and dashes.
    slug = "-".join(["fairgate", *re.findall("[a-z0-9]+", document["name"].lower()), "review"])
    create_markdown_artifact(markdown.review(document), key=slug, description=f"Run {document['run']}")


def announce_once(store: Store, policy: Policy, document: RunRecord, link: str | None) -> None:
    """Announce a run. A request is announced until the webhook has taken it, or it would wait unheard of."""
    if not (policy.notify.webhook or policy.notify.webhook_env):
        return
    if document["status"] != "awaiting_approval":
        if not document.get("repeated"):
            announce_run(policy, document, link)
        return
    key = f"announced {document['run']}"
    if store.cached(key) is None and announce_run(policy, document, link):
        store.remember(key, store.save(Output({"announced": document["run"]})))


@task(name="record answer", cache_policy=NO_CACHE)
def record_answer(store: Store, document: RunRecord, answer: Answer) -> str | None:
    """Approve and publish, or reject, as the form says. Return why the answer did not count, if so."""
    if not (answer.name.strip() and answer.reason.strip()):
        return "it needs your name and a reason."
    try:
        if answer.decision == "reject":
            outcome = review.reject(store, document["run"], answer.name, answer.reason)
        else:
            outcome = review.approve(store, document["run"], answer.name, answer.reason, waive=answer.waive)
    except FairgateError as error:
        return f"{error} Tick Waive to accept that." if "waive" in error.keys else str(error)
    if outcome.warning:
        warn(outcome.warning)
    return None
