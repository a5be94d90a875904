"""The boundaries of repeated looks, against a multivariate normal and published values."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

from fairness_lib.audit.interim_analyses import confidences, overlap
from fairness_lib.audit.rows import AuditRows
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Gate


def boundaries(gate, sizes):
    totals = np.cumsum(sizes)
    return [NormalDist().inv_cdf(each) for each in confidences(gate, totals[:-1] / totals[1:])]


def test_equal_batches_give_the_published_boundaries():
    # Lan and DeMets's function of Pocock's type, for five looks at a one-sided 2.5%.
    found = boundaries(Gate(confidence=0.975, max_looks=5), [1] * 5)
    assert found == pytest.approx([2.438, 2.427, 2.410, 2.397, 2.386], abs=0.004)


@pytest.mark.parametrize(
    ("sizes", "least"), [([1, 1, 1, 1], 0.0495), ([1, 5, 20, 99], 0.025), ([99, 1, 1, 1], 0)]
)
def test_all_looks_together_spend_the_error_and_no_more(sizes, least):
    totals = np.cumsum(sizes)
    correlation = np.sqrt(np.minimum.outer(totals, totals) / np.maximum.outer(totals, totals))
    below = multivariate_normal(cov=correlation, seed=0).cdf(boundaries(Gate(max_looks=4), sizes))
    assert least < 1 - below < 0.0501


def test_a_token_batch_lowers_no_bar():
    gate = Gate(max_looks=3)
    assert (np.array(boundaries(gate, [1000, 1, 1])) >= boundaries(gate, [1, 1, 1])).all()


def test_a_run_is_held_to_its_first_look_and_an_audit_to_the_policy():
    gate = Gate(max_looks=24)
    assert gate.standard().confidence == confidences(gate, [])[0] == 0.99655
    assert gate.plain_standard().confidence == Gate().standard().confidence == 0.95


@pytest.mark.parametrize("keys", [{"confidence": "none"}, {"evidence": "cross_fit"}])
def test_looks_need_a_confidence_and_test_rows(keys):
    with pytest.raises(ValueError, match="max_looks"):
        Gate(max_looks=2, **keys)


def test_overlap_follows_the_group_that_grew_most():
    groups = pd.DataFrame({"sex": pd.Categorical(["F"] * 20 + ["M"] * 180 + ["F"] * 60)})
    rows, rule = AuditRows(np.ones(260, bool), groups), Rule("demographic_parity", by=["sex"], max_gap=0.1)
    assert overlap(rows, np.arange(260) < 200, [rule]) == 20 / 80
