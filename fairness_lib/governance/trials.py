"""Trials that did not pass. They are in no ledger, but each gave chance a go, so the gate counts them."""

from fairness_lib.governance.lifecycle import ModelHistory
from fairness_lib.records.run import Hashes, RunDraft, RunRecord
from fairness_lib.storage.entries import hash_of
from fairness_lib.storage.store import Store


def note_trial(store: Store, run: RunRecord) -> None:
    """Leave an empty file for a trial that did not pass, named by its model, its recipe and its audit."""
    if run["verdict"] and (run["verdict"] != "pass" or run["status"] == "refused"):
        hashes = run["hashes"]
        store.folder.write(f"trials/{hash_of(run['name'])}/{_recipe(hashes)}/{hashes['audit']}", b"")


def failed_trials(store: Store, model: ModelHistory, draft: RunDraft) -> int:
    """Count the trials that may have steered a run, since a person last approved one knowing of failures.

    A run that keeps the live version's policy and model was not picked from among other ones. So trials of
    those, as in a pull request, do not hold it up.
    """
    folder, recipe = f"trials/{hash_of(model.name)}", _recipe(draft["hashes"])
    if model.current_run and _recipe(model.current_run.hashes) == recipe:
        folder += f"/{recipe}"
    told = max((run.entry.time.timestamp() for run in model.approved_runs if run.facts["looks"]), default=0)
    audits = {file.name.rpartition("/")[2] for file in store.folder.files(folder) if file.modified > told}
    return len(audits - {run.hashes["audit"] for run in model.runs.values()} - {draft["hashes"]["audit"]})


def _recipe(hashes: Hashes) -> str:
    return hash_of([hashes.get(part) for part in ("policy", "estimator", "fitted")])
