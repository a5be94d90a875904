"""The stages that train and choose. Only the walk sees a test row, once its path is frozen."""

from collections.abc import Callable
from functools import partial

from fairgate.tasks.cache import Result, stage_key
from fairgate.tasks.progress import progress
from fairgate.tasks.stage import Job, stage
from fairness_lib.data.dataset import Dataset
from fairness_lib.mitigation.search.choice import failed_method
from fairness_lib.pipeline import stages, train
from fairness_lib.pipeline.fingerprints import estimator_code
from fairness_lib.pipeline.stage_settings import BaselineSettings, SearchSettings
from fairness_lib.records.data import DataFacts
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.records.output import Output, Record
from fairness_lib.records.search import Assessment, Attempt, BaselineRecord, Choice, FoldChoices

Data = Result[DataFacts]
Baseline = Result[BaselineRecord]


@stage("train baseline")
def train_baseline(job: Job, data: Data) -> Baseline:
    def compute(settings: BaselineSettings) -> stages.Baseline:
        return stages.train_baseline(job.cache.dataset(data), settings)

    # A fitted model reads its numbers in full, from the context.
    tables = ("features", "targets", "context") if job.policy.model.fitted else ("features", "targets")
    inputs = [job.cache.content(data, tables), estimator_code(job.policy)]
    return job.run("baseline", BaselineSettings.of(job.policy), inputs, compute)


@stage("audit")
def audit_baseline(job: Job, data: Data, baseline: Baseline) -> Result[Assessment]:
    return _search(job, "audit", data, baseline, stages.assess_baseline)


@stage("diagnose")
def diagnose(job: Job, data: Data, baseline: Baseline) -> Result[Diagnosis]:
    return _search(job, "diagnose", data, baseline, stages.diagnose)


@stage("mitigate", task_run_name="mitigate {method}")
def mitigate(job: Job, data: Data, baseline: Baseline, method: str) -> Result[Attempt]:
    try:
        return _search(job, f"mitigate {method}", data, baseline, partial(stages.try_method, method=method))
    except stages.MethodCrashed as crash:
        return record_crash(job, method, crash.__cause__ or crash)


def is_tried(job: Job, data: Data, baseline: Baseline, method: str) -> bool:
    key = stage_key(f"mitigate {method}", SearchSettings.of(job.policy), _inputs(job, data, baseline))
    return job.cache.lookup(key) is not None


def record_crash(job: Job, method: str, error: BaseException) -> Result[Attempt]:
    """Record a method as failed. That is not cached, so the next run tries the method again."""
    progress(f"mitigate {method}: crashed with {type(error).__name__}: {error}. The other methods go on.")
    return job.finish(Result(f"mitigate {method}", job.cache.save(failed_method(method, error)), False, 0.0))


@stage("choose")
def choose(
    job: Job, data: Data, baseline: Baseline, audit: Result[Assessment], tried: list[Result[Attempt]]
) -> Result[Choice]:
    def compute(dataset: Dataset, settings: SearchSettings, trained: stages.Baseline) -> Output[Choice]:
        return stages.choose(
            dataset, settings, trained, job.cache.load(audit), list(map(job.cache.load, tried))
        )

    return _search(job, "choose", data, baseline, compute, audit.ref, *(each.ref for each in tried))


@stage("walk")
def walk(
    job: Job, data: Data, baseline: Baseline, audit: Result[Assessment], choice: Result[Choice]
) -> Result[Choice]:
    def compute(dataset: Dataset, settings: SearchSettings, trained: stages.Baseline) -> Output[Choice]:
        unmitigated = job.cache.load(audit, tables=False).files
        return stages.walk(dataset, settings, trained, unmitigated, job.cache.load(choice))

    return _search(job, "walk", data, baseline, compute, audit.ref, choice.ref)


@stage("cross-fit")
def cross_fit(job: Job, data: Data, baseline: Baseline) -> Result[FoldChoices]:
    return _search(
        job, "cross-fit", data, baseline, lambda dataset, settings, _: train.cross_fit(dataset, settings)
    )


def _search(
    job: Job,
    name: str,
    data: Data,
    baseline: Baseline,
    work: Callable[[Dataset, SearchSettings, stages.Baseline], Output[Record]],
    *refs: str,
) -> Result[Record]:
    """Run a stage that reads the development rows and the baseline, and any outputs that `refs` name."""

    def compute(settings: SearchSettings) -> Output[Record]:
        return work(job.cache.dataset(data), settings, job.cache.load(baseline))

    return job.run(name, SearchSettings.of(job.policy), [*_inputs(job, data, baseline), *refs], compute)


def _inputs(job: Job, data: Data, baseline: Baseline) -> list[object]:
    return [job.cache.content(data), baseline.ref, estimator_code(job.policy)]
