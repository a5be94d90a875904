"""The gate as one step of a team's own Prefect flow."""

import os
from typing import Any

from fairgate.flows.retraining import retrain_now
from fairness_lib.errors import InputError, Refusal
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.trial import policy_on
from fairness_lib.policy.loading import Given
from fairness_lib.records.run import RunRecord
from fairness_lib.report.sections.run_summary import standing_of
from fairness_lib.storage.store import Store


class NotPublished(Refusal):
    """The gate's answer is no, or not yet. `run` is the run's record, whose "status" tells which."""

    run: RunRecord


def gate(
    policy: Given,
    *,
    data: Any = None,
    model: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    by: str | None = None,
) -> RunRecord:
    """Run a policy as a subflow. Return the run's record if its model is live, or raise `NotPublished`.

    `policy` and `data` are as for `run_policy`. `model` is a file or MLflow URI, in place of `model.fitted`.
    A repeat makes no new run, so the call that raised while a request waited returns once that is approved.
    """
    if not isinstance(model, str | os.PathLike | None):
        raise InputError(
            "model is a file or an MLflow URI, since an approval is of its bytes. Save it first."
        )
    location = os.fspath(store or os.environ.get("FAIRGATE_STORE", ".fairgate"))
    fitted = None if model is None else str(model) if ":/" in str(model) else os.path.abspath(model)
    with policy_on(policy, data, fitted) as loaded:
        # Prefect shows a flow's parameters, and a policy's text may hold a webhook's address.
        run = retrain_now(loaded.name, loaded, by, location, None, None, lambda: None)
    live = model_of(Store.open(location), run["name"]).live
    if run["version"] is None or run["version"] != live:
        why = f"{standing_of({**run, 'live': live})}. {run['reason']}"
    elif model and run["chosen"] != "baseline":
        why = f"Version {live} is an alternative to this model, and not the model itself. Use `load_model`."
    else:
        return run
    refusal = NotPublished(f"{run['name']}, run {run['run']}: {why}")
    refusal.run = run
    raise refusal
