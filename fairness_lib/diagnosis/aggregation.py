"""Aggregation bias: features bear on the outcome differently in a group, so one model for all fails it."""

from typing import assert_never

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from fairness_lib.arrays import Array
from fairness_lib.diagnosis.design import Design
from fairness_lib.diagnosis.findings import finding, in_words, spoken
from fairness_lib.diagnosis.sample import Attribute, Sample
from fairness_lib.diagnosis.slopes import groups_with_own_slopes
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.diagnosis import BiasFinding, UnderfittedGroup

MIN_ROWS = 100
MAX_GROUPS = 12
# A boosted model recovers part of the difference through proxies, so less is left to gain over it.
_LEAST_GAIN_OVER_BOOSTED = 0.01
_LEAST_GAIN_OVER_LINEAR = 0.02


def find_aggregation(
    sample: Sample, design: Design, attribute: Attribute, predictions: Array
) -> BiasFinding | None:
    """Return a finding if a model of its own would serve some group better than a pooled one.

    The group must gain over two pooled models, since each alone can mislead. A linear model mistakes one
    curve, on which groups lie at different places, for two slopes. A boosted model that cannot see the
    group bends itself to a difference in level, which leaves slopes behind.
    """
    codes = np.flatnonzero(attribute.sizes >= MIN_ROWS)[:MAX_GROUPS]
    member = attribute.codes[:, None] == codes
    if len(codes) < 2 or np.ptp(sample.target[member.any(axis=1)]) == 0:
        return None
    suspects = groups_with_own_slopes(sample, design, attribute, codes, predictions, _LEAST_GAIN_OVER_BOOSTED)
    if not suspects:
        return None
    linear = _linear_with_group_levels(sample, design, member)
    over_linear = groups_with_own_slopes(sample, design, attribute, codes, linear, _LEAST_GAIN_OVER_LINEAR)
    gains = {entry["group"]: entry["gain"] for entry in over_linear}
    worse_off: list[UnderfittedGroup] = [
        {**one, "gain_over_linear": gains[one["group"]]} for one in suspects if one["group"] in gains
    ]
    if not worse_off:
        return None
    worst = worse_off[0]
    summary = (
        f"The features, above all {in_words(worst['features'])}, bear on the outcome differently for "
        f"{spoken(worst['group'])}. A model fitted to that group would cut its prediction error by about "
        f"{worst['gain']:.0%}, against one model for everyone."
    )
    return finding("aggregation", attribute.name, summary, {"groups": worse_off})


def _linear_with_group_levels(sample: Sample, design: Design, member: Array) -> Array:
    matrix, rows = np.column_stack([design.matrix, member]), member.any(axis=1)
    match sample.kind:
        case DecisionKind.YES_OR_NO:
            model = LogisticRegression(solver="newton-cholesky").fit(matrix[rows], sample.target[rows])
            return model.predict_proba(matrix)[:, 1]
        case DecisionKind.NUMERIC:
            return Ridge().fit(matrix[rows], sample.target[rows]).predict(matrix)
        case _:
            assert_never(sample.kind)
