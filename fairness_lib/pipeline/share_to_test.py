"""Whether a run plans its test share, or keeps the one that its model has had.

A share that moved between tries would give a failed model new test rows, so it moves only after a pass.
"""

from contextlib import suppress

from fairness_lib.data.checks.forecast import plan_test_share
from fairness_lib.data.dataset import Dataset
from fairness_lib.errors import Refusal
from fairness_lib.governance.state import model_of
from fairness_lib.policy.inputs import USUAL_TEST_SHARE
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import TestShare
from fairness_lib.records.run import RunRecord
from fairness_lib.statements import statement
from fairness_lib.storage.store import Store


def is_left_open(policy: Policy) -> bool:
    """Return whether the policy has a test share to settle, and gives no number for it."""
    unset = "test_share" not in policy.data.model_fields_set
    return policy.draws_a_share and (unset or policy.data.test_share == "auto")


def kept_share(store: Store, policy: Policy, data_hash: str) -> float | None:
    """Return the share of the model's last audited run, unless it is time to plan one.

    A model whose share was never planned keeps it for good, unless its policy now says "auto".
    """
    for run in reversed(model_of(store, policy.name).runs.values()):
        if run.verdict is None:
            continue
        with suppress(Refusal):
            record: RunRecord = store.get_json(run.artifacts["document"])
            plans = "test_share" in record or policy.data.test_share == "auto"
            if plans and run.passed and run.hashes["data"] != data_hash:
                return None
            share = record.get("test_share", record["policy"]["data"]["test_share"])
            return USUAL_TEST_SHARE if share == "auto" else share
    return None


def with_settled_share(store: Store, policy: Policy, data_hash: str) -> Policy:
    """Return the policy by which this run splits its data: with the share to keep, or "auto" to plan one."""
    if not is_left_open(policy):
        return policy
    return policy.with_test_share(kept_share(store, policy, data_hash) or "auto")


def explain_share(dataset: Dataset, settled: Policy) -> TestShare:
    """Return the share that a policy with a settled share gave the data set, and why."""
    share = dataset.facts["test_share"]
    plan = plan_test_share(dataset.population(settled), len(dataset), settled)
    if settled.data.test_share == "auto":
        return {"share": share, "reason": plan.reason}
    return {
        "share": share,
        "reason": statement("share_kept", planned=None if plan.share == share else plan.share),
    }
