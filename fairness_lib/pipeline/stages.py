"""The stages of a run, each a function from its inputs and settings to an output that a store can keep.

Model libraries load only when a stage really runs, so a cached run stays quick.
"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import pandas as pd

from fairness_lib.audit.comparisons import require_named_groups
from fairness_lib.data import ingest as reading
from fairness_lib.data.checks.profile import profile_of
from fairness_lib.data.checks.representation import MIN_DEVELOPMENT_ROWS, run_checks
from fairness_lib.data.dataset import TABLES, Dataset
from fairness_lib.data.features import Schema
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.errors import is_transient
from fairness_lib.evaluation import final_audit
from fairness_lib.evaluation import walk as walking
from fairness_lib.evaluation.reference import codes_of, explainer_for
from fairness_lib.evaluation.training_rows import exposure_of
from fairness_lib.models.decider import Decider
from fairness_lib.models.fitted.source import ModelFile, fetch
from fairness_lib.models.monotonicity import directions_of
from fairness_lib.models.path import Path
from fairness_lib.pipeline.live_model import Live
from fairness_lib.pipeline.stage_settings import (
    BaselineSettings,
    CheckSettings,
    EvaluationSettings,
    IngestSettings,
    SearchSettings,
)
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import WalkRecord
from fairness_lib.records.data import Checked, DataFacts, Profile, names_with
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.records.evaluation import Evaluation, LiveComparison
from fairness_lib.records.model import Thresholds
from fairness_lib.records.output import Files, Output
from fairness_lib.records.search import Assessment, Attempt, BaselineRecord, Choice
from fairness_lib.storage.store import Store

if TYPE_CHECKING:
    from fairness_lib.mitigation.runner import Search

Baseline = Output[BaselineRecord]


@dataclass(frozen=True)
class Source:
    """The files that a data set came from, how they were read, and the side of each of their rows."""

    snapshot: Snapshot
    settings: IngestSettings
    sides: pd.DataFrame


class MethodCrashed(Exception):
    """A mitigation method failed by a fault of its own, which is the cause. The other methods go on."""


def fetch_fitted(policy: Policy) -> ModelFile | None:
    """Return the file of the policy's fitted model. It is read once, so a run cannot meet two versions."""
    if policy.model.fitted is None:
        return None
    return fetch(policy.model.fitted, policy.folder, policy.mlflow.tracking_uri if policy.mlflow else None)


def ingest(
    snapshot: Snapshot, settings: IngestSettings, fitted: ModelFile | None = None
) -> Output[DataFacts]:
    """Read and split the files. With a fitted model, its features are read, and its scorer is kept too."""
    if fitted:
        from fairness_lib.pipeline.fitted_model import ingest_for

        dataset, sides = ingest_for(fitted, settings.policy, snapshot)
    else:
        dataset, sides = reading.ingest(settings.policy, snapshot)
    tables = {name: getattr(dataset, name) for name in TABLES}
    return Output(dataset.facts, tables | {"splits": sides, "exposure": exposure_of(dataset)}, dataset.fitted)


def dataset_of(ingested: Output[DataFacts]) -> Dataset:
    tables = {name: ingested.tables[name] for name in TABLES}
    return Dataset(**tables, facts=ingested.record, fitted=ingested.files)


def read_dataset(policy: Policy, snapshot: Snapshot, settings: IngestSettings) -> Dataset:
    """Return the data set that a run with these settings would have."""
    return dataset_of(ingest(snapshot, settings, fetch_fitted(policy)))


def require_named_features(schema: Schema, policy: Policy) -> None:
    """Refuse a policy that constrains, keeps or gives a reason for something that is no feature."""
    directions_of(policy, schema)
    for name in policy.model.keep:
        schema.named(name, "model.keep")
    if policy.reasons:
        codes_of(policy.reasons, schema)


def require_usable(dataset: Dataset, policy: Policy) -> None:
    """Refuse, as bad input, a policy that names what is absent, or an estimator that cannot fit this data.

    Data that nothing could fit is left to the checks.
    """
    require_named_features(dataset.schema, policy)
    if len(dataset) and any(rule.must_judge or rule.reference is not None for rule in policy.rule):
        require_named_groups(dataset.population(policy), policy.rule)
    if policy.model.estimator and policy.trains:
        from fairness_lib.models.training.baseline import tuned_learner
        from fairness_lib.models.training.development import Development

        labels = dataset.targets["label"].iloc[dataset.development].dropna()
        if len(labels) >= MIN_DEVELOPMENT_ROWS and labels.nunique() > 1:
            tuned_learner(policy.model, policy.folder, Development.of(dataset, policy))


def check(dataset: Dataset, settings: CheckSettings, live: Profile | None) -> Output[Checked]:
    """Run the representation checks."""
    checks = run_checks(dataset, settings.policy, live)
    return Output({"checks": checks, "profile": None if names_with("fail", checks) else profile_of(dataset)})


