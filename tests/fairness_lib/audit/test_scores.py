"""AUC, KS, Brier and calibration, against scikit-learn and scipy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics
from sklearn.calibration import calibration_curve

from fairness_lib import Rule
from fairness_lib.audit.rows import AuditRows
from fairness_lib.audit.scores import auc
from fairness_lib.policy.training import Standard
from support.audits import audit_rows, by_name

RULES = [Rule("demographic_parity", by="g", max_gap=0.1)]
FIGURES = ("auc", "ks", "brier", "mean_score", "unfavourable_among_selected")


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"g": random.choice(["a", "b"], 3000), "score": random.beta(4, 2, 3000)})
    return table.assign(
        tied=table.score.round(1),
        label=(random.random(3000) < table.score) * 1.0,
        weight=random.integers(1, 5, 3000),
    )


def audited(table, scores, weights=None):
    scores, weights = (None if each is None else each.to_numpy(float) for each in (scores, weights))
    decisions, groups = table.score.to_numpy() > 0.6, table[["g"]].astype("category")
    rows = AuditRows(decisions, groups, table.label.to_numpy(), scores=scores, weights=weights)
    return audit_rows(rows, RULES, Standard())


def expected(table):
    """A row of weight 3 is three rows."""
    rows = table.loc[table.index.repeat(table.weight)].dropna()
    return [
        metrics.roc_auc_score(rows.label, rows.tied),
        ks_2samp(rows.tied[rows.label == 1], rows.tied[rows.label == 0], method="asymp").statistic,
        metrics.brier_score_loss(rows.label, rows.tied),
        rows.tied.mean(),
        1 - rows.label[rows.score > 0.6].mean(),
    ]


def test_figures_with_ties_weights_and_unlabelled_rows(people):
    table = people.assign(label=people.label.mask(people.index % 7 == 0))
    audit = audited(table, table.tied, weights=table.weight)
    assert [audit[name] for name in FIGURES] == pytest.approx(expected(table))
    for name, group in by_name(audit["groups"]).items():
        assert [group[name] for name in FIGURES] == pytest.approx(expected(table[table.g == name]))
    assert auc(*(table[name].to_numpy() for name in ("tied", "label", "weight"))) == pytest.approx(
        audit["auc"]
    )


def test_the_curves_are_scikit_learns(people):
    audit = audited(people, people.score)
    rates, means = calibration_curve(people.label, people.score, n_bins=10, strategy="quantile")
    assert [list(point.values()) for point in audit["calibration_curve"]] == pytest.approx(
        np.c_[means, rates, [300] * 10]
    )
    full = np.c_[metrics.roc_curve(people.label, people.score, drop_intermediate=False)[:2]]
    assert {tuple(point) for point in audit["roc_curve"]} <= set(map(tuple, full.round(4)))
    assert metrics.auc(*np.transpose(audit["roc_curve"])) == pytest.approx(audit["auc"], abs=0.003)


def test_points_are_ranked_and_not_read_as_chances(people):
    points, chances = (audited(people, scores) for scores in (300 + 500 * people.score, people.score))
    assert [points[name] for name in FIGURES[:4]] == [chances["auc"], chances["ks"], None, None]
    assert points["calibration_curve"] == []


def test_what_is_undefined_is_null(people):
    table = people.assign(label=np.where(people.g == "a", 1, np.nan))
    groups = by_name(audited(table, table.score)["groups"])
    assert (groups["a"]["auc"], groups["a"]["ks"], groups["a"]["unfavourable_among_selected"]) == (
        None,
        None,
        0,
    )
    assert [groups["b"][name] for name in FIGURES] == [None] * 5
    assert np.isnan(auc(np.zeros(3), np.full(3, np.nan)))
    assert audited(people.assign(label=np.nan), people.score)["auc"] is None
    assert "auc" not in audited(people, None)


def intervals(table, **more):
    """Return the one group's bounds on the AUC and on the observed-to-expected ratio, and the audit."""
    groups = pd.DataFrame({"g": pd.Categorical(["a"] * len(table))})
    rows = AuditRows(
        table.tied.to_numpy() > 0.6, groups, table.label.to_numpy(), scores=table.tied.to_numpy()
    )
    audit = audit_rows(replace(rows, **more), RULES, Standard())
    return np.array([audit["groups"][0]["intervals"][key] for key in ("auc", "observed_to_expected")]), audit


@pytest.mark.parametrize(("weighted", "times"), [(False, 1), (True, 1), (True, 4)])
def test_intervals_agree_with_a_bootstrap_of_people(people, weighted, times):
    table = people.loc[people.index.repeat(times)]
    weights, person = table.weight.to_numpy(float) ** (2 * weighted), table.index.to_numpy()
    random, draws = np.random.default_rng(1), []
    for _ in range(400):
        drawn = weights * random.multinomial(3000, np.full(3000, 1 / 3000))[person]
        ratio = drawn @ (1 - table.label) / (drawn @ (1 - table.tied))
        draws.append([metrics.roc_auc_score(table.label, table.tied, sample_weight=drawn), ratio])
    ours, audit = intervals(table, weights=weights, clusters=person if times > 1 else None)
    assert audit["rarer_label"] == "unfavourable"
    assert audit["observed_to_expected"] == pytest.approx(np.mean(draws, 0)[1], abs=0.005)
    assert ours.mean(1) == pytest.approx(np.mean(draws, 0), abs=0.005)
    assert np.ptp(ours, axis=1) == pytest.approx(2 * 1.96 * np.std(draws, 0), rel=0.12)


def test_counted_rows_have_the_intervals_of_the_rows_themselves(people):
    counted = people.groupby(["tied", "label"]).size().reset_index(name="rows")
    assert intervals(counted, repeats=counted.rows.to_numpy())[0] == pytest.approx(intervals(people)[0])


def test_a_few_rows_in_perfect_order_do_not_prove_that_scores_beat_chance():
    bounds, audit = intervals(pd.DataFrame({"tied": [0.1, 0.2, 0.3, 0.8, 0.9], "label": [0.0, 0, 0, 1, 1]}))
    assert bounds[0, 0] < 0.5 < audit["auc"] == bounds[0, 1] == 1
