from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from fairness_lib.data.simulation import gaussian_groups, linear, linear_r2, loans
from fairness_lib.errors import InputError


def accuracy_and_parity_gap(data):
    features = pd.get_dummies(data.drop(columns=["applicant", "sex", "repaid"])).astype(float)
    features = ((features - features.mean()) / features.std()).fillna(0)
    repaid = data.repaid == "yes"
    approved = LogisticRegression().fit(features, repaid).predict(features)
    return np.mean(approved == repaid), approved[data.sex == "male"].mean() - approved[
        data.sex == "female"
    ].mean()


@pytest.mark.parametrize("simulate", [linear, gaussian_groups, loans])
def test_the_seed_decides_the_rows(simulate):
    pd.testing.assert_frame_equal(simulate(rows=50, seed=1), simulate(rows=50, seed=1))
    assert not simulate(rows=50, seed=1).equals(simulate(rows=50, seed=2))
    assert len(simulate(rows=1, seed=1)) == 1


def test_closed_forms_match_a_calculation_by_hand():
    # between = 2.25² / 4, within = 1 + 0.25 + 0.3, noise = 0.01
    assert linear_r2() == pytest.approx((2.815625 / 2.825625, 1.55 / 2.825625))


def test_closed_forms_match_regressions_on_the_rows():
    settings = {"p": 0.2, "mu_scale": 1.5, "beta_a": -0.7, "beta_z": 1.2, "sigma": 0.8, "correlation": -0.4}
    data = linear(rows=100_000, seed=0, **settings)
    features = data[["xa", "xz"]]
    residuals = features - features.groupby(data.a).transform("mean")
    fitted = [LinearRegression().fit(x, data.y).score(x, data.y) for x in (features, residuals)]
    assert fitted == pytest.approx(linear_r2(**settings), abs=0.005)


def test_gaussian_groups_lie_the_stated_distance_apart():
    data = gaussian_groups(rows=40_000, seed=0, groups=4, separation=1.5, features=3)
    assert list(data) == ["group", "x1", "x2", "x3", "label"]
    assert np.diff(data.groupby("group").x1.mean()) == pytest.approx([1.5] * 3, abs=0.05)
    assert data.groupby("group").x1.std().to_numpy() == pytest.approx([1] * 4, abs=0.03)


def test_unbiased_loans_give_an_accurate_model_with_no_gap():
    data = loans(rows=20_000, seed=0)
    assert data.applicant.is_unique
    assert (data.repaid == "yes").mean() == pytest.approx(0.6, abs=0.015)
    assert accuracy_and_parity_gap(data) == pytest.approx((0.8, 0), abs=0.02)


@pytest.mark.parametrize(
    ("source", "parity_gap", "label_gap"),
    [
        ("historical", 0.21, 0.24),
        ("representation", 0.13, 0),
        ("measurement", 0.12, 0),
        ("aggregation", 0.11, 0),
    ],
)
def test_each_source_works_against_women_and_only_history_changes_their_labels(source, parity_gap, label_gap):
    data = loans(rows=30_000, seed=0, **{source: 1})
    rates = (data.repaid == "yes").groupby(data.sex).mean()
    assert rates["male"] - rates["female"] == pytest.approx(label_gap, abs=0.025)
    assert accuracy_and_parity_gap(data)[1] == pytest.approx(parity_gap, abs=0.03)


def test_the_unbiased_label_is_what_the_same_people_would_have_had_with_no_history():
    others = {"rows": 2_000, "seed": 4, "representation": 0.5, "measurement": 1, "aggregation": 1}
    data = loans(**others, historical=1, unbiased=True)
    pd.testing.assert_frame_equal(data.drop(columns="repaid_unbiased"), loans(**others, historical=1))
    assert data.repaid_unbiased.equals(loans(**others).repaid)
    changed = data[data.repaid != data.repaid_unbiased]
    assert set(zip(changed.sex, changed.repaid, strict=True)) == {("female", "no")}


@pytest.mark.parametrize("proxy", [0, 0.6, 1])
def test_occupation_reveals_sex_as_far_as_asked(proxy):
    data = loans(rows=10_000, seed=0, proxy=proxy)
    guess = data.occupation.isin(["care", "education", "retail"])
    assert roc_auc_score(data.sex == "female", guess) == pytest.approx(0.5 + proxy / 2, abs=0.015)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(loans, rows=0), "rows must be a whole number"),
        (partial(loans, rows=9.5), "rows must be a whole number"),
        (partial(loans, rows=9, seed=-1), "seed must be"),
        (partial(loans, rows=9, historical=-1), "historical must be from 0 to 2"),
        (partial(loans, rows=9, proxy=float("nan")), "proxy must be a finite number"),
        (partial(linear, rows=9, correlation=1.2), "correlation must be from -1 to 1"),
        (partial(linear, rows=9, sigma=-1), "sigma must be at least 0"),
        (partial(gaussian_groups, rows=9, groups=1), "groups must be"),
        (partial(linear_r2, beta_a=0, beta_z=0, sigma=0), "y is constant"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