def adopt(dataset: Dataset, settings: EvaluationSettings) -> Output[Thresholds]:
    """Give a fitted model its cut-off, in place of every stage that trains."""
    from fairness_lib.models.training.fitted import as_it_is

    model = as_it_is(dataset, settings.policy)
    return Output(model.thresholds, files=model.to_files())


def train_baseline(dataset: Dataset, settings: BaselineSettings) -> Baseline:
    """Train the unmitigated model, and score the development rows out-of-fold."""
    from fairness_lib.mitigation.runner import train

    return train(dataset, settings.policy)


def assess_baseline(dataset: Dataset, settings: SearchSettings, baseline: Baseline) -> Output[Assessment]:
    """Audit the baseline on development rows, and forecast whether it will pass."""
    return _search(dataset, settings, baseline).assess()


def diagnose(dataset: Dataset, settings: SearchSettings, baseline: Baseline) -> Output[Diagnosis]:
    """Find where the baseline's disparity comes from."""
    return Output(_search(dataset, settings, baseline).diagnose(dataset))


def diagnose_alone(dataset: Dataset, policy: Policy) -> Diagnosis:
    """Find where a disparity comes from, outside a run: in a fitted model, or else in a stand-in."""
    from fairness_lib.diagnosis.development import diagnose_development
    from fairness_lib.models.training.fitted import as_it_is

    if not dataset.fitted:
        return diagnose_development(dataset, policy)
    model = as_it_is(dataset, policy)
    score, outcome = policy.kind.pick(yes_or_no=("score", "favourable"), numeric=("prediction",) * 2)
    return diagnose_development(
        dataset,
        policy,
        score=lambda frame: model.decide(Table(frame, "the data"))[score].to_numpy(),
        decisions=model.decide(dataset.inputs(dataset.studied))[outcome].to_numpy(),
    )


def try_method(
    dataset: Dataset, settings: SearchSettings, baseline: Baseline, method: str
) -> Output[Attempt]:
    """Search one method's settings. Any error but a lost connection is raised as `MethodCrashed`."""
    try:
        return _search(dataset, settings, baseline).attempt(method)
    except Exception as error:
        if is_transient(error):
            raise
        raise MethodCrashed from error


def choose(
    dataset: Dataset,
    settings: SearchSettings,
    baseline: Baseline,
    assessed: Output[Assessment],
    tried: list[Output[Attempt]],
) -> Output[Choice]:
    """Choose, on development rows, the one model or the one path that meets the test rows."""
    from fairness_lib.mitigation.choosing import choose_among

    return choose_among(cache(lambda: _search(dataset, settings, baseline)), settings.policy, assessed, tried)


def walk(
    dataset: Dataset, settings: SearchSettings, baseline: Baseline, unmitigated: Files, choice: Output[Choice]
) -> Output[Choice]:
    """Walk the choice's frozen path over the test rows, and return the choice of where that stopped."""
    from fairness_lib.mitigation.walk.finishing import finish

    path = Path.load(choice.record["path"], unmitigated, choice.files)
    walked = walking.walk(dataset, settings.policy, path)
    return finish(_search(dataset, settings, baseline).problem, choice, unmitigated, path, walked)


def reaudit(
    dataset: Dataset,
    settings: EvaluationSettings,
    chosen: Files,
    baseline: Files,
    pooled: pd.DataFrame | None,
    walked: WalkRecord | None = None,
) -> Output[Evaluation]:
    """Audit the chosen model on the test rows, or the `pooled` decisions of a cross-fit.

    Both models are loaded from their stored files, as `predict` would load them. The output's files are
    what the chosen model needs to give the policy's reasons.
    """
    policy, model = settings.policy, Decider.load(chosen)
    if pooled is None:
        found = final_audit.evaluate(dataset, policy, model, Decider.load(baseline), walk=walked)
    else:
        found = final_audit.evaluate_folds(dataset, policy, model, pooled, mitigated=chosen != baseline)
    reasons = explainer_for(model, dataset, policy.reasons).to_files() if policy.reasons else {}
    return Output(found.record, found.tables, reasons)


def compare_with_live(
    dataset: Dataset,
    settings: EvaluationSettings,
    evidence: Output[Evaluation],
    store: Store,
    live: Live,
    source: Source,
) -> Output[LiveComparison]:
    """Pair the chosen model with the live one on the same rows. That reads the columns that it needs."""

    def rows_for(model: Decider) -> Dataset:
        return reading.with_features(
            dataset, source.sides, source.settings.policy, source.snapshot, model.columns, model.verbatim
        )

    return Output(live.compare(store, settings.policy, final_audit.decisions_of(evidence), rows_for))


def _search(dataset: Dataset, settings: SearchSettings, baseline: Baseline) -> "Search":
    from fairness_lib.mitigation.runner import Search

    return Search.resume(dataset, settings.policy, baseline)
