"""The stages that open the test rows. The model is chosen by then."""

from fairgate.tasks.cache import Result
from fairgate.tasks.stage import Job, stage
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.pipeline import stages
from fairness_lib.pipeline.live_model import Live
from fairness_lib.pipeline.stage_settings import EvaluationSettings, IngestSettings
from fairness_lib.records.audit import WalkRecord
from fairness_lib.records.data import DataFacts
from fairness_lib.records.evaluation import Evaluation, LiveComparison
from fairness_lib.records.model import Thresholds
from fairness_lib.records.output import Output
from fairness_lib.records.search import Assessment, Choice, FoldChoices


@stage("adopt the fitted model")
def adopt(job: Job, data: Result[DataFacts]) -> Result[Thresholds]:
    def compute(settings: EvaluationSettings) -> Output[Thresholds]:
        return stages.adopt(job.cache.dataset(data), settings)

    return job.run("fitted model", EvaluationSettings.of(job.policy), job.cache.content(data), compute)


@stage("re-audit")
def reaudit(
    job: Job,
    data: Result[DataFacts],
    audit: Result[Assessment | Thresholds],
    choice: Result[Choice | Thresholds],
    folds: Result[FoldChoices] | None,
    walked: WalkRecord | None = None,
) -> Result[Evaluation]:
    cache = job.cache

    def compute(settings: EvaluationSettings) -> Output[Evaluation]:
        chosen, baseline = cache.load(choice, tables=False).files, cache.load(audit, tables=False).files
        pooled = cache.load(folds).tables["pooled"] if folds else None
        return stages.reaudit(cache.dataset(data), settings, chosen, baseline, pooled, walked)

    models = [cache.store.parts(result.ref)["files"] for result in (audit, choice)]
    inputs = [cache.content(data), models, folds and folds.ref, walked]
    return job.run("re-audit", EvaluationSettings.of(job.policy), inputs, compute)


@stage("compare with the live model")
def compare_with_live(
    job: Job, data: Result[DataFacts], evaluation: Result[Evaluation], live: Live, snapshot: Snapshot
) -> Result[LiveComparison]:
    cache = job.cache

    def compute(settings: EvaluationSettings) -> Output[LiveComparison]:
        sides = cache.store.load(data.ref, ["splits"]).tables["splits"]
        source = stages.Source(snapshot, IngestSettings.of(job.policy), sides)
        return stages.compare_with_live(
            cache.dataset(data), settings, cache.load(evaluation), cache.store, live, source
        )

    inputs = [data.ref, snapshot.digest, IngestSettings.of(job.policy).key, evaluation.ref, vars(live)]
    return job.run("compare with live", EvaluationSettings.of(job.policy), inputs, compute)
