"""The stage that gives arriving data to a candidate in the shadow, in place of retraining."""

from fairgate.tasks.progress import progress
from fairgate.tasks.stage import Job, stage
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.lifecycle import Run
from fairness_lib.jobs.shadow import extend_with_new_files
from fairness_lib.records.run import RunRecord


@stage("extend the evidence")
def extend_evidence(job: Job, run: Run, source: Snapshot) -> RunRecord:
    document, warning = extend_with_new_files(job.cache.store, run, source, job.author)
    if warning:
        progress(warning)
    return document
