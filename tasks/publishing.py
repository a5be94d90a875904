"""The last stages: the gate decides, and the run is published or else only recorded."""

from dataclasses import dataclass, replace

from fairgate.tasks.cache import Result
from fairgate.tasks.progress import progress, tell_stage
from fairgate.tasks.stage import Job, stage
from fairness_lib.governance.recording import Proposal, propose
from fairness_lib.jobs import review
from fairness_lib.jobs.assemble_run import Origin, TestedModel, assemble_run
from fairness_lib.pipeline.train import Selection
from fairness_lib.records.data import Checked, DataFacts
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.records.evaluation import Evaluation, LiveComparison
from fairness_lib.records.model import Thresholds
from fairness_lib.records.output import Output
from fairness_lib.records.run import RunRecord
from fairness_lib.records.search import Assessment, Choice


@dataclass(frozen=True)
class Searched:
    """The results of the stages that trained and chose."""

    audit: Result[Assessment]
    diagnosis: Result[Diagnosis] | None
    choice: Result[Choice]


@dataclass(frozen=True)
class Candidate:
    """The results of the stages that made and judged a model. `model` holds its files."""

    model: Result[Choice | Thresholds]
    evaluation: Result[Evaluation]
    champion: Result[LiveComparison] | None
    searched: Searched | None


@stage("gate")
def ask_gate(
    job: Job, origin: Origin, data: Result[DataFacts], checks: Result[Checked], candidate: Candidate | None
) -> Proposal:
    """Write the bundle and the report, with the gate's decision. A stopped run has no candidate."""
    store, evidence = job.cache.store, _evidence(job, candidate) if candidate else None
    submission = assemble_run(store, job.policy, origin, data.ref, job.cache.record(checks), evidence)

    def draw(run: RunRecord) -> str:
        tell_stage("report", "report: drawing")
        return submission.draw(run)

    return propose(store, replace(submission, draw=draw))


def _submit(job: Job, proposal: Proposal) -> RunRecord:
    run, warning = review.submit(job.cache.store, proposal)
    if warning:
        progress(warning)
    return run


# Records the run, approves it under the policy and makes it live, in one transaction.
publish = stage("publish")(_submit)
# Records a run that waits for a person, was refused or has stopped.
record = stage("record")(_submit)


def _evidence(job: Job, candidate: Candidate) -> TestedModel:
    cache, selection = job.cache, None
    if searched := candidate.searched:
        diagnosis = cache.record(searched.diagnosis) if searched.diagnosis else None
        selection = Selection(
            cache.load(searched.audit, tables=False), diagnosis, Output(cache.record(searched.choice))
        )
    model, evaluation = (
        cache.load(candidate.model, tables=False),
        cache.load(candidate.evaluation, tables=False),
    )
    champion = cache.record(candidate.champion) if candidate.champion else None
    return TestedModel(model.files | evaluation.files, evaluation.record, champion, selection)
