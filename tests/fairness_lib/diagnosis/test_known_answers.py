from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import LinearRegression

from fairness_lib import diagnose
from fairness_lib.data.simulation import gaussian_groups, linear, linear_r2, loans

both_biases = pytest.mark.parametrize("mu_scale", [2.0, 0.2])


@cache
def diagnosed(mu_scale):
    data = linear(rows=200_000, seed=0, mu_scale=mu_scale)
    return diagnose(
        data[["xa", "xz"]], data.y, data[["a"]], regression=True, score=lambda rows: rows.xa + 0.5 * rows.xz
    )


def r2(features, target):
    return LinearRegression().fit(features, target).score(features, target)


def residuals(of, on):
    return of - LinearRegression().fit(on, of).predict(on)


@both_biases
def test_r2_matches_the_closed_form(mu_scale):
    [entry] = diagnosed(mu_scale)["attributes"]
    expected = linear_r2(mu_scale=mu_scale)
    assert (entry["r2"], entry["r2_adjusted"]) == pytest.approx(expected, abs=0.01)
    assert (entry["r2_nonlinear"], entry["r2_nonlinear_adjusted"]) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(("mu_scale", "proxy"), [(2.0, "xa"), (0.2, "xz")])
def test_variance_parts_match_the_closed_form_and_add_up(mu_scale, proxy):
    split = diagnosed(mu_scale)["attributes"][0]["variance_split"]
    variances = {"xa": 1 + mu_scale**2 / 4, "xz": 0.5**2 * (1 + 0.5**2 / 4)}
    covariance = 0.3 + mu_scale * 0.5 / 4
    assert split["proxies"] == [proxy]
    assert split["from_proxies"] == pytest.approx(variances[proxy], rel=0.02)
    assert split["cross_covariance"] == pytest.approx(0.5 * covariance, abs=0.01)
    assert split["pairs"][0]["covariance"] == pytest.approx(covariance, abs=0.02)
    assert split["recoverable"] == pytest.approx(
        (0.5 * covariance) ** 2 / np.prod([*variances.values()]), abs=0.01
    )
    assert split["total"] == pytest.approx(
        split["from_proxies"] + split["from_others"] + 2 * split["cross_covariance"]
    )


@both_biases
def test_guessing_the_group_is_as_accurate_as_the_distance_implies(mu_scale):
    [entry] = diagnosed(mu_scale)["attributes"]
    shift = np.array([mu_scale, 0.5])
    distance = np.sqrt(shift @ np.linalg.solve([[1, 0.3], [0.3, 1]], shift))
    assert entry["mahalanobis"] == pytest.approx(distance, abs=0.03)
    assert entry["bayes_accuracy"] == pytest.approx(norm.cdf(distance / 2), abs=0.01)
    assert entry["measured_accuracy"] == pytest.approx(norm.cdf(distance / 2), abs=0.01)
    assert entry["proxy_auc"] == pytest.approx(norm.cdf(distance / np.sqrt(2)), abs=0.015)
    strengths = {proxy["feature"]: proxy["strength"] for proxy in entry["proxies"]}
    assert [strengths["xa"], strengths["xz"]] == pytest.approx(norm.cdf(shift / np.sqrt(2)), abs=0.015)


def test_a_linear_score_is_attributed_by_slope_times_shift():
    attribution = diagnosed(2.0)["attributes"][0]["attribution"]
    assert attribution["groups"] == ["1", "0"]
    shares = {part["feature"]: part["share"] for part in attribution["features"]}
    assert shares == pytest.approx({"xa": 2.0, "xz": 0.25}, abs=0.04)


def test_large_data_is_sampled_and_says_so():
    result = diagnosed(2.0)
    assert (result["rows"], result["sampled_rows"]) == (200_000, 50_000)
    assert any("50,000 of 200,000 rows" in caveat for caveat in result["caveats"])


def test_linear_figures_equal_explicit_regressions_with_categories_and_unknown_groups():
    data = loans(rows=1_500, seed=0, historical=1)
    data.loc[:99, "sex"] = "(unknown)"
    features, target = data[["income", "debt_ratio", "housing", "occupation"]], data.repaid == "yes"
    [entry] = diagnose(features, target, data[["sex"]], legitimate=["income"])["attributes"]

    x, y = pd.get_dummies(features[100:], drop_first=True).astype(float), target[100:]
    x, a = x / x.std(), (data[["sex"]][100:] == "male").astype(float)
    assert entry["r2"] == pytest.approx(r2(x, y))
    assert entry["r2_adjusted"] == pytest.approx(r2(residuals(x, a), y))
    assert entry["r2_given_legitimate"] == pytest.approx(r2(residuals(x, residuals(a, x[["income"]])), y))


def test_an_absent_attribute_gets_r2_with_and_without_its_related_features():
    data = linear(rows=500, seed=0)
    result = diagnose(data[["xa", "xz"]], data.y, pd.DataFrame(), regression=True, related={"origin": ["xa"]})
    [entry] = result["attributes"]
    assert entry["r2"] == pytest.approx(r2(data[["xa", "xz"]], data.y))
    assert entry["related"]["r2_without"] == pytest.approx(r2(data[["xz"]], data.y))
    assert (entry["r2_adjusted"], entry["proxy_auc"], result["findings"]) == (None, None, [])


def test_the_distance_is_that_of_the_closest_groups_without_the_noise_of_many_columns():
    data = gaussian_groups(rows=1_800, seed=0, groups=3, separation=3, features=40)
    data.loc[data.group == "g3", "x1"] -= 3
    [entry] = diagnose(data.filter(like="x"), data.label, data[["group"]])["attributes"]
    assert sorted(entry["closest_groups"]) == ["g2", "g3"]
    # Uncorrected, noise alone would give about √(40 · 2/600) = 0.37.
    assert entry["mahalanobis"] < 0.25


@pytest.mark.parametrize("shares", [(0.88, 0.12), (0.6, 0.3, 0.1), (0.1, 0.5, 0.15, 0.25)])
def test_the_accuracy_of_guessing_among_all_groups_matches_an_integral(shares):
    random = np.random.default_rng(0)
    centres = np.array([[0, 0], [2, 0], [0.5, 1.5], [3, 2]])[: len(shares)]
    member = random.choice(len(shares), 8_000, p=shares)
    x = pd.DataFrame(
        (centres[member] + random.normal(size=(8_000, 2))) @ [[1, 0.5], [0, 3]], columns=["u", "v"]
    )
    [entry] = diagnose(x, x.u > 0, pd.DataFrame({"group": member}))["attributes"]

    grid = np.arange(-6, 9, 0.05)
    densities = [
        p * np.outer(norm.pdf(grid, u), norm.pdf(grid, v)) for p, (u, v) in zip(shares, centres, strict=True)
    ]
    best = np.max(densities, axis=0).sum() * 0.05**2
    assert entry["largest_share"] == pytest.approx(np.bincount(member).max() / 8_000)
    assert entry["overall_bayes_accuracy"] == pytest.approx(best, abs=0.012)
    assert entry["overall_measured_accuracy"] == pytest.approx(best, abs=0.012)


def test_features_that_reveal_the_group_only_together_are_noticed():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(2_000, 2)), columns=["u", "v"])
    [entry] = diagnose(x, x.u > 0, pd.DataFrame({"side": x.u * x.v > 0}))["attributes"]
    assert entry["proxy_auc"] > 0.9
    assert entry["proxies"][0]["strength"] < 0.55
