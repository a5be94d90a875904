"""Recognises a column that records a protected trait, by its name or by its values."""

import numpy as np
import pandas as pd

from fairness_lib.data.dataset import Dataset
from fairness_lib.data.tables.column_names import mentions, trait_named
from fairness_lib.data.tables.values import distinct, is_numeric
from fairness_lib.policy.schema import Policy
from fairness_lib.text import match_key

# A column records a trait if common values of it match two of that trait's patterns.
_VALUES = {
    "sex": (r"^(mr|sir|herr|male|man|men|husband)$", r"^(mrs|ms|miss|madam|frau|female|wom[ae]n|wife)$"),
    "race": (r"white|caucasian", r"african", r"asian", r"hispanic|latino", r"indian|islander"),
    "marital status": (r"married", r"divorced|widowed|^single$"),
    "religion": (r"christian|catholic", r"muslim|islam", r"jewish", r"hindu", r"buddhist"),
}
_COMMON_VALUES, _MIN_SHARE = 30, 0.25


def trait_of(column: pd.Series) -> str | None:
    """Return the protected trait, such as "sex", that a column seems to record."""
    if (named := trait_named(column.name)) or is_numeric(column):
        return named
    codes, values = distinct(column)
    rows = np.bincount(codes[codes >= 0], minlength=len(values))
    common = np.argsort(-rows)[:_COMMON_VALUES]
    for trait, patterns in _VALUES.items():
        matches = np.array([[mentions(values[i], pattern) for pattern in patterns] for i in common], bool)
        if (
            len(common)
            and matches.any(0).sum() > 1
            and rows[common[matches.any(1)]].sum() > _MIN_SHARE * rows.sum()
        ):
            return trait
    return None


def protected_features(dataset: Dataset, policy: Policy) -> dict[str, str]:
    """Return the trait of each feature that records one, unless the policy lets the model read it."""
    allowed = [*policy.data.legitimate]
    for name, attribute in policy.sensitive.items():
        allowed += [*attribute.related, *([policy.column_of(name)] if attribute.feature else [])]
    keys = set(map(match_key, allowed))
    traits = {str(name): trait_of(column) for name, column in dataset.features.items()}
    return {name: trait for name, trait in traits.items() if trait and match_key(name) not in keys}
