"""Which rows a run trained on, kept as hashes for later runs to ask about."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.splits import content_keys
from fairness_lib.text import match_key


@dataclass(frozen=True)
class TrainingRows:
    """An earlier run's `exposure_of`, and the id column that its keys came from, if any."""

    rows: pd.DataFrame
    keyed_by: str | None


def exposure_of(dataset: Dataset) -> pd.DataFrame:
    """Return each row's hashes, and whether it trains the model."""
    rows = {"key": dataset.targets["key"].to_numpy(), "trained": ~dataset.targets["test"].to_numpy()}
    return pd.DataFrame(rows | ({} if dataset.facts["keyed_by"] else _halves(dataset.features)))


def never_trained(dataset: Dataset, rows: pd.DataFrame, keyed_by: str | None, names: Sequence[str]) -> Array:
    """Return, for each row, whether it is known not to have trained a model with this exposure."""
    trained, nobody = rows[rows["trained"]], np.zeros(len(dataset), bool)
    if keyed_by:
        same_ids = match_key(keyed_by) == match_key(dataset.facts["keyed_by"] or "")
        return ~dataset.targets["key"].isin(trained["key"]).to_numpy() if same_ids else nobody
    features = _columns(dataset.features, names)
    if features is None:
        return nobody
    keys = pd.Series(content_keys(features))
    fresh = ~keys.isin(trained["key"]).to_numpy()
    if trained["key"].isin(keys).all():
        return fresh
    # Some training rows are gone or edited, and an edited row has a new key. Half of its features may tell.
    familiar = [
        pd.Series(hashes).isin(trained[name]).to_numpy() for name, hashes in _halves(features).items()
    ]
    return fresh & (keys.isin(rows["key"]).to_numpy() | ~np.any(familiar, axis=0))


def _columns(features: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame | None:
    own = {match_key(name): name for name in features}
    wanted = [own.get(match_key(name)) for name in names]
    return None if None in wanted else features[wanted]


def _halves(features: pd.DataFrame) -> dict[str, Array]:
    parts = {"even": features.iloc[:, ::2], "odd": features.iloc[:, 1::2]}
    return {
        name: pd.util.hash_pandas_object(part, index=False).to_numpy()
        if part.shape[1]
        else np.zeros(len(part), np.uint64)
        for name, part in parts.items()
    }
