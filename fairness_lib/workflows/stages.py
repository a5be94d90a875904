"""The training stages that the pipeline caches. The model libraries load only when a stage really runs."""

from typing import TYPE_CHECKING

from fairness_lib.arrays import Document
from fairness_lib.data.dataset import Dataset
from fairness_lib.mitigation.planning import check_trainable, plan_methods
from fairness_lib.mitigation.search.choice import failed_method
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output

if TYPE_CHECKING:
    from fairness_lib.mitigation.candidates import Search

__all__ = [
    "assess_baseline",
    "baseline_inputs",
    "check_trainable",
    "choose",
    "cross_fit",
    "diagnose_baseline",
    "failed_method",
    "plan_methods",
    "search_inputs",
    "train_baseline",
    "try_method",
]


def baseline_inputs(policy: Policy) -> Document:
    read = {"kind", "estimator", "params", "input", "seed"}
    return policy.model.model_dump(mode="json", include=read) | {"regression": policy.regression}


def search_inputs(policy: Policy) -> Document:
    record = policy.record()
    gate = policy.gate.standard().model_dump(mode="json") | {"loss": policy.gate.max_objective_loss}
    data = {key: record["data"][key] for key in ("better", "legitimate")}
    return {key: record[key] for key in ("rule", "model", "mitigation", "sensitive")} | {
        "gate": gate,
        "data": data,
    }


def train_baseline(dataset: Dataset, policy: Policy) -> Output:
    from fairness_lib.mitigation.candidates import train

    return train(dataset, policy)


def assess_baseline(dataset: Dataset, policy: Policy, baseline: Output) -> Output:
    return _search(dataset, policy, baseline).assess()


def diagnose_baseline(dataset: Dataset, policy: Policy, baseline: Output) -> Document:
    return _search(dataset, policy, baseline).diagnose(dataset)


def try_method(dataset: Dataset, policy: Policy, baseline: Output, method: str) -> Output:
    return _search(dataset, policy, baseline).attempt(method)


def choose(
    dataset: Dataset, policy: Policy, baseline: Output, assessed: Output, tried: list[Output]
) -> Output:
    from fairness_lib.mitigation.search.choice import choose_among

    return choose_among(lambda: _search(dataset, policy, baseline), policy, assessed, tried)


def cross_fit(dataset: Dataset, policy: Policy, methods: list[str]) -> Output:
    from fairness_lib.workflows.train import pool_outer_folds

    return pool_outer_folds(dataset, policy, methods)


def _search(dataset: Dataset, policy: Policy, baseline: Output) -> "Search":
    from fairness_lib.mitigation.candidates import Search

    return Search.resume(dataset, policy, baseline)
