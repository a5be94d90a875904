"""Puts the stages' results together as a bundle and a run's record, ready for the gate."""

import json
from dataclasses import dataclass, field
from typing import cast

from fairness_lib.data.distributions import distributions_of
from fairness_lib.data.features import Schema
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.evaluation.reference import uncoded_features
from fairness_lib.governance.recording import Submission
from fairness_lib.governance.test_reuse import put_keys, put_sketch
from fairness_lib.jobs.kept_rows import first_look
from fairness_lib.models.serialization import storage_notes
from fairness_lib.pipeline.fingerprints import identity_of, library_versions
from fairness_lib.pipeline.share_to_test import is_left_open
from fairness_lib.pipeline.train import Selection
from fairness_lib.policy.operations import MLflow
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import Checked, DataFacts
from fairness_lib.records.evaluation import Evaluation, LiveComparison
from fairness_lib.records.output import Files
from fairness_lib.records.run import Hashes, RunDraft, RunRecord, StageRecord
from fairness_lib.report.wording import worded
from fairness_lib.report.wording.table import say
from fairness_lib.statements import Text
from fairness_lib.storage.bundle import write_bundle
from fairness_lib.storage.entries import hash_of
from fairness_lib.storage.store import Store

_AS_IT_IS = "The fitted model is judged as it is. Nothing was trained, and no alternative was sought."


@dataclass(frozen=True)
class Origin:
    """Who started a run, when, and on which files."""

    author: str
    started: str
    snapshot: Snapshot
    stages: list[StageRecord] = field(default_factory=list)


@dataclass(frozen=True)
class TestedModel:
    """A model's stored files, and what is known of it. Only a model that was searched for has a selection."""

    model: Files
    evaluation: Evaluation
    champion: LiveComparison | None
    selection: Selection | None


def assemble_run(
    store: Store,
    policy: Policy,
    origin: Origin,
    ingested: str,
    checked: Checked,
    evidence: TestedModel | None,
) -> Submission:
    """Write the bundle, and return the run for the gate.

    `ingested` refers to the stored output of ingest. With no evidence, the run has stopped at a data check.
    """
    data = store.load(ingested, ["exposure", "features"])
    draft, tables = about_the_data(policy, origin, data.record, checked), store.parts(ingested)["tables"]
    rows = data.tables["exposure"]
    artifacts = {"splits": tables["splits"], "sketch": put_sketch(store, data.tables["features"])}
    if evidence is None:
        return submission_of(
            store, draft, artifacts | {"row_keys": put_keys(store, rows["key"])}, policy.mlflow
        )

    draft = _with_evidence(draft, evidence)
    if profile := checked["profile"]:
        spread = distributions_of(Schema.from_document(data.record["schema"]), data.tables["features"])
        checked = {**checked, "profile": {**profile, "distributions": spread}}
    # With no test rows the evidence is cross-fitted, and every row is audited.
    audited = ~rows["trained"] | rows["trained"].all()
    artifacts |= {
        "test_keys": put_keys(store, rows["key"][audited]),
        "training_keys": put_keys(store, rows["key"][rows["trained"]]),
        "exposure": tables["exposure"],
    }
    baseline = evidence.selection.assessed.files if evidence.selection else evidence.model
    artifacts |= first_look(store, policy, origin.snapshot, ingested, draft, baseline)
    return submission_of(
        store, draft, artifacts, policy.mlflow, _bundle_files(draft, evidence.model, checked)
    )


def submission_of(
    store: Store,
    draft: RunDraft,
    artifacts: dict[str, str],
    mlflow: MLflow | None,
    model: Files | None = None,
) -> Submission:
    """Word a run for the gate. With a model's files, write its bundle with the run's audit, and bind both."""
    draft = worded(draft)
    if model:
        bundle = write_bundle(store, model | {"audit.json": _as_json(draft["final"])})
        draft["hashes"] = {**draft["hashes"], "bundle": bundle, "audit": hash_of(draft["final"])}
    return Submission(draft, artifacts, mlflow, _draw)


def about_the_data(policy: Policy, origin: Origin, facts: DataFacts, checked: Checked) -> RunDraft:
    """Return the whole record of a run that stopped, which is the first part of any other."""
    failed = " ".join(f"{c['name']}: {say(c['detail'])}" for c in checked["checks"] if c["status"] == "fail")
    identity = identity_of(policy, origin.snapshot.digest, facts)
    hashes: Hashes = {"data": identity["data"], "policy": identity["policy"], "bundle": None, "audit": None}
    notes = list(facts["notes"])
    if policy.reasons:
        notes += uncoded_features(policy.reasons, Schema.from_document(facts["schema"]))
    draft = RunDraft(
        format=1,
        regression=policy.kind.regression,
        evidence=policy.gate.evidence,
        reason=failed and f"A data check failed, so nothing was trained. {failed}",
        rows=facts["rows"], excluded=facts["excluded"], notes=notes, checks=checked["checks"],
        baseline=None, baseline_test=None, final=None, objective=None, diagnosis=None, thresholds=None,
        chosen=None, choice_reason=None, champion=None, incumbent=None,
        guards=[], candidates=[], frontier=[], changes=[], needs_person=[],
        author=origin.author, started=origin.started, files=origin.snapshot.records(), stages=origin.stages,
        hashes={**hashes, **identity}, name=policy.name, policy=policy.record(),
    )  # fmt: skip
    if "fitted" in facts:
        draft["fitted"] = facts["fitted"]
    if "test_share" in facts and is_left_open(policy):
        draft["test_share"] = facts["test_share"]
    return draft


def _with_evidence(draft: RunDraft, evidence: TestedModel) -> RunDraft:
    thresholds = json.loads(evidence.model["thresholds.json"])
    draft = {**draft, **evidence.evaluation, "thresholds": thresholds, "champion": evidence.champion}
    draft["notes"] = [*draft["notes"], *storage_notes(evidence.model)]
    if (selection := evidence.selection) is None:
        return {**draft, "chosen": "baseline", "choice_reason": _AS_IT_IS} if "fitted" in draft else draft
    choice = selection.choice.record
    settings = (candidate["settings"] for candidate in choice["candidates"])
    draft["notes"] += [cast(Text, each["warning"]) for each in settings if "warning" in each]
    if "alternatives" in choice:
        draft["alternatives"] = choice["alternatives"]
    return {
        **draft,
        "baseline": selection.assessed.record["audit"],
        "diagnosis": selection.diagnosis,
        "candidates": choice["candidates"],
        "frontier": choice["frontier"],
        "chosen": choice["chosen"],
        "choice_reason": choice["reason"],
    }


def _bundle_files(draft: RunDraft, model: Files, checked: Checked) -> Files:
    papers = {
        "policy.json": draft["policy"],
        "profile.json": checked["profile"],
        "versions.json": library_versions(),
    }
    return model | {name: _as_json(each) for name, each in papers.items()}


def _as_json(paper: object) -> bytes:
    return json.dumps(paper, indent=1, allow_nan=False).encode()


def _draw(run: RunRecord) -> str:
    from fairness_lib.report.html import run_page

    return run_page(run)
