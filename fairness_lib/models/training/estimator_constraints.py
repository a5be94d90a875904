"""Hands the policy's monotone directions to a user's estimator, on the columns that it reads."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError, listing, suggestion
from fairness_lib.models.conversion.ensembles import with_codes
from fairness_lib.models.conversion.preparation import probes
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.scorers.skops_estimator import Stored
from fairness_lib.models.training.estimator_parts import last_step, library_of
from fairness_lib.models.training.sample import Sample
from fairness_lib.text import match_key

# The parameter that holds each library's constraints, and then its other names.
_KEYS = {
    "lightgbm": ("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc"),
    "xgboost": ("monotone_constraints",),
    "catboost": ("monotone_constraints",),
}
_PROBED_ROWS = 20


def constrain(estimator: Any, shell: Stored, sample: Sample) -> None:
    """Set the estimator's monotone constraints: its own, and the policy's. `shell` says what it reads.

    Its own may be given by feature, in order or by name, even where it reads more columns than that.
    """
    model = last_step(estimator)
    keys = _KEYS.get(library_of(model), ("monotonic_cst",))
    key = next((each for each in keys if model.get_params().get(each) is not None), keys[0])
    own, wanted = model.get_params().get(key), np.array(sample.directions)
    if not wanted.any() and (own is None or model is not estimator):
        return
    if library_of(model) not in _KEYS and key not in model.get_params():
        raise InputError(
            f"model.monotone: {type(model).__name__} cannot be held monotone. Use LightGBM, XGBoost, "
            'CatBoost, or scikit-learn\'s HistGradientBoosting, forests or trees; or kind = "logistic".'
        )
    if model is not estimator and not (isinstance(estimator, Pipeline) and estimator[-1] is model):
        raise InputError(
            "model.monotone cannot reach into a search or a pipeline within a pipeline. "
            "Name the estimator with the settings that it should have."
        )
    if model is not estimator and len(estimator) > 1:
        effects, names = _effects_of_steps(estimator[:-1], shell, sample), []
    else:
        effects, names = _effects_of(shell), shell.names
    directions = effects @ wanted
    if own is not None:
        theirs = _by_column(own, key, effects, names)
        if (opposed := theirs * directions < 0).any():
            features = np.array(shell.names)[effects[opposed].any(axis=0) & (wanted != 0)]
            raise InputError(
                f"model.params: {key} and model.monotone disagree on {listing(features)}. Both are about "
                f"the favourable score. Remove {key}."
            )
        directions = np.sign(directions + theirs)
    # XGBoost takes only a tuple, and CatBoost only a list.
    form = tuple if library_of(model) == "xgboost" else list
    model.set_params(**{key: form(map(int, directions))})


def _effects_of(shell: Stored) -> Array:
    """Return a matrix of columns by features, with 1 where the column is that feature's value."""
    features = np.eye(len(shell.names), dtype=int)
    if shell.design is None:
        return features
    return features[shell.design.source] * (shell.design.role == Design.VALUE)[:, None]


def _effects_of_steps(steps: Any, shell: Stored, sample: Sample) -> Array:
    """Return a matrix of a pipeline's columns by features: 1 where one rises with the other, -1 if it falls.

    The steps are fitted, and then asked about some rows with each constrained feature at many values.
    """
    if not hasattr(steps, "transform"):
        raise InputError("model.monotone cannot follow features through a step that has no transform.")
    (steps := clone(steps)).fit_transform(shell.inputs(sample.matrix), sample.labels)
    rows = sample.head(_PROBED_ROWS).matrix
    effects = np.zeros((steps.transform(shell.inputs(rows)).shape[1], len(shell.names)), int)
    for position in np.flatnonzero(sample.directions):
        values = probes(sample.matrix[:, position], None)
        changed = np.repeat(rows, len(values), axis=0)
        changed[:, position] = np.tile(values, len(rows))
        columns = with_codes(steps.transform(shell.inputs(changed))).reshape(len(rows), len(values), -1)
        # A product of matrices can round the same row in two ways.
        noise = 1e-12 * np.abs(columns[:, 1:])
        rises, falls = ((sign * np.diff(columns, axis=1) > noise).any(axis=(0, 1)) for sign in (1, -1))
        effects[:, position] = rises.astype(int) - falls
        asked = effects * sample.directions
        if (rises & falls).any() or ((asked > 0).any(axis=1) & (asked < 0).any(axis=1)).any():
            raise InputError(
                f"model.monotone: the pipeline's steps do not keep the order of {shell.names[position]!r}. "
                "Only impute and scale that feature."
            )
    return effects


def _by_column(own: Any, key: str, effects: Array, names: list[str]) -> Array:
    """Return the estimator's own constraints, one for each column. A pipeline's columns have no `names`."""
    if isinstance(own, str):
        pairs = re.findall(r"([^,:]+):\s*([+-]?\d)", own)
        own = dict(pairs) or re.findall(r"[+-]?\d", own)
    if isinstance(own, Mapping):
        positions = {match_key(each): at for at, name in enumerate(names) for each in (at, name)}
        listed = [0] * len(names)
        for name, direction in own.items():
            if match_key(name) not in positions:
                advice = suggestion(str(name), names) if names else "In a pipeline, use model.monotone alone."
                raise InputError(f"model.params: {key} names {name!r}, which is no feature. {advice}")
            listed[positions[match_key(name)]] = direction
        own = listed
    if len(own := np.array(own, int)) == len(names):
        return effects @ own
    if len(own) != len(effects):
        raise InputError(
            f"model.params: {key} has {len(own)} entries, for {len(names) or len(effects)} columns. "
            "Give the directions by name, under model.monotone."
        )
    return own
