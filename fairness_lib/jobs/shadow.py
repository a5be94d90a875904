"""Whether arriving data goes to a candidate that waits in the shadow, and which of its files are new."""

from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.lifecycle import Run, why_not_extendable
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.review import run_record
from fairness_lib.pipeline.cache import estimator_code
from fairness_lib.pipeline.stages import fetch_fitted
from fairness_lib.policy.schema import Policy
from fairness_lib.records.run import RunRecord
from fairness_lib.storage.entries import hash_of
from fairness_lib.storage.store import Store


def in_the_shadow(store: Store, policy: Policy) -> Run | None:
    """Return the model's latest audited run, if the policy asks to extend it and has not changed."""
    if not (policy.trigger and policy.trigger.extend):
        return None
    model = model_of(store, policy.name)
    run = next((run for run in reversed(model.runs.values()) if run.verdict), None)
    if run is None or why_not_extendable(model, run) or run.hashes["policy"] != hash_of(policy.record()):
        return None
    fitted = fetch_fitted(policy)
    same = run.hashes.get("estimator") == estimator_code(policy)
    return run if same and run.hashes.get("fitted") == (fitted.sha256 if fitted else None) else None


def extend_with_new_files(
    store: Store, run: Run, source: Snapshot, author: str
) -> tuple[RunRecord, str | None]:
    """Spend a look on the source's files that the run has not read. With nothing new, the run stands."""
    from fairness_lib.jobs.extend import extend
    from fairness_lib.pipeline.kept_rows import NothingNew

    record, why = run_record(store, run.id), "No file is new."
    read = {file["sha256"] for file in record["files"]}
    new = {file: own for file, own in zip(source.files, source.digests, strict=True) if own not in read}
    if new:
        try:
            return extend(store, run.id, Snapshot(list(new), list(new.values()), []), author)
        except NothingNew as error:
            why = str(error)
    return {**record, "repeated": True}, f"Run {run.id} stays in the shadow. {why}"
