"""Figures against Fairlearn, scipy, scikit-learn and plain masks."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from scipy import stats
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from fairness_lib import InputError, Rule, audit_decisions, audit_predictions
from fairness_lib.audit.groups import against_reference
from fairness_lib.audit.intervals import Estimates, differences, ratios, wilson
from support.audits import by_name, parity, selections

ROWS = 900
RANDOM = np.random.default_rng(0)
GROUPS = pd.DataFrame({"g": RANDOM.choice(list("abc"), ROWS), "h": RANDOM.choice(list("xy"), ROWS)})
SCORES = RANDOM.random(ROWS) ** np.where(GROUPS.g == "a", 1.5, 1)
LABELS = RANDOM.random(ROWS) < SCORES * np.where(GROUPS.g == "b", 0.8, 1)
DECISIONS = SCORES > 0.45
WEIGHTS = RANDOM.uniform(0.5, 2, ROWS)
MASKS = [(GROUPS.g == name).to_numpy() for name in "abc"]
RATES = {
    "selection_rate": fairlearn.selection_rate,
    "tpr": fairlearn.true_positive_rate,
    "fpr": fairlearn.false_positive_rate,
    "precision": sklearn.precision_score,
    "accuracy": sklearn.accuracy_score,
    "f1": sklearn.f1_score,
}
SINGLE_RATE_METRICS = {
    "demographic_parity": "selection_rate",
    "equal_opportunity": "tpr",
    "false_positive_rate": "fpr",
    "predictive_parity": "precision",
    "accuracy": "accuracy",
    "f1": "f1",
}


def judged(metric, decisions=DECISIONS, groups=GROUPS, keys=None, **arguments):
    rules = [Rule(metric, by=["g"], **(keys or {"max_gap": 0.1}))]
    return audit_decisions(decisions, groups, rules=rules, **arguments).to_dict()["rules"][0]


@pytest.mark.parametrize(("by", "weights"), [(["g"], None), (["g", "h"], None), (["g"], WEIGHTS)])
def test_rates_gaps_and_ratios_agree_with_fairlearn(by, weights):
    theirs = fairlearn.MetricFrame(
        metrics=RATES,
        y_true=LABELS.astype(int),
        y_pred=DECISIONS.astype(int),
        sensitive_features=GROUPS[by],
        sample_params={name: {"sample_weight": weights} for name in RATES},
    )
    rules = [Rule(m, by=by, **{key: 0.5}) for key in ("max_gap", "min_ratio") for m in SINGLE_RATE_METRICS]
    audit = audit_decisions(DECISIONS, GROUPS, labels=LABELS, rules=rules, weights=weights).to_dict()
    ours = pd.DataFrame(by_name(audit["groups"], by).values())[list(RATES)]
    np.testing.assert_allclose(ours, theirs.by_group[list(RATES)])
    names = list(SINGLE_RATE_METRICS.values())
    expected = [*theirs.difference()[names], *theirs.ratio()[names]]
    assert [rule["observed"] for rule in audit["rules"]] == pytest.approx(expected)


@pytest.mark.parametrize(("metric", "how"), [("equalized_odds", "worst_case"), ("average_odds", "mean")])
def test_odds_agree_with_fairlearn(metric, how):
    theirs = fairlearn.equalized_odds_difference(LABELS, DECISIONS, sensitive_features=GROUPS.g, agg=how)
    assert judged(metric, labels=LABELS)["observed"] == pytest.approx(theirs)


@pytest.mark.parametrize(("hits", "trials"), [(0, 5), (5, 5), (1, 29), (81, 263)])
def test_a_rates_interval_is_scipys_corrected_wilson(hits, trials):
    expected = stats.binomtest(hits, trials).proportion_ci(method="wilsoncc")
    ours = parity({"a": (hits, trials)})["groups"][0]["intervals"]["selection_rate"]
    assert ours == pytest.approx(list(expected))


def test_the_bounds_of_a_ratio_are_where_the_difference_stops_being_significant():
    """MOVER's ratio is defined as the r at which the interval for p₂ − r·p₁ touches zero."""
    rates, sizes = np.array([0.6, 0.4]), np.array([70, 80])
    low, high = wilson(rates, sizes, 1.645)
    least = 1 - ratios(Estimates("", rates, lambda z: (low, high))).bounds(1.645)[1][0, 1]
    scale = np.array([least, 1])
    scaled = Estimates("", rates * scale, lambda z: (low * scale, high * scale))
    assert differences(scaled).bounds(1.645)[1][0, 1] == pytest.approx(0, abs=1e-12)


def test_fisher_and_z_agree_with_scipy():
    random = np.random.default_rng(1)
    for size, other in [(5, 7), (8, 25), (40, 40), (300, 20_000), (100_000, 150_000)] * 10:
        selected, others = map(int, random.binomial([size, other], random.uniform(0.2, 0.8)))
        table = [[selected, size - selected], [others, other - others]]
        ours = against_reference(selected, size, others, other)
        assert ours["fisher_p"] == pytest.approx(stats.fisher_exact(table).pvalue, rel=1e-6)
        chi = stats.chi2_contingency(table, correction=False)
        assert (ours["z"] ** 2, ours["z_p"]) == pytest.approx((chi.statistic, chi.pvalue))
        assert ours["shortfall"] == pytest.approx(max(chi.expected_freq[0, 0] - selected, 0))


def test_a_reference_limits_the_pairs_and_anchors_the_tests():
    groups = {"a": (4300, 10_000), "b": (5000, 10_000), "c": (5700, 10_000)}
    assert parity(groups)["verdict"] == "fail"
    audit = parity(groups, reference="b")
    assert (audit["verdict"], audit["rules"][0]["observed"]) == ("pass", pytest.approx(0.07))
    test = audit["groups"][0]["against_reference"]
    assert test["reference"] == ["b"]
    assert (test["ratio"], test["shortfall_to_reference"]) == pytest.approx((0.86, 700))
    assert test["z"] < 0


