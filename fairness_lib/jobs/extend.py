"""A later look at a frozen candidate: a new run with the same model, on its evidence so far and new rows."""

import json
from typing import cast

import numpy as np

from fairness_lib.audit.looks import confidences, overlap
from fairness_lib.data.checks.representation import run_checks
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.errors import InputError
from fairness_lib.evaluation import comparison, final_audit
from fairness_lib.evaluation.decisions import Decided, decide
from fairness_lib.governance.approvals import checked_name
from fairness_lib.governance.integrity import require_evidence
from fairness_lib.governance.lifecycle import Run
from fairness_lib.governance.looks import require_extendable
from fairness_lib.governance.recording import Submission, propose
from fairness_lib.governance.state import find_run
from fairness_lib.governance.test_reuse import get_keys, put_keys
from fairness_lib.jobs import kept_rows, review
from fairness_lib.jobs.pooling import Frozen, Pool, pool
from fairness_lib.models.decider import Decider
from fairness_lib.models.serving.input_format import Stated
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.pipeline.fingerprints import digest
from fairness_lib.pipeline.live_model import Live, live_model
from fairness_lib.policy.operations import MLflow
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import CheckResult
from fairness_lib.records.evaluation import LiveComparison, ModelComparison
from fairness_lib.records.run import LookStep, RunDraft, RunRecord
from fairness_lib.report.wording import worded
from fairness_lib.statements import with_codes
from fairness_lib.storage.bundle import read_bundle, write_bundle
from fairness_lib.storage.entries import hash_of, now
from fairness_lib.storage.store import Store

# More rows can mend what these checks warn of. Any other warning stands, however the pool dilutes it.
_MENDED_BY_ROWS = ("group_counts", "label_counts", "test_rows")


def extend(
    store: Store, run_id: str, batch: Snapshot, author: str, stated: Stated | None = None
) -> tuple[RunRecord, str | None]:
    """Add a batch to a run's evidence, and bring it to the gate. Return the new run, and any warning."""
    return review.submit(store, propose(store, next_look(store, run_id, batch, author, stated)))


def next_look(
    store: Store, run_id: str, batch: Snapshot, author: str, stated: Stated | None = None
) -> Submission:
    """Audit a run's model on its rows and a batch together, under the policy that the run recorded.

    A batch that is refused is never audited, so it costs no look and gives nothing away.
    """
    author, started = checked_name(author), now().isoformat(timespec="seconds")
    model, run = find_run(store, run_id)
    require_extendable(model, run)
    require_evidence(store.folder.read, run)
    earlier: RunRecord = with_codes(store.get_json(run.artifacts["document"]))
    files, look = read_bundle(store, run.bundle), earlier["look"]
    frozen = Frozen(
        policy := Policy.model_validate(earlier["policy"]),
        PublishedModel(files, run.name, 0),
        store.get_json(run.artifacts[kept_rows.FACTS]),
        kept_rows.kept_rows(store, run.artifacts, look["number"]),
    )
    pooled = pool(frozen, batch.files, stated or {})
    batch.require_unchanged()
    dataset, data_hash = pooled.dataset, digest(run.hashes["data"], batch.digest)

    decided = decide(frozen.model.decider, dataset, policy, dataset.test)
    shared = overlap(decided.rows(dataset, policy), pooled.looks[dataset.test] <= look["number"], policy.rule)
    confidence = confidences(policy.gate, [*(step["overlap"] or 0 for step in look["steps"][1:]), shared])[-1]
    policy = policy.model_copy(update={"gate": policy.gate.at(confidence)})
    live = live_model(store, frozen.policy, data_hash, dataset.facts)
    checks = _checks(dataset, policy, live, earlier["checks"])
    baseline = Decider.load(kept_rows.kept_baseline(store, run.artifacts))
    evaluation = final_audit.evaluate(
        dataset, policy, frozen.model.decider, baseline, batches=pooled.looks[dataset.test]
    ).record
    evaluation = worded(evaluation)
    final = evaluation["final"]
    if (walk := earlier["final"] and earlier["final"].get("walk")) and walk["proved"]:
        final["walk"] = walk  # The first look's rows chose this model, so they still flatter it.

    champion: LiveComparison | None = None
    if live:
        champion = {"version": live.version, **_against_live(store, live, dataset, policy, decided)}
    step = LookStep(
        rows=len(pooled.added), left_out=pooled.left_out, overlap=shared, confidence=confidence,
        verdict=final["verdict"],
    )  # fmt: skip
    audit = json.dumps(final, indent=1, allow_nan=False).encode()
    bundle = write_bundle(store, files | {"audit.json": audit})
    inherited = cast(RunDraft, {key: own for key, own in earlier.items() if key in RunDraft.__annotations__})
    draft: RunDraft = {
        **_with_rows(inherited, pooled, batch),
        **evaluation,
        "checks": checks,
        "champion": champion,
        "hashes": {**run.hashes, "data": data_hash, "bundle": bundle, "audit": hash_of(final)},
        "look": {**look, "number": look["number"] + 1, "extends": run.id, "steps": [*look["steps"], step]},
        "author": author,
        "started": started,
        "stages": [],
        "needs_person": [],
    }
    return Submission(
        worded(draft), _artifacts(store, run, pooled), MLflow(**run.mlflow) if run.mlflow else None, _draw
    )


