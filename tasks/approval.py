"""The last stage: the bundle is written, and the ledger decides what may happen to it."""

from dataclasses import dataclass

from fairgate.tasks.keys import identity_of, library_versions
from fairgate.tasks.stage import Job, Result, progress, stage
from fairness_lib.arrays import Document
from fairness_lib.registry import mlflow_sync
from fairness_lib.registry.runs import record_run
from fairness_lib.storage.bundle import write_bundle
from fairness_lib.tables.sources import Snapshot
from fairness_lib.workflows import assemble_run


@dataclass(frozen=True)
class Origin:
    author: str
    started: str
    snapshot: Snapshot


@dataclass(frozen=True)
class Candidate:
    audit: Result
    diagnosis: Result | None
    choice: Result
    evidence: Result
    champion: Result | None


@stage("approval and publishing")
def record(job: Job, origin: Origin, data: Result, checks: Result, candidate: Candidate | None) -> Document:
    """With no candidate, the run has stopped at a data check."""
    snapshot, checked = origin.snapshot, job.document(checks)
    document = assemble_run.about_the_data(job.policy, job.document(data), checked["checks"]) | {
        "author": origin.author,
        "started": origin.started,
        "files": [
            {"name": file.basename, "sha256": digest}
            for file, digest in zip(snapshot.files, snapshot.digests, strict=True)
        ],
        "stages": [
            {"name": each.name, "cached": each.cached, "seconds": round(each.seconds, 3)}
            for each in job.results
        ],
    }
    bundle, keys = None, {}
    if candidate:
        about, bundle = _bundled(job, candidate, checked["profile"])
        document |= about
        rows = job.store.load(data.ref, ["exposure"]).tables["exposure"]
        # With no test rows the evidence is cross-fitted, and every row is audited.
        audited = ~rows["trained"] | rows["trained"].all()
        keys = {"test_keys": rows["key"][audited], "training_keys": rows["key"][rows["trained"]]}
    document["hashes"] = identity_of(job.policy, snapshot.digest) | {"bundle": bundle}
    tables = job.store.parts(data.ref)["tables"]
    keep = {name: tables[name] for name in (("splits", "exposure") if candidate else ("splits",))}
    recorded = record_run(job.store, job.policy, document, draw=_draw, keep=keep, **keys)
    published = recorded["status"] == "published"
    if published and (warning := mlflow_sync.sync(job.store, job.policy.name, job.policy.mlflow)):
        progress(warning)
    return recorded


def _bundled(job: Job, candidate: Candidate, profile: Document) -> tuple[Document, str]:
    choice, evidence = job.store.load(candidate.choice.ref, ()), job.document(candidate.evidence)
    about = assemble_run.about_the_model(
        job.policy,
        choice.files,
        assessed=job.document(candidate.audit),
        diagnosis=job.document(candidate.diagnosis) if candidate.diagnosis else None,
        choice=choice.record,
        evidence=evidence,
        champion=job.document(candidate.champion) if candidate.champion else None,
    )
    files = assemble_run.bundle_files(
        job.policy, choice.files, audit=evidence["final"], profile=profile, versions=library_versions()
    )
    return about, write_bundle(job.store, files)


def _draw(document: Document) -> str:
    from fairness_lib.report.html import run_page

    progress("report: drawing")
    return run_page(document)
