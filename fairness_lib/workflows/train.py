"""Evidence for small data: the whole choice is repeated without each fold, and then decides that fold."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairness_lib.data.dataset import Dataset
from fairness_lib.data.features import Schema
from fairness_lib.data.splits import FOLDS, uniform
from fairness_lib.models.decider import Decider
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Output
from fairness_lib.workflows import stages


def pool_outer_folds(dataset: Dataset, policy: Policy, methods: list[str]) -> Output:
    """Each fold decides for itself whether to mitigate, so nothing learnt from all rows steers it."""
    outer, parts, chosen = dataset.targets["fold"].to_numpy(), [], []
    inner = (uniform(dataset.targets["key"].to_numpy(), 6) * FOLDS).astype(np.int8)
    dates = [feature.name for feature in dataset.schema.features if feature.kind == "date"]
    for fold in np.unique(outer):
        schema = Schema.learn(dataset.features, dates, outer != fold).to_document()
        targets = dataset.targets.assign(test=outer == fold, fold=inner)
        own = replace(dataset, targets=targets, facts=dataset.facts | {"schema": schema})
        baseline = stages.train_baseline(own, policy)
        assessed = stages.assess_baseline(own, policy, baseline)
        tried = (
            [] if assessed.record["likely"] else [_attempt(own, policy, baseline, name) for name in methods]
        )
        choice = stages.choose(own, policy, baseline, assessed, tried)
        chosen.append(choice.record["chosen"])
        parts.append(_decided(own, choice).join(_decided(own, assessed).add_prefix("baseline_")))
    return Output({"chosen": chosen}, {"pooled": pd.concat(parts).sort_index().reset_index(drop=True)})


def _attempt(dataset: Dataset, policy: Policy, baseline: Output, method: str) -> Output:
    try:
        return stages.try_method(dataset, policy, baseline, method)
    except (ValueError, ArithmeticError) as error:
        return stages.failed_method(method, error)


def _decided(dataset: Dataset, model: Output) -> pd.DataFrame:
    decided = Decider.load(model.files).decide(dataset.inputs(dataset.test)).set_axis(dataset.test)
    outcome, score = ("prediction", "prediction") if "prediction" in decided else ("favourable", "score")
    return pd.DataFrame({"outcome": decided[outcome], "score": decided[score]})
