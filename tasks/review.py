"""What people are shown of a run in Prefect, and told of it by the webhook."""

import re

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from fairgate.tasks.notify import announce_run
from fairgate.tasks.paging import every
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.runs import as_it_stands
from fairness_lib.governance.state import find_run
from fairness_lib.jobs.links import request_url
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.records.run import RunRecord
from fairness_lib.report.wording.table import say
from fairness_lib.storage.store import Store


def outcome_of(model: Model, run: Run) -> str:
    """Say what became of a run, by whose decision, and which version that leaves live."""
    decision = run.decision
    if run.state() == "waiting":
        # A finished flow run keeps its message, so this must stay true after a decision.
        return f"Run {run.id} was put forward for approval."
    if run.version is None or decision is None:
        live = "No version is live." if model.live is None else f"Version {model.live} stays live."
        return f"Run {run.id} was not published. {live} {say(model.explain(run))}"
    waiver = ", with a waiver," if decision.details.get("waived") else ""
    by = (
        "the policy" if decision.details.get("automatic") else " and ".join(e.by or "" for e in run.approvals)
    )
    reason = say(decision.reason or "")
    return f"Run {run.id} was approved by {by}{waiver} and published as version {run.version}: {reason}"


@task(name="show evidence", cache_policy=NO_CACHE)
def show_evidence(store: Store, run_id: str) -> None:
    model, run = find_run(store, run_id)
    create_markdown_artifact(_evidence(store, model, run), key=_key(model), description=_description(run))


def update_evidence(client: SyncPrefectClient, store: Store, model: Model) -> None:
    """Rewrite each artifact that shows a request which no longer waits, whichever flow run made it."""
    ended = {f"Run {run.id}": run for run in model.runs.values() if run.state() != "waiting"}
    ours = ArtifactFilter.model_validate({"key": {"any_": [_key(model)]}})
    for artifact in every(
        lambda offset: client.read_artifacts(artifact_filter=ours, sort=ArtifactSort.ID_DESC, offset=offset)
    ):
        if run := ended.get(artifact.description or ""):
            rewritten = ArtifactUpdate(data=_evidence(store, model, run), description=_description(run))
            client.update_artifact(artifact.id, rewritten)


def _key(model: Model) -> str:
    """Prefect keeps a history under each key, which may hold only lower-case letters, digits and dashes."""
    return "-".join(["fairgate", *re.findall("[a-z0-9]+", model.name.lower()), "review"])


def _description(run: Run) -> str:
    return f"Run {run.id}" if run.state() == "waiting" else f"Run {run.id}: {run.state()}"


def _evidence(store: Store, model: Model, run: Run) -> str:
    from fairness_lib.report import markdown

    # A path on this machine is of no use in a browser.
    evidence = markdown.review({**as_it_stands(store, model, run), "report": None})
    outcome = "" if run.state() == "waiting" else f"**Outcome:** {markdown.inert(outcome_of(model, run))}\n\n"
    link = f"[Open this request in the reviewers' console](<{request_url(store.folder, run.id)}>)\n\n"
    return f"{outcome}{link}{evidence}\nFor the report as a page with charts: `fairgate report {run.id}`\n"


def announce_once(store: Store, policy: Policy, document: RunRecord, link: str | None) -> None:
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
