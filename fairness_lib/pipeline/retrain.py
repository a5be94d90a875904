"""A whole run, from a policy's files to the ledger, with no Prefect and no cache."""

from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.approvals import checked_name
from fairness_lib.governance.recording import Submission
from fairness_lib.jobs.assemble_run import Origin, TestedModel, assemble_run
from fairness_lib.pipeline import stages
from fairness_lib.pipeline.live_model import live_model
from fairness_lib.pipeline.share_to_test import ingest_settings
from fairness_lib.pipeline.stage_settings import CheckSettings, EvaluationSettings
from fairness_lib.pipeline.train import evaluate, select_model
from fairness_lib.policy.schema import Policy
from fairness_lib.storage.entries import now
from fairness_lib.storage.store import Store


def retrain(store: Store, policy: Policy, author: str) -> Submission:
    """Run every stage, and return the run for `registry.recording` to bring to the gate."""
    snapshot = Snapshot.take(policy.data.source, policy.folder)
    origin = Origin(checked_name(author), now().isoformat(timespec="seconds"), snapshot)
    reading = ingest_settings(store, policy, snapshot.digest)
    ingested = stages.ingest(snapshot, reading, stages.fetch_fitted(policy))
    dataset, live = stages.dataset_of(ingested), live_model(store, policy, snapshot.digest, ingested.record)
    stages.require_usable(dataset, policy)
    checked, evidence = (
        stages.check(dataset, CheckSettings.of(policy), live.profile if live else None).record,
        None,
    )
    if checked["profile"]:
        settings = EvaluationSettings.of(policy)
        if selection := select_model(dataset, policy) if policy.trains else None:
            model, audited = selection.choice.files, evaluate(dataset, policy, selection)
        else:
            model = stages.adopt(dataset, settings).files
            audited = stages.reaudit(dataset, settings, model, model, None)
        source = stages.Source(snapshot, reading, ingested.tables["splits"])
        champion = (
            stages.compare_with_live(dataset, settings, audited, store, live, source).record if live else None
        )
        evidence = TestedModel(model | audited.files, audited.record, champion, selection)
    return assemble_run(store, policy, origin, store.save(ingested), checked, evidence)