def test_calibration_agrees_with_scikit_learns_curve():
    # Both groups have the same scores. So many rows leave little allowance for noise.
    scores = np.random.default_rng(1).random(200_000)
    labels = [np.random.default_rng(2).random(200_000) < each for each in (scores, 0.3 + 0.4 * scores)]
    first, second = (calibration_curve(each, scores, n_bins=10)[0] for each in labels)
    given = {"labels": np.concatenate(labels), "scores": np.tile(scores, 2)}
    groups = pd.DataFrame({"g": np.repeat(["a", "b"], 200_000)})
    ours = judged("calibration", given["scores"] > 0.5, groups, **given)["observed"]
    assert ours == pytest.approx(np.mean(abs(first - second)), abs=0.001)


def test_calibration_refuses_a_risk_and_points_out_opposite_errors():
    with pytest.raises(InputError, match="1 minus a risk"):
        judged("calibration", labels=LABELS, scores=1 - SCORES)
    labels, groups = selections(a=(3500, 5000), b=(1500, 5000))
    rule = judged("calibration", np.ones(10_000), groups, labels=labels, scores=np.full(10_000, 0.5))
    assert rule["observed"] == pytest.approx(0.4)
    assert "20.0% too low for a and 20.0% too high for b" in rule["figures"]


@pytest.mark.parametrize("tied", [False, True])
def test_individual_agrees_with_all_distances(tied):
    points = np.random.default_rng(2).normal(size=(ROWS, 2)) * [1, 50]
    points = np.sign(points) if tied else points
    distances = np.linalg.norm((points[:, None] - points) / points.std(0), axis=2) + np.diag([np.inf] * ROWS)
    twins = distances == distances.min(1, keepdims=True)
    unlike = (twins & (DECISIONS[:, None] != DECISIONS)).sum(1) / twins.sum(1)
    rule = judged("individual", features=pd.DataFrame(points))
    assert rule["observed"] == pytest.approx(max(unlike[mask].mean() for mask in MASKS))


def test_individual_weighs_a_sample_of_single_rows_against_repeated_ones(monkeypatch):
    """Half the rows are alike and treated alike; the others are decided by a coin."""
    monkeypatch.setattr("fairness_lib.audit.neighbours.MOST_POINTS", 1000)
    random, single = np.random.default_rng(3), np.arange(20_000) % 2
    features = pd.DataFrame({"x": single * random.uniform(1, 2, 20_000)})
    groups = pd.DataFrame({"g": random.integers(0, 2, 20_000)})
    rule = judged("individual", single * random.integers(0, 2, 20_000), groups, features=features)
    assert rule["low"] < 0.25 < rule["high"] < 0.4


def test_regression_metrics_agree_with_scipy_and_masks():
    truth = SCORES + np.random.default_rng(4).normal(0, np.where(MASKS[1], 2, 1))
    rules = [Rule(metric, by=["g"], max_gap=0.1) for metric in ("mean_prediction", "distribution", "error")]
    audit = audit_predictions(SCORES, GROUPS, labels=truth, rules=rules, better="higher").to_dict()
    expected = [
        np.ptp([SCORES[mask].mean() for mask in MASKS]) / SCORES.std(),
        max(stats.ks_2samp(SCORES[a], SCORES[b]).statistic for a in MASKS for b in MASKS),
        np.ptp([sklearn.root_mean_squared_error(truth[mask], SCORES[mask]) for mask in MASKS]),
    ]
    assert [rule["observed"] for rule in audit["rules"]] == pytest.approx(expected)
    assert [rule["affected"] for rule in audit["rules"]] == [["a"], ["a"], ["b"]]
    assert audit["r2"] == pytest.approx(sklearn.r2_score(truth, SCORES))


def test_a_constant_prediction_is_no_pass():
    rules = [Rule(metric, by=["g"], max_gap=0.5) for metric in ("mean_prediction", "distribution")]
    audit = audit_predictions(np.full(ROWS, 0.1), GROUPS, rules=rules, better="lower").to_dict()
    assert [rule["verdict"] for rule in audit["rules"]] == ["inconclusive"] * 2


def test_copies_of_a_person_add_no_evidence():
    decisions, groups = selections(a=(30, 60), b=(30, 60))
    copies = np.repeat(np.arange(120), 50)
    assert judged("demographic_parity", decisions[copies], groups.iloc[copies])["verdict"] == "pass"
    rule = judged("demographic_parity", decisions[copies], groups.iloc[copies], ids=copies)
    once = judged("demographic_parity", decisions, groups)
    assert once["high"] <= rule["high"] < 1.15 * once["high"]


def test_the_rows_asked_for_settle_the_verdict():
    more = parity({"a": (100, 200), "b": (110, 200)})["rules"][0]["more_rows"]
    for share, verdict in ((0.6, "inconclusive"), (1, "pass")):
        size = 20 * round((200 + share * more / 2) / 20)
        assert parity({"a": (size // 2, size), "b": (size * 11 // 20, size)})["verdict"] == verdict


def test_rules_that_cannot_hold_together_are_pointed_out_only_where_label_rates_differ():
    rules = [Rule(metric, by=["g"], max_gap=0.1) for metric in ("equalized_odds", "predictive_parity")]
    for favourable, warnings in ((500, 0), (300, 1)):
        labels, groups = selections(a=(500, 1000), b=(favourable, 1000))
        audit = audit_decisions(np.arange(2000) % 2, groups, labels=labels, rules=rules).to_dict()
        assert len(audit["warnings"]) == warnings
