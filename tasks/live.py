"""The published model that a run is measured against."""

import json
from dataclasses import dataclass

from fairgate.tasks.keys import identity_of
from fairgate.tasks.stage import Job
from fairness_lib.arrays import Document
from fairness_lib.errors import Refusal
from fairness_lib.registry.state import Model, model_of
from fairness_lib.storage.bundle import read_bundle


@dataclass(frozen=True)
class Live:
    """A damaged one has no profile. It must not keep its successor from being trained."""

    version: int
    bundle: str
    exposure: str | None
    profile: Document | None
    damage: str | None = None


def live_model(job: Job, data_hash: str) -> Live | None:
    model = model_of(job.store, job.policy.name)
    version = _version_to_meet(job, model, identity_of(job.policy, data_hash))
    if version is None:
        return None
    run = model.versions[version]
    try:
        profile = json.loads(read_bundle(job.store, run.bundle)["profile.json"])
    except Refusal as error:
        return Live(version, run.bundle, None, None, str(error))
    exposure = run.artifacts.get("exposure")
    if exposure and job.store.intact(exposure):
        return Live(version, run.bundle, exposure, profile)
    return Live(version, run.bundle, None, profile, "The record of the rows that trained it is lost.")


def _version_to_meet(job: Job, model: Model, hashes: Document) -> int | None:
    """A repeated run meets the model that it met before, not itself once it is published."""
    earlier = next((run for run in reversed(model.runs.values()) if run.repeats(hashes)), None)
    if earlier is None or not (earlier.decision or earlier.state() == "waiting"):
        return model.live
    if not job.store.intact(recorded := earlier.artifacts["document"]):
        return model.live
    champion = job.store.get_json(recorded).get("champion")
    return champion["version"] if champion else None
