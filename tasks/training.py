"""The stages that train and choose. None of them sees a test row."""

from fairgate.tasks.keys import estimator_code
from fairgate.tasks.stage import Job, Result, is_transient, progress, stage
from fairness_lib.records.output import Output
from fairness_lib.workflows import stages


@stage("train baseline")
def train_baseline(job: Job, data: Result) -> Result:
    policy = job.policy
    inputs = [
        job.content(data, ("features", "targets")),
        stages.baseline_inputs(policy),
        estimator_code(policy),
    ]
    return job.cached("baseline", inputs, lambda: stages.train_baseline(job.dataset(data), policy))


@stage("audit")
def audit_baseline(job: Job, data: Result, baseline: Result) -> Result:
    def compute() -> Output:
        return stages.assess_baseline(job.dataset(data), job.policy, job.store.load(baseline.ref))

    return job.cached("audit", _search_inputs(job, data, baseline), compute)


@stage("diagnose")
def diagnose(job: Job, data: Result, baseline: Result) -> Result:
    def compute() -> Output:
        return Output(stages.diagnose_baseline(job.dataset(data), job.policy, job.store.load(baseline.ref)))

    named = [job.policy.data.legitimate, job.policy.model_dump(mode="json", include={"sensitive"})]
    return job.cached("diagnose", [_search_inputs(job, data, baseline), named], compute)


class _MethodCrashed(Exception):
    """Keeps a method's own fault apart from a fault of the store."""


@stage("mitigate", task_run_name="mitigate {method}")
def mitigate(job: Job, data: Result, baseline: Result, method: str) -> Result:
    def compute() -> Output:
        dataset, trained = job.dataset(data), job.store.load(baseline.ref)
        try:
            return stages.try_method(dataset, job.policy, trained, method)
        except Exception as error:
            if is_transient(error):
                raise
            raise _MethodCrashed(error) from error

    try:
        return job.cached(f"mitigate {method}", _search_inputs(job, data, baseline), compute)
    except _MethodCrashed as crash:
        return record_crash(job, method, crash.args[0])


def is_tried(job: Job, data: Result, baseline: Result, method: str) -> bool:
    return job.lookup(f"mitigate {method}", _search_inputs(job, data, baseline)) is not None


def record_crash(job: Job, method: str, error: Exception) -> Result:
    """It is not remembered, so the next run tries the method again."""
    progress(f"mitigate {method}: crashed with {type(error).__name__}: {error}. The other methods go on.")
    return job.finish(Result(f"mitigate {method}", job.save(stages.failed_method(method, error)), False, 0.0))


@stage("choose")
def choose(job: Job, data: Result, baseline: Result, audit: Result, tried: list[Result]) -> Result:
    refs = [result.ref for result in (baseline, audit, *tried)]

    def compute() -> Output:
        trained, assessed, *candidates = map(job.store.load, refs)
        return stages.choose(job.dataset(data), job.policy, trained, assessed, candidates)

    return job.cached("choose", [_search_inputs(job, data, baseline), refs], compute)


@stage("cross-fit")
def cross_fit(job: Job, data: Result, baseline: Result) -> Result:
    # The diagnosis has seen every fold, so it must not pick the methods.
    methods = stages.plan_methods(job.policy, None)
    inputs = [_search_inputs(job, data, baseline), methods]
    return job.cached("cross-fit", inputs, lambda: stages.cross_fit(job.dataset(data), job.policy, methods))


def _search_inputs(job: Job, data: Result, baseline: Result) -> list[object]:
    return [job.content(data), baseline.ref, stages.search_inputs(job.policy), estimator_code(job.policy)]
