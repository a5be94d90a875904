"""The published model that a run is measured against."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from fairness_lib.data.dataset import Dataset
from fairness_lib.errors import InputError, Refusal
from fairness_lib.evaluation.comparison import against_live, not_compared
from fairness_lib.evaluation.decisions import Decided
from fairness_lib.evaluation.training_rows import TrainingRows
from fairness_lib.governance.gate import DRIFT
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.state import model_of
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline.fingerprints import identity_of
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import DataFacts, Profile, names_with
from fairness_lib.records.evaluation import LiveComparison, ModelComparison
from fairness_lib.records.run import RunIdentity
from fairness_lib.statements import Text, statement
from fairness_lib.storage.bundle import read_bundle
from fairness_lib.storage.store import Store


@dataclass(frozen=True)
class Live:
    """The published model that a run is compared with.

    If its bundle is damaged, `profile` is None and `damage` says why. That must not keep its successor from
    being trained.
    """

    version: int
    bundle: str
    exposure: str | None
    profile: Profile | None
    damage: Text = ""

    def opened(self, store: Store) -> tuple[Decider, TrainingRows] | Text:
        """Return the model with the rows that trained it, or the reason why it cannot be compared with."""
        if self.exposure is None:
            return self.damage
        try:
            model = Decider.load(bundle := read_bundle(store, self.bundle))
        except Refusal as error:
            return statement("live_not_loaded", error=str(error))
        then = json.loads(bundle["policy.json"])["data"]
        return model, TrainingRows(store.get_table(self.exposure), then["id"] or then["row_id"])

    def compare(
        self, store: Store, policy: Policy, candidate: Decided, rows_for: Callable[[Decider], Dataset]
    ) -> LiveComparison:
        """Pair a candidate's decisions with this model's. `rows_for` gives the data that it reads."""
        return {"version": self.version, **self._compared(store, policy, candidate, rows_for)}

    def _compared(
        self, store: Store, policy: Policy, candidate: Decided, rows_for: Callable[[Decider], Dataset]
    ) -> ModelComparison:
        if not isinstance(opened := self.opened(store), tuple):
            return not_compared(opened)
        try:
            dataset = rows_for(opened[0])
        except InputError as error:
            return not_compared(statement("live_columns_not_read", error=str(error)))
        return against_live(dataset, policy, candidate, *opened)


def live_model(store: Store, policy: Policy, data_hash: str, facts: DataFacts) -> Live | None:
    model = model_of(store, policy.name)
    version = _version_to_meet(store, model, identity_of(policy, data_hash, facts))
    if version is None:
        return None
    run = model.versions[version]
    try:
        profile = profile_in_bundle(store, run)
    except Refusal as error:
        return Live(version, run.bundle, None, None, str(error))
    if profile and (day := _drift_accepted_until(store, model, version)) is not None:
        profile["drift_accepted_until"] = day
    exposure = run.artifacts.get("exposure")
    if exposure and store.intact(exposure):
        return Live(version, run.bundle, exposure, profile)
    return Live(version, run.bundle, None, profile, statement("live_rows_lost"))


def profile_in_bundle(store: Store, run: Run) -> Profile:
    return json.loads(read_bundle(store, run.bundle)["profile.json"])


def _drift_accepted_until(store: Store, model: Model, version: int) -> float | None:
    """Return the newest day in the data of the last version that a person approved in spite of drift."""
    with suppress(Refusal):
        for run in model.lineage(version):
            if run.approved_by_a_person and DRIFT in names_with(
                "warn", store.get_json(run.artifacts["document"])["checks"]
            ):
                return profile_in_bundle(store, run).get("newest_day")
    return None


def _version_to_meet(store: Store, model: Model, hashes: RunIdentity) -> int | None:
    """Return the version to compare with.

    A repeated run meets the model that it met before, and not itself once it is published.
    """
    earlier = model.last_like(hashes)
    if earlier is None or not (earlier.decision or earlier.state() == "waiting") or model.overtaken(earlier):
        return model.live
    if not store.intact(recorded := earlier.artifacts["document"]):
        return model.live
    champion = store.get_json(recorded)["champion"]
    return champion["version"] if champion else None
