"""The catalog of metrics agrees with the code that computes them."""

from typing import get_args, get_type_hints

import pytest

from fairness_lib.audit.measures import Measures
from fairness_lib.audit.rates import RATES
from fairness_lib.policy.metrics import METRICS, FigureName, RateName
from fairness_lib.records.audit import GroupRecord


@pytest.mark.parametrize("metric", METRICS)
def test_a_metric_compares_rates_or_has_a_method_of_its_own(metric):
    assert bool(METRICS[metric].rates) != hasattr(Measures, metric)


def test_every_rate_is_named_and_every_figure_is_in_the_record_of_a_group():
    assert get_args(RateName) == tuple(RATES)
    figures = set(get_args(FigureName))
    assert set(RATES) < figures <= set(get_type_hints(GroupRecord))