def _checks(
    dataset: Dataset, policy: Policy, live: Live | None, earlier: list[CheckResult]
) -> list[CheckResult]:
    checks = {check["name"]: check for check in run_checks(dataset, policy, live.profile if live else None)}
    if failed := [
        f"{name}: {check['detail']}" for name, check in checks.items() if check["status"] == "fail"
    ]:
        raise InputError(f"with these rows a data check fails, so no look was spent. {' '.join(failed)}")
    for check in earlier:
        gone = checks.get(check["name"], check)["status"] == "pass" or check["name"] not in checks
        if check["status"] == "warn" and gone and check["name"] not in _MENDED_BY_ROWS:
            checks[check["name"]] = check
    return list(checks.values())


def _against_live(
    store: Store, live: Live, dataset: Dataset, policy: Policy, decided: Decided
) -> ModelComparison:
    if isinstance(opened := live.opened(store), str):
        return comparison.not_compared(opened)
    return comparison.against_live(dataset, policy, decided, *opened)


def _with_rows(draft: RunDraft, pooled: Pool, batch: Snapshot) -> RunDraft:
    """Return a run's record with a batch among its files and in its counts of rows."""
    rows, added, left_out = draft["rows"], len(pooled.added), sum(pooled.left_out.values())
    excluded = dict(draft["excluded"])
    for reason, number in pooled.left_out.items():
        excluded[reason] = excluded.get(reason, 0) + number
    notes = [f"Look {draft['look']['number'] + 1}: {note}" for note in (*pooled.notes, *batch.notes)]
    return {
        **draft,
        "rows": {
            **rows,
            "read": rows["read"] + added + left_out,
            "excluded": rows["excluded"] + left_out,
            "test": rows["test"] + added,
            "unlabelled": pooled.dataset.facts["rows"].get("unlabelled", 0),
        },
        "excluded": excluded,
        "notes": [*draft["notes"], *dict.fromkeys(notes)],
        "files": [*draft["files"], *batch.records()],
    }


def _artifacts(store: Store, run: Run, pooled: Pool) -> dict[str, str]:
    """Return the earlier run's artifacts with the new rows, which now count among this model's test rows."""
    keys = pooled.dataset.targets["key"].to_numpy()[pooled.dataset.test]
    own = {label: ref for label, ref in run.artifacts.items() if label not in ("document", "report")}
    return own | {
        f"{kept_rows.ROWS}{pooled.looks.max()}": kept_rows.put_rows(store, pooled.added),
        "test_keys": put_keys(store, np.concatenate([get_keys(store, own["test_keys"]), keys])),
    }


def _draw(run: RunRecord) -> str:
    from fairness_lib.report.html import run_page

    return run_page(run)
