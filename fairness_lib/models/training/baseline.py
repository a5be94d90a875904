"""The unmitigated model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.development import LARGE, Development, Trial
from fairness_lib.models.training.linear import Linear
from fairness_lib.models.training.sample import Learner
from fairness_lib.policy.training import Model
from fairness_lib.records.search import Tuning


def make_learner(model: Model, folder: Path, tuning: Tuning, estimator: Any = None) -> Learner:
    """Return the learner that [model] asks for, or one that wraps `estimator`."""
    if model.estimator or estimator is not None:
        from fairness_lib.models.training.custom_estimator import Own, build_estimator

        return Own(
            build_estimator(model, folder) if estimator is None else estimator, model.seed, model.input
        )
    if model.kind == "mlp":
        from fairness_lib.models.training.network import Network

        return Network(model.seed)
    return replace(Boosting(**tuning), seed=model.seed) if model.kind == "boosting" else Linear()


def tuned_learner(model: Model, folder: Path, development: Development, estimator: Any = None) -> Learner:
    """Return the learner, ready to train: boosting is sized, and a user's estimator is tried out."""
    learner = make_learner(model, folder, {}, estimator)
    if isinstance(learner, Boosting):
        return learner.tuned(
            development.without(0), development.sample.take(development.folds == 0).labelled()
        )
    if hasattr(learner, "try_out"):
        learner.try_out(development.sample.labelled())
    return learner


def tuning_of(learner: Learner) -> Tuning:
    """Return what `make_learner` needs to make this learner again without tuning."""
    if not isinstance(learner, Boosting):
        return {}
    return {"seed": learner.seed, "depth": learner.depth, "trees": learner.trees, "rate": learner.rate}


def fit_baseline(development: Development, learner: Learner) -> Trial:
    """Train the unmitigated model, and measure it on rows that it did not train on.

    On large data, and for a network, the model that one fold measured is the one that is kept.
    """
    if learner.stable and len(development.sample) <= LARGE:
        return development.cross_validate(learner.fit)
    return development.on_first_fold(learner.fit)
