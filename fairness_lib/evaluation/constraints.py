"""Guards on the stored model's own shape: the features that it must follow, and those that it must keep."""

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.dataset import Dataset
from fairness_lib.errors import listing
from fairness_lib.evaluation.guards import guard
from fairness_lib.models.decider import Decider
from fairness_lib.models.monotonicity import breaches, directions_of, probed_rows
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import CheckResult


def constraint_guards(model: Decider, dataset: Dataset, policy: Policy) -> list[CheckResult]:
    """Return a guard for each of `monotone` and `keep` that the policy sets."""
    wanted = [(policy.model.monotone, _monotone), (policy.model.keep, _kept)]
    return [check(model, dataset, policy) for listed, check in wanted if listed]


def dropped_features(model: Decider) -> list[str]:
    return [model.schema.names[position] for position in sorted(model.scorer.ignored)]


def _monotone(model: Decider, dataset: Dataset, policy: Policy) -> CheckResult:
    def answers(matrix: Array, groups: Array) -> Array:
        found = model.answers(matrix, groups)
        return np.column_stack([found[key] for key in ("score", "favourable", "prediction") if key in found])

    # In the order of their keys, so that the file's order does not pick the rows that are probed.
    matrix, groups = model.coded(dataset.inputs(np.argsort(dataset.targets["key"].to_numpy(), kind="stable")))
    directions, probed = directions_of(policy, model.schema), len(probed_rows(len(matrix)))
    wrong = breaches(answers, matrix, groups, model.schema, directions)
    if not wrong:
        detail = f"The score follows {listing(directions)} as required, for each of {probed:,} rows tried."
        return guard("monotone", True, detail)
    counts = "; ".join(f"with {name!r} for {rows:,}" for name, rows in wrong.items())
    return guard("monotone", False, f"The score moves the wrong way {counts} of {probed:,} rows tried.")


def _kept(model: Decider, dataset: Dataset, policy: Policy) -> CheckResult:
    kept = [model.schema.named(name, "model.keep").name for name in policy.model.keep]
    lost = [name for name in dropped_features(model) if name in kept]
    detail = f"The model does without {listing(lost)}." if lost else f"The model reads {listing(kept)}."
    return guard("kept_features", not lost, detail)
