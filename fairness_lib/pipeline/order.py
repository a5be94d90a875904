"""The one order of a run's stages. A runner says how each is run: inline, or as a cached Prefect task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fairness_lib.data.dataset import Dataset
from fairness_lib.data.features import Schema
from fairness_lib.data.identity import uniform
from fairness_lib.data.splits import FOLDS
from fairness_lib.evaluation.decisions import decide
from fairness_lib.mitigation.planning import is_worth_searching, plan_methods, seeks_alternatives
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline import stages
from fairness_lib.pipeline.earlier_runs import live_model, with_settled_share
from fairness_lib.pipeline.runner import Result, Runner, StageCall
from fairness_lib.pipeline.stages import Ingested, Sources, require_named_features, search_stage
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import Checked, DataFacts, names_with
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.records.evaluation import Evaluation, LiveComparison
from fairness_lib.records.output import Files, Output
from fairness_lib.records.search import Attempt, FoldChoices
from fairness_lib.storage.store import Store


@dataclass(frozen=True)
class Subject:
    """The model that a run judges, and the unmitigated one that it is held against. Each has its files.

    Where nothing is trained they are one. Otherwise their records are the choice and the baseline's audit.
    """

    model: Result[Any]
    baseline: Result[Any]
    diagnosis: Result[Diagnosis] | None = None


@dataclass(frozen=True)
class RunFindings:
    """The results of a run's stages. One that stopped at a data check has only the first two."""

    data: Ingested
    checks: Result[Checked]
    subject: Subject | None = None
    evaluation: Result[Evaluation] | None = None
    champion: Result[LiveComparison] | None = None


def run_stages(run: Runner, store: Store, policy: Policy, sources: Sources) -> RunFindings:
    """Take a policy from its files to all that the gate needs. `store` has the model's earlier runs."""
    data = read_data(run, store, policy, sources)
    live = live_model(store, policy, sources.snapshot.digest, data.record, sources.suite)
    checks = run(stages.check(policy, data, live.profile if live else None, sources.suite))
    if names_with("fail", checks.record["checks"]):
        return RunFindings(data, checks)
    if policy.trains:
        subject = _search(run, policy, data)
    else:
        adopted = run(stages.adopt(policy, data))
        subject = Subject(adopted, baseline=adopted)
    evaluation, champion = _reaudit(run, policy, data, subject), None
    if live:
        champion = run(stages.compare_with_live(policy, data, evaluation, live, sources.snapshot, store))
    return RunFindings(data, checks, subject, evaluation, champion)


def read_data(
    run: Callable[[StageCall[DataFacts]], Ingested], store: Store, policy: Policy, sources: Sources
) -> Ingested:
    """Run the first stage, which finds most bad input."""
    data = run(stages.ingest(with_settled_share(store, policy, sources.snapshot.digest), sources))
    # The data may come from the cache, though the policy now names other features.
    require_named_features(Schema.from_document(data.record["schema"]), policy)
    return data


def select_model(dataset: Dataset, policy: Policy, *, diagnose: bool = True) -> Subject:
    """Train and choose inline, on a data set that is already read."""
    return _search(Runner(), policy, Result.of(dataset), diagnose=diagnose)


def select_and_audit(
    dataset: Dataset, policy: Policy, *, diagnose: bool = True
) -> tuple[Subject, Evaluation]:
    """Return the model that a run would choose on a data set, and its final audit. No check is run."""
    subject = select_model(dataset, policy, diagnose=diagnose)
    return subject, _reaudit(Runner(), policy, Result.of(dataset), subject).record


def _search(run: Runner, policy: Policy, data: Ingested, *, diagnose: bool = True) -> Subject:
    """Train the baseline, mitigate unless it is likely to pass, and choose.

    Test rows are read only by the walk, once its path is frozen.
    """
    baseline = run(stages.train_baseline(policy, data))
    audit = run(stages.audit_baseline(policy, data, baseline))
    diagnosis, rounds, tried = None, [], list[Result[Attempt]]()
    if not audit.record["likely"] or seeks_alternatives(policy):
        diagnosis = run(stages.diagnose(policy, data, baseline)) if diagnose else None
        if is_worth_searching(policy, audit.record):
            rounds = plan_methods(policy, diagnosis.record if diagnosis else None)
    for methods in rounds or [[]]:
        tried = [*tried, *run.each([stages.mitigate(policy, data, baseline, method) for method in methods])]
        if (choice := run(stages.choose(policy, data, baseline, audit, tried))).record["enough"]:
            break
    if "path" in choice.record:
        choice = run(stages.walk(policy, data, baseline, audit, choice))
    return Subject(choice, audit, diagnosis)


def _reaudit(run: Runner, policy: Policy, data: Ingested, subject: Subject) -> Result[Evaluation]:
    """Audit the subject on the evidence that the policy asks for."""
    folds = run(cross_fit(policy, data)) if policy.gate.evidence == "cross_fit" else None
    return run(stages.reaudit(policy, data, subject.model, subject.baseline, folds))


@search_stage("cross-fit", "cross-fit")
def cross_fit(policy: Policy, data: Ingested) -> Output[FoldChoices]:
    """Repeat the whole selection without each fold, and let the chosen model decide on that fold.

    Each fold settles for itself whether to mitigate, so nothing learnt from all rows steers it.
    """
    dataset, parts, chosen = data.dataset, [], []
    outer = dataset.targets["fold"].to_numpy()
    inner = (uniform(dataset.targets["key"].to_numpy(), 6) * FOLDS).astype(np.int8)
    dates = {each.name: each.dates for each in dataset.schema.features if each.kind == "date"}
    for fold in np.unique(outer):
        schema = Schema.learn(dataset.features, dates, outer != fold).to_document()
        targets = dataset.targets.assign(test=outer == fold, fold=inner)
        own = replace(dataset, targets=targets, facts={**dataset.facts, "schema": schema})
        subject = select_model(own, policy, diagnose=policy.mitigation.methods is None)
        chosen.append(subject.model.record["chosen"])
        final, before = (_decided(own, policy, each.files) for each in (subject.model, subject.baseline))
        parts.append(final.join(before.add_prefix("baseline_")))
    return Output({"chosen": chosen}, {"pooled": pd.concat(parts).sort_index().reset_index(drop=True)})


def _decided(dataset: Dataset, policy: Policy, model: Files) -> pd.DataFrame:
    decided = decide(Decider.load(model), dataset, policy, dataset.test)
    scores = decided.outcomes if decided.scores is None else decided.scores
    levels = {"reached": decided.reached} if decided.steps else {}
    return pd.DataFrame({"outcome": decided.outcomes, "score": scores, **levels}, index=dataset.test)
