"""Auditing a part of the data, as the gate does with test rows."""

import numpy as np
import pytest

from benchmarks.coverage_of_intervals import pass_share
from fairness_lib import Rule
from fairness_lib.audit.power import rows_to_prove
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.tallies import count_all
from fairness_lib.policy.training import Standard
from support.audits import audit_rows, selections

PARITY = Rule("demographic_parity", by=["g"], max_gap=0.1)


def rows_of(better=None, **groups):
    decisions, names = selections(**groups)
    return AuditRows(decisions, names.astype("category"), decisions * 1.0, better=better)


def test_a_group_that_the_test_rows_lack_is_still_judged():
    everyone = rows_of(a=(2000, 4000), b=(2000, 4000), c=(200, 400))
    test = everyone.take(np.arange(8000))
    assert audit_rows(test, [PARITY], Standard())["verdict"] == "pass"
    assert audit_rows(test, [PARITY], Standard(), count_all(everyone, [PARITY]))["verdict"] == "inconclusive"


@pytest.mark.parametrize(("metric", "better"), [("demographic_parity", None), ("error", "higher")])
def test_no_test_rows_is_inconclusive(metric, better):
    everyone, rules = rows_of(better, a=(20, 40), b=(20, 40)), [Rule(metric, by=["g"], max_gap=0.1)]
    audit = audit_rows(everyone.take(np.arange(0)), rules, Standard(), count_all(everyone, rules))
    assert (audit["verdict"], audit["rows"], "rmse" in audit) == ("inconclusive", 0, bool(better))


def test_a_fair_model_passes_about_four_times_in_five_on_the_rows_asked_for():
    needed = rows_to_prove(PARITY, count_all(rows_of(a=(50, 100), b=(50, 100)), [PARITY]), Standard())
    assert 0.7 < pass_share([0.5, 0.5], int(needed / 2), 500) < 0.9
