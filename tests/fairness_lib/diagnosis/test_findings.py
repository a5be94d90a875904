import numpy as np
import pandas as pd
import pytest

from fairness_lib import diagnose
from fairness_lib.data.simulation import loans


def diagnose_loans(data, **options):
    return diagnose(
        data.drop(columns=["applicant", "sex", "repaid"]), data.repaid == "yes", data[["sex"]], **options
    )


def sources(result):
    return [finding["source"] for finding in result["findings"]]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("source", "first_method"),
    [
        ("historical", "reweight"),
        ("representation", "balance_groups"),
        ("measurement", "drop_mismeasured"),
        ("aggregation", "group_models"),
    ],
)
def test_a_source_switched_on_alone_is_the_only_one_named(source, first_method, seed):
    result = diagnose_loans(loans(rows=5_000, seed=seed, **{source: 1}), seed=seed)
    assert sources(result) == [source]
    assert result["findings"][0]["coded"]["summary"]["code"] == f"{source}_bias"
    assert "female" in result["findings"][0]["summary"]
    assert result["methods"][0] == first_method


def test_unbiased_data_shows_nothing_in_nine_of_ten_seeds():
    results = [diagnose_loans(loans(rows=3_000, seed=seed), seed=seed) for seed in range(10)]
    assert sum(not result["findings"] and not result["subgroup"] for result in results) >= 9


def test_a_significant_but_trivial_difference_is_no_finding():
    labels = np.concatenate([np.arange(20_000) < 10_000, np.arange(20_000) < 10_600])  # z = 6
    groups = pd.DataFrame({"side": np.repeat(["a", "b"], 20_000)})
    assert sources(diagnose(pd.DataFrame({"x": np.ones(40_000)}), labels, groups)) == []


def test_a_large_but_uncertain_difference_is_no_finding():
    labels = np.concatenate([np.arange(40) < 16, np.arange(40) < 24])
    groups = pd.DataFrame({"side": np.repeat(["a", "b"], 40)})
    assert sources(diagnose(pd.DataFrame({"x": np.ones(80)}), labels, groups)) == []


def test_a_gap_that_a_legitimate_factor_explains_is_not_historical():
    random = np.random.default_rng(0)
    groups = pd.DataFrame({"side": random.integers(2, size=3_000)})
    features = pd.DataFrame({"hours": groups.side + random.normal(size=3_000)})
    pay = features.hours + random.normal(size=3_000)
    assert sources(diagnose(features, pay, groups, regression=True)) == ["historical"]
    assert sources(diagnose(features, pay, groups, regression=True, legitimate=["hours"])) == []
    [finding] = diagnose(features, pay + groups.side / 2, groups, regression=True, legitimate=["hours"])[
        "findings"
    ]
    assert finding["evidence"]["gap_given_legitimate"] == pytest.approx(0.5, abs=0.1)


def test_a_feature_that_understates_a_group_is_measurement_bias_with_nothing_missing():
    data = loans(rows=5_000, seed=0, measurement=1).drop(columns="credit_score")
    [finding] = diagnose_loans(data)["findings"]
    assert finding["evidence"]["missing"] == []
    assert finding["evidence"]["understated"]["groups"] == ["female", "male"]


@pytest.mark.parametrize(
    ("bias", "features"),
    [
        ({}, ["income", "credit_score"]),
        # Tenure and savings are lower for women too, but each counts in only one group.
        ({"aggregation": 1}, ["income", "credit_score"]),
        ({"measurement": 0.3, "historical": 1}, ["credit_score"]),
    ],
)
def test_measurement_names_the_features_that_are_recorded_differently(bias, features):
    findings = diagnose_loans(loans(rows=5_000, seed=0, **{"measurement": 1, **bias}))["findings"]
    assert [each["evidence"]["features"] for each in findings if each["source"] == "measurement"] == [
        features
    ]


def test_uneven_missingness_is_reported_with_its_rates():
    data = loans(rows=2_000, seed=0, measurement=1)
    [missing] = diagnose_loans(data)["findings"][0]["evidence"]["missing"]
    assert missing["feature"] == "credit_score"
    assert missing["rates"] == pytest.approx(data.credit_score.isna().groupby(data.sex).mean().tolist())


@pytest.mark.parametrize("shape", ["one curve", "two levels"])
def test_groups_that_share_their_slopes_are_not_aggregation_bias(shape):
    random = np.random.default_rng(0)
    side = random.random(6_000) < 0.3
    x = 2 * side + random.normal(size=6_000)
    y = (x**2 if shape == "one curve" else x + 3 * side) + random.normal(size=6_000)
    result = diagnose(pd.DataFrame({"x": x}), y, pd.DataFrame({"side": side}), regression=True)
    assert sources(result) == ["historical"]


def test_aggregation_names_the_features_that_differ():
    [finding] = diagnose_loans(loans(rows=5_000, seed=2, aggregation=1))["findings"]
    assert set(finding["evidence"]["groups"][0]["features"]) == {"years_employed", "savings"}


def test_a_reference_population_decides_who_is_scarce():
    data = loans(rows=2_000, seed=0, representation=1)
    assert sources(diagnose_loans(data, reference_shares={"sex": {"female": 0.12, "male": 0.88}})) == []
    shares = {"female": 0.1, "male": 0.85, "other": 0.05}
    [finding] = diagnose_loans(data, reference_shares={"sex": shares})["findings"]
    assert [(one["group"], one["rows"]) for one in finding["evidence"]["groups"]] == [("other", 0)]


def test_a_planted_subgroup_is_found():
    data = loans(rows=12_000, seed=0)
    random = np.random.default_rng(0)
    groups = data[["sex"]].assign(age=random.choice(["young", "middle", "old"], len(data)))
    planted = (groups.sex == "female") & (groups.age == "old") & (data.housing == "rent")
    repaid = data.repaid == "yes"
    decisions = repaid ^ (random.random(len(data)) < np.where(planted, 0.5, 0.15))
    subgroup = diagnose(data[["income", "housing", "savings"]], repaid, groups, decisions=decisions)[
        "subgroup"
    ]
    assert subgroup["groups"] == {"sex": "female", "age": "old"}
    assert subgroup["conditions"] == [{"feature": "housing", "equals": "rent"}]
    assert (subgroup["value"], subgroup["peer_value"]) == pytest.approx((0.5, 0.15), abs=0.08)
    assert subgroup["rows"] == (planted & repaid).sum()


def test_a_planted_range_of_a_number_is_found_in_regression():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.random((4_000, 3)), columns=["u", "v", "w"])
    groups = pd.DataFrame({"side": random.choice(["a", "b"], 4_000)})
    y = x.u + random.normal(size=4_000) * np.where((groups.side == "b") & (x.v > 0.7), 0.3, 0.1)
    subgroup = diagnose(x, y, groups, regression=True)["subgroup"]
    assert subgroup["groups"] == {"side": "b"}
    assert subgroup["conditions"] == [
        {"feature": "v", "above": pytest.approx(0.7, abs=0.03), "at_most": None}
    ]
