"""The order of the training stages, with no Prefect and no cache. The flow runs the same stages as tasks."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairness_lib.data.dataset import Dataset
from fairness_lib.data.features import Schema
from fairness_lib.data.splits import FOLDS, uniform
from fairness_lib.evaluation.decisions import decide
from fairness_lib.mitigation.planning import plan_methods, seeks_alternatives
from fairness_lib.mitigation.search.choice import failed_method
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline import stages
from fairness_lib.pipeline.stage_settings import BaselineSettings, EvaluationSettings, SearchSettings
from fairness_lib.policy.schema import Policy
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.records.evaluation import Evaluation
from fairness_lib.records.output import Files, Output
from fairness_lib.records.search import Assessment, Attempt, Choice, FoldChoices


@dataclass(frozen=True)
class Selection:
    """What the search gave: the baseline as a candidate, any diagnosis, and the chosen model."""

    assessed: Output[Assessment]
    diagnosis: Diagnosis | None
    choice: Output[Choice]


def select_model(dataset: Dataset, policy: Policy, *, diagnose: bool = True) -> Selection:
    """Train the baseline, search unless it is likely to pass, and choose.

    Test rows are read only by the walk, once its path is frozen.
    """
    settings = SearchSettings.of(policy)
    baseline = stages.train_baseline(dataset, BaselineSettings.of(policy))
    assessed = stages.assess_baseline(dataset, settings, baseline)
    diagnosis, methods = None, []
    if not assessed.record["likely"] or seeks_alternatives(policy):
        diagnosis = stages.diagnose(dataset, settings, baseline).record if diagnose else None
        methods = plan_methods(policy, diagnosis)
    tried = [_attempt(dataset, settings, baseline, method) for method in methods]
    choice = stages.choose(dataset, settings, baseline, assessed, tried)
    if "path" in choice.record:
        choice = stages.walk(dataset, settings, baseline, assessed.files, choice)
    return Selection(assessed, diagnosis, choice)


def evaluate(dataset: Dataset, policy: Policy, selection: Selection) -> Output[Evaluation]:
    """Audit the chosen model on the evidence that the policy asks for."""
    pooled = None
    if policy.gate.evidence == "cross_fit":
        pooled = cross_fit(dataset, SearchSettings.of(policy)).tables["pooled"]
    chosen, baseline = selection.choice.files, selection.assessed.files
    walked = selection.choice.record.get("walk")
    return stages.reaudit(dataset, EvaluationSettings.of(policy), chosen, baseline, pooled, walked)


def cross_fit(dataset: Dataset, settings: SearchSettings) -> Output[FoldChoices]:
    """Repeat the whole selection without each fold, and let the chosen model decide on that fold.

    Each fold settles for itself whether to mitigate, so nothing learnt from all rows steers it.
    """
    policy, outer, parts, chosen = settings.policy, dataset.targets["fold"].to_numpy(), [], []
    inner = (uniform(dataset.targets["key"].to_numpy(), 6) * FOLDS).astype(np.int8)
    dates = {each.name: each.dates for each in dataset.schema.features if each.kind == "date"}
    for fold in np.unique(outer):
        schema = Schema.learn(dataset.features, dates, outer != fold).to_document()
        targets = dataset.targets.assign(test=outer == fold, fold=inner)
        own = replace(dataset, targets=targets, facts={**dataset.facts, "schema": schema})
        selection = select_model(own, policy, diagnose=policy.mitigation.methods is None)
        chosen.append(selection.choice.record["chosen"])
        final, before = (_decided(own, policy, each.files) for each in (selection.choice, selection.assessed))
        parts.append(final.join(before.add_prefix("baseline_")))
    return Output({"chosen": chosen}, {"pooled": pd.concat(parts).sort_index().reset_index(drop=True)})


def _attempt(
    dataset: Dataset, settings: SearchSettings, baseline: stages.Baseline, method: str
) -> Output[Attempt]:
    try:
        return stages.try_method(dataset, settings, baseline, method)
    except stages.MethodCrashed as crash:
        return failed_method(method, crash.__cause__ or crash)


def _decided(dataset: Dataset, policy: Policy, model: Files) -> pd.DataFrame:
    decided = decide(Decider.load(model), dataset, policy, dataset.test)
    scores = decided.outcomes if decided.scores is None else decided.scores
    return pd.DataFrame({"outcome": decided.outcomes, "score": scores}, index=dataset.test)
