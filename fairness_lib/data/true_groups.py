"""Reads the true group of a random sample, and draws the other rows' groups for training with its help."""

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.splits import uniform
from fairness_lib.data.tables.grouping import census_of, to_groups, unknown_codes
from fairness_lib.data.tables.values import distinct
from fairness_lib.errors import InputError, listing
from fairness_lib.policy.inputs import Attribute
from fairness_lib.text import UNKNOWN, match_key

# A group that the probabilities put this often in the sample cannot be absent from it by chance.
SURELY_PRESENT = 10
# Below this many sampled rows, the features are not asked who belongs to which group.
MIN_TO_REFINE = 200
MOST_CATEGORIES, LEAST_CHANCE = 30, 1e-3
# On a smaller scale, the features' coefficients are penalised more than those of the probabilities.
FEATURE_SCALE = 0.3


def read_sample(column: pd.Series, name: str, attribute: Attribute, chances: pd.DataFrame) -> pd.Categorical:
    """Return each sampled row's group, and NaN for the others.

    A value that has no probabilities is a group of its own. One listed under `missing` was asked for and not
    given, so it stays in the sample as (unknown).
    """
    sampled = column.notna().to_numpy()
    explained = set(map(match_key, (*attribute.missing, *attribute.real, *attribute.probabilities)))
    if codes := [v for v in unknown_codes(name, census_of(column)) if match_key(v) not in explained]:
        raise InputError(
            f'{column.name!r} holds {listing(codes)}, which may mean "unknown". List it in data.missing '
            f"if it marks people who were not asked, in sensitive.{name}.missing if they did not answer, "
            f"or in sensitive.{name}.real if it is a group."
        )
    told = to_groups(column[sampled], attribute)
    spelling = {match_key(group): group for group in chances}
    told = told.rename_categories([spelling.get(match_key(value), value) for value in told.categories])
    others = [value for value in distinct(pd.Series(told))[1] if value not in chances]
    absent = [
        g for g in attribute.probabilities if g not in told and chances[g][sampled].sum() >= SURELY_PRESENT
    ]
    if absent and others:
        raise InputError(
            f"{column.name!r} holds {listing(others)}, and never {listing(absent)}. Name each group in "
            f"sensitive.{name}.probabilities as that column spells it."
        )
    names = [*attribute.probabilities, *sorted(others), UNKNOWN]
    places = np.full(len(column), -1)
    places[sampled] = told.set_categories(names).codes
    return pd.Categorical.from_codes(places, names)


def draw_groups(chances: pd.DataFrame, keys: Array, told: pd.Series | None = None) -> pd.Categorical:
    """Return one group for each row: the true one where it is `told`, and otherwise one drawn by its key."""
    drawn = (chances.to_numpy().cumsum(1)[:, :-1] <= uniform(keys, 3)[:, None]).sum(1)
    if told is not None:
        drawn = np.where(told.isna(), drawn, told.cat.codes)
    return pd.Categorical.from_codes(drawn, chances.columns)


def refined(chances: pd.DataFrame, told: pd.Series, features: pd.DataFrame) -> pd.DataFrame:
    """Return each row's chances given its features too, as a logistic model learns them from the sample.

    A model's decisions follow the features. Groups drawn without them are blended, which shrinks every gap.
    """
    from sklearn.linear_model import LogisticRegression

    sampled = told.notna().to_numpy()
    if sampled.sum() < MIN_TO_REFINE or told.nunique() < 2:
        return chances
    evidence = np.log(chances.to_numpy().clip(LEAST_CHANCE))
    columns = np.column_stack([part for _, column in features.items() for part in _spread_out(column)])
    matrix = np.c_[evidence - evidence.mean(0), FEATURE_SCALE * (columns - columns.mean(0))]
    model = LogisticRegression(max_iter=1000).fit(matrix[sampled], told.cat.codes[sampled])
    found = np.zeros(chances.shape)
    found[:, model.classes_] = model.predict_proba(matrix)
    return pd.DataFrame(found, chances.index, chances.columns)


def _spread_out(column: pd.Series) -> list[Array]:
    """Return a feature as columns of about unit spread: normal scores and blanks, or its commonest values."""
    from scipy.special import ndtri

    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes
        return [2.0 * (codes == code).to_numpy() for code in codes.value_counts().index[:MOST_CATEGORIES]]
    scores = ndtri(column.rank().to_numpy(float) / (column.count() + 1))
    return [np.nan_to_num(scores), 2.0 * np.isnan(scores)]
