"""The stages that read the data and check it."""

from fairgate.tasks.keys import digest
from fairgate.tasks.live import Live
from fairgate.tasks.stage import Job, Result, stage
from fairness_lib.audit.engine import require_named_groups
from fairness_lib.checks.profile import profile_of
from fairness_lib.checks.representation import MIN_DEVELOPMENT_ROWS, run_checks
from fairness_lib.data import ingest as reading
from fairness_lib.data.dataset import TABLES, Dataset
from fairness_lib.evaluation.training_rows import exposure_of
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.tables.sources import Snapshot
from fairness_lib.workflows.assemble_run import failed

_read_ahead: dict[str, Output] = {}


def read_ahead(job: Job, snapshot: Snapshot) -> bool:
    """Lets a command find bad input before Prefect is up. Tells whether the data is new to the store."""
    inputs = _ingest_inputs(job.policy, snapshot)
    _read_ahead.clear()
    if job.lookup("ingest", inputs) is None:
        _read_ahead[digest(inputs)] = _read(job.policy, snapshot)
    return bool(_read_ahead)


@stage("ingest")
def ingest(job: Job, snapshot: Snapshot) -> Result:
    inputs = _ingest_inputs(job.policy, snapshot)
    return job.cached(
        "ingest", inputs, lambda: _read_ahead.pop(digest(inputs), None) or _read(job.policy, snapshot)
    )


@stage("check representation")
def check_representation(job: Job, data: Result, live: Live | None) -> Result:
    policy, profile = job.policy, live.profile if live else None

    def compute() -> Output:
        dataset = job.dataset(data)
        checks = run_checks(dataset, policy, profile)
        return Output({"checks": checks, "profile": None if failed(checks) else profile_of(dataset)})

    limits = policy.model_dump(mode="json", include={"rule", "checks", "sensitive"})
    inputs = [data.ref, limits, policy.gate.standard().model_dump(), policy.gate.evidence, profile]
    return job.cached("checks", inputs, compute)


def _ingest_inputs(policy: Policy, snapshot: Snapshot) -> list[object]:
    # A file's name says how to read it.
    names = [file.basename for file in snapshot.files]
    return [snapshot.digests, names, snapshot.notes, reading.ingest_inputs(policy)]


def _read(policy: Policy, snapshot: Snapshot) -> Output:
    dataset, sides = reading.ingest(policy, snapshot)
    if len(dataset) and any(rule.must_judge or rule.reference is not None for rule in policy.rule):
        require_named_groups(dataset.population(policy), policy.rule)
    if policy.model.estimator:
        _try_estimator(dataset, policy)
    tables = {name: getattr(dataset, name) for name in TABLES}
    return Output(dataset.facts, tables | {"splits": sides, "exposure": exposure_of(dataset)})


def _try_estimator(dataset: Dataset, policy: Policy) -> None:
    """One that cannot fit this data is bad input too. Data that nothing could fit is left to the checks."""
    from fairness_lib.training.baseline import tuned_learner
    from fairness_lib.training.development import Development

    labels = dataset.targets["label"].iloc[dataset.development]
    if len(labels) >= MIN_DEVELOPMENT_ROWS and labels.nunique() > 1:
        tuned_learner(policy.model, policy.folder, Development.of(dataset, policy.regression))
