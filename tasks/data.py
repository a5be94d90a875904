"""The stages that read the data and check it."""

from fairgate.tasks.cache import Result, stage_key
from fairgate.tasks.stage import Job, stage
from fairness_lib.data.features import Schema
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.models.fitted.source import ModelFile
from fairness_lib.pipeline import stages
from fairness_lib.pipeline.live_model import Live
from fairness_lib.pipeline.share_to_test import ingest_settings
from fairness_lib.pipeline.stage_settings import CheckSettings, IngestSettings
from fairness_lib.records.data import Checked, DataFacts
from fairness_lib.records.output import Output

_read_ahead: dict[str, Output[DataFacts]] = {}


def read_ahead(job: Job, snapshot: Snapshot) -> bool:
    """Read new data before Prefect is up, to find bad input early. Return whether the data was new."""
    settings = ingest_settings(job.cache.store, job.policy, snapshot.digest)
    fitted = stages.fetch_fitted(job.policy)
    _read_ahead.clear()
    if ref := job.cache.lookup(key := stage_key("ingest", settings, _files(snapshot, fitted))):
        _require_named_features(job, Result("ingest", ref, True, 0.0))
    else:
        _read_ahead[key] = _read(job, snapshot, settings, fitted)
    return bool(_read_ahead)


@stage("find files")
def find_files(job: Job) -> Snapshot:
    return Snapshot.take(job.policy.data.source, job.policy.folder)


@stage("ingest")
def ingest(job: Job, snapshot: Snapshot) -> Result[DataFacts]:
    fitted = stages.fetch_fitted(job.policy)
    inputs = _files(snapshot, fitted)

    def compute(settings: IngestSettings) -> Output[DataFacts]:
        early = _read_ahead.pop(stage_key("ingest", settings, inputs), None)
        return early or _read(job, snapshot, settings, fitted)

    def as_kept(facts: DataFacts) -> IngestSettings:
        """The next run keeps the share that this one planned, and should find the same output."""
        share = facts.get("test_share", job.policy.data.test_share)
        return IngestSettings.of(job.policy.with_test_share(share))

    settings = ingest_settings(job.cache.store, job.policy, snapshot.digest)
    return job.run("ingest", settings, inputs, compute, also_as=as_kept)


@stage("check representation")
def check_representation(job: Job, data: Result[DataFacts], live: Live | None) -> Result[Checked]:
    profile = live.profile if live else None
    _require_named_features(job, data)

    def compute(settings: CheckSettings) -> Output[Checked]:
        return stages.check(job.cache.dataset(data), settings, profile)

    return job.run("checks", CheckSettings.of(job.policy), [data.ref, profile], compute)


def _require_named_features(job: Job, data: Result[DataFacts]) -> None:
    """The data may come from the cache, though the policy now names other features."""
    stages.require_named_features(Schema.from_document(job.cache.record(data)["schema"]), job.policy)


def _files(snapshot: Snapshot, fitted: ModelFile | None) -> list[object]:
    # A file's name says how to read it.
    return [snapshot.records(), snapshot.notes, fitted and fitted.sha256]


def _read(
    job: Job, snapshot: Snapshot, settings: IngestSettings, fitted: ModelFile | None
) -> Output[DataFacts]:
    ingested = stages.ingest(snapshot, settings, fitted)
    stages.require_usable(stages.dataset_of(ingested), job.policy)
    return ingested
